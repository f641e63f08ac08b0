package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// checkedByFile returns a service block whose check passes while local/ok exists.
func checkedByFile(serviceAttributes, checkAttributes string) string {
	return fmt.Sprintf(`service {
%s
  check {
    name     = "ok"
    type     = "script"
    command  = "/bin/cat"
    args     = ["local/ok"]
    interval = "100ms"
    timeout  = "1m"
%s
  }
}
`, serviceAttributes, checkAttributes)
}

// setCheck has the check of checkedByFile pass or fail, once its task has started.
func (s *site) setCheck(task string, ok bool) {
	s.t.Helper()
	s.awaitState(task, api.Running)
	if ok {
		must.NoError(s.t, os.WriteFile(s.taskPath(task, "local/ok"), nil, 0o644))
	} else {
		must.NoError(s.t, os.Remove(s.taskPath(task, "local/ok")))
	}
}

func TestCheckThatFailsShowsInStatusAndRestartsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", checkedByFile("", ""))))
	r := s.start("run", "job.hcl")
	s.setCheck(theTask, true)
	s.await(theTask, "is healthy", func(r api.Resource) bool { return r.Healthy })

	s.setCheck(theTask, false)
	must.Eq(t, "/bin/cat exited with status 1", s.awaitState(theTask+"/check.ok", api.Failed).Error)
	task := s.await(theTask, "is not healthy", func(r api.Resource) bool { return !r.Healthy })
	must.Eq(t, []string{theTask + "/check.ok"}, task.WaitingFor)
	r.expect("g/t/check.ok is failing: /bin/cat exited with status 1; its output is in ", 1)
	must.StrContains(t, s.read(s.taskPath(theTask, "secrets/.check.log")), "local/ok")
	must.StrNotContains(t, r.output(), "local/ok")

	s.setCheck(theTask, true)
	r.expect("g/t/check.ok passes again", 1)
	s.awaitState(theTask+"/check.ok", api.Ready)
	must.SliceLen(t, 1, s.journal(theTask, "start"))
}

func TestCheckOverHTTPSTrustsTheTasksOwnSigner(t *testing.T) {
	t.Parallel()
	openssl := servers.Require(t, "openssl")
	s := newSite(t)
	server := "exec " + openssl + " s_server -www -accept $NOMAD_ADDR_https -cert secrets/server/tls.crt -key secrets/server/tls.key"
	s.write("job.hcl", oneGroup("", "network {\nport \"https\" {}\n}\n"+shellTask("t", server, `
certificate "server" {
  dns_names = ["app.test"]
}
service {
  port = "https"
  check {
    type            = "http"
    protocol        = "https"
    tls_server_name = "app.test"
  }
  check {
    type = "tcp"
  }
}`)))
	s.start("run", "job.hcl")
	s.await(theTask, "is healthy", func(r api.Resource) bool { return r.Healthy })
	s.awaitState(theTask+"/check.http", api.Ready)
	s.awaitState(theTask+"/check.tcp", api.Ready)
}

func TestCheckRestartReplacesAnUnhealthyProcessByTheRestartPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", checkedByFile("check_restart {\nlimit = 2\n}", "")+`
restart {
  attempts = 1
  delay    = "10ms"
  interval = "1h"
  mode     = "fail"
}`)))
	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, `g/t failed: check "ok" reached its check_restart limit of 2: /bin/cat exited with status 1`)
	must.Eq(t, 2, strings.Count(output, "started g/t"))
}

func TestDependentStartsOnceItsDependencyIsReadyAndStopsBeforeIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// A dependent is slow to stop, so that a dependency that did not wait would be first.
	task := func(name, linger, blocks string) string {
		return shellTask(name, fmt.Sprintf(`trap 'sleep %s; echo stop %s >> %[3]s; exit 0' TERM; echo start %[2]s >> %[3]s; : > local/up
while :; do sleep 5 & wait $!; done`, linger, name, s.path("order")), blocks)
	}
	s.write("job.hcl", fmt.Sprintf("job \"j\" {\ngroup \"front\" {\n%s}\ngroup \"g\" {\n%s%s}\n}\n",
		task("web", "0.4", `depends_on = ["g.api"]`),
		task("api", "0.2", "depends_on = [\"db\"]\n"+strings.Replace(checkedByFile("", ""), "local/ok", "local/up", 1)),
		task("db", "0", checkedByFile("", ""))))
	r := s.start("run", "job.hcl")

	s.awaitState("j/g.0/db/check.ok", api.Failed)
	must.Eq(t, []string{"j/g.0/db"}, s.awaitState("j/g.0/api", api.Pending).WaitingFor)
	s.setCheck("j/g.0/db", true)
	s.eventually("all have started", func() bool { return strings.Count(s.read("order"), "start") == 3 })

	// A dependency that turns unhealthy takes nothing down with it.
	s.setCheck("j/g.0/db", false)
	s.awaitState("j/g.0/db/check.ok", api.Failed)
	must.Eq(t, 0, r.interrupt())
	must.Eq(t, "start db\nstart api\nstart web\nstop web\nstop api\nstop db\n", s.read("order"))
}
