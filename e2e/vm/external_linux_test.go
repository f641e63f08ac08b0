package vm

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

const (
	nginxTask = "j/g.0/nginx"
	nginxSite = "/etc/nginx/sites-enabled/default"
	nginxConf = `server {
  listen 127.0.0.1:443 ssl;
  ssl_certificate     /etc/nginx/tls/tls.crt;
  ssl_certificate_key /etc/nginx/tls/tls.key;
  return 200 "hello";
}`
	fetch = "curl --silent --show-error --cacert /etc/nginx/tls/ca.crt https://localhost/"
)

func nginxJob(certificate string) string {
	return group(fmt.Sprintf(`task "nginx" {
  driver = "external"
  config { unit = "nginx" }
  certificate "site" {
    dns_names = ["localhost"]
    %s
    install { path = "/etc/nginx/tls" }
    confirm { address = "127.0.0.1:443" }
  }
}`, certificate))
}

// withNginx returns a guest whose nginx runs under Debian's unit, on a certificate of its own.
func withNginx(t *testing.T) *guest {
	g := newGuest(t)
	g.overrideUnit("ExecStart=\nExecStart=/usr/local/bin/reconcile run --keep-tasks --allow-write /etc/nginx/tls /etc/reconcile/jobs")
	g.write(nginxSite, nginxConf)
	g.sh(`mkdir /etc/nginx/tls; cd /etc/nginx/tls
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=old -keyout tls.key -out tls.crt
		systemctl start nginx`)
	return g
}

// served returns the certificate that nginx presents.
func (g *guest) served() string {
	g.t.Helper()
	return g.sh("openssl s_client -connect 127.0.0.1:443 </dev/null | sed -n '/^-----BEGIN/,/^-----END/p'")
}

// awaitServed waits until nginx presents the installed certificate, and that is not the old one.
func (g *guest) awaitServed(old string) string {
	g.t.Helper()
	var served string
	g.eventually(func() error {
		if served = g.served(); served == old || served != g.sh("cat /etc/nginx/tls/tls.crt") {
			return fmt.Errorf("nginx presents\n%s", served)
		}
		return nil
	})
	return served
}

// renew returns once a new certificate is installed.
func (g *guest) renew() {
	g.t.Helper()
	g.sh(`cp /etc/nginx/tls/tls.crt /run/old.crt; reconcile rotate certificate.site
		while cmp --silent /etc/nginx/tls/tls.crt /run/old.crt; do sleep 0.5; done`)
}

// actions counts the signals, reloads and restarts that the engine has given.
func (g *guest) actions() string {
	g.t.Helper()
	return g.sh("reconcile events --json --type signalled --type reloaded --type restarted | wc -l")
}

func TestExternalUnitGetsEachAction(t *testing.T) {
	for mode, restarts := range map[string]bool{"signal": false, "reload": false, "restart": true} {
		t.Run(mode, func(t *testing.T) {
			g := withNginx(t)
			old := g.served()
			g.start(nginxJob(fmt.Sprintf("change_mode = %q", mode)))
			first, before := g.awaitServed(old), g.property("nginx", "MainPID")

			g.renew()
			pid := fmt.Sprint(g.settle()[nginxTask].PID)
			g.awaitServed(first)
			must.Eq(t, g.property("nginx", "MainPID"), pid)
			must.Eq(t, restarts, pid != before)

			g.sh("systemctl stop reconcile")
			must.Eq(t, pid, g.property("nginx", "MainPID"))
			must.Eq(t, "hello", g.sh(fetch))
		})
	}
}

func TestExternalUnitThatOthersRestartStopAndBreak(t *testing.T) {
	g := withNginx(t)
	served := g.served()
	g.start(nginxJob(`change_mode = "reload"`))
	served = g.awaitServed(served)
	follows := func() {
		t.Helper()
		pid := g.property("nginx", "MainPID")
		g.await("the task follows nginx", func(s status) bool { return fmt.Sprint(s[nginxTask].PID) == pid })
		g.settle()
	}
	actions := g.actions()
	must.NotEq(t, "0", actions)

	g.sh("systemctl restart nginx")
	follows()
	must.Eq(t, actions, g.actions())

	g.sh("systemctl stop nginx")
	g.await("the task is down", func(s status) bool {
		return s[nginxTask].State == api.Failed && s[nginxTask].Reason == "service_down"
	})
	g.renew()
	must.Eq(t, "inactive", g.property("nginx", "ActiveState"))
	g.sh("systemctl start nginx")
	follows()
	served = g.awaitServed(served)

	g.write(nginxSite, "mistake;")
	g.renew()
	g.await("the reload has failed", func(s status) bool { return s[nginxTask].Error != "" })
	g.refused("reconcile status --check", "journalctl -u nginx.service")
	must.Eq(t, served, g.served())
	g.write(nginxSite, nginxConf)
	g.awaitServed(served)
	g.settle()
}

func TestExternalUnitFromATimer(t *testing.T) {
	g := withNginx(t)
	old, pid := g.served(), g.property("nginx", "MainPID")
	g.write(jobFile, nginxJob("change_mode = \"reload\"\nttl = \"1h\"\nrenew_after = \"30s\""))
	g.write("/etc/systemd/system/reconcile-once.service", `[Service]
Type=oneshot
ExecStart=/usr/local/bin/reconcile run --once --data-dir /var/lib/reconcile --allow-write /etc/nginx/tls /etc/reconcile/jobs
ExecStopPost=/bin/sh -c 'echo $$SERVICE_RESULT >>/etc/reconcile/results'
`)
	g.write("/etc/systemd/system/reconcile-once.timer", "[Timer]\nOnActiveSec=1s\nOnUnitInactiveSec=8s\nAccuracySec=1s\n")
	g.sh("systemctl daemon-reload; systemctl start reconcile-once.timer")

	g.awaitServed(g.awaitServed(old))
	g.sh("systemctl stop reconcile-once.timer")
	g.until("systemctl show --value --property ActiveState reconcile-once", "inactive")
	must.Eq(t, "success", g.sh("sort -u /etc/reconcile/results"))
	must.Eq(t, pid, g.property("nginx", "MainPID"))
	must.Eq(t, "hello", g.sh(fetch))
}
