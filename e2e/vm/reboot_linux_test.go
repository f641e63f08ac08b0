package vm

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func (g *guest) reboot() {
	g.t.Helper()
	_, _ = g.try("systemctl reboot") // the answer may not get out
	select {
	case <-g.off:
	case <-time.After(patience):
		g.t.Fatal("the guest has not shut down")
	}
	g.boot(g.t, withSystemd)
}

func TestRebootStopsTasksInOrderAndBringsThemBack(t *testing.T) {
	g := withDocker(t)
	const credentials = `
certificate "c" {}
identity "api" {
  aud  = ["api"]
  file = true
}`
	// While app waits, nothing but the unit's ordering keeps Docker from stopping the sidecar.
	g.launch(group(
		witness("migrate", "raw_exec", `lifecycle { hook = "prestart" }`, "once"),
		witness("proxy", "docker", sidecar+credentials),
		witness("app", "exec", value+credentials+"\nshutdown_delay = \"10s\""),
		witness("idle", "raw_exec", ""),
		witness("report", "raw_exec", `lifecycle { hook = "poststop" }`, "once")))
	g.noted("migrate ran", "proxy start", "app start", "idle start")
	g.sh("reconcile stop idle")
	g.noted("idle stop")
	const read = "cd /var/lib/reconcile/alloc/j/g.0; sha256sum {app,proxy}/secrets/{c/tls.crt,c/ca.crt,nomad_api.jwt}"
	before := g.sh(read)

	g.reboot()
	notes := g.noted("app stop", "proxy stop", "report ran", "migrate ran", "proxy start", "app start")
	must.Eq(t, []string{"app stop", "proxy stop", "report ran"}, notes[:3])
	s := g.await("app runs", func(s status) bool { return s["j/g.0/app"].State == api.Running })
	g.sh("reconcile status --check")
	must.Eq(t, api.Stopped, s["j/g.0/idle"].State)
	must.Eq(t, before, g.sh(read))
}
