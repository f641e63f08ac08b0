package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

func TestCertbotIsReplacedAsTheGuideShows(t *testing.T) {
	t.Parallel()
	s, ca, nginx := newSite(t), newACMEWorld(t, 90*24*time.Hour), servers.Require(t, "nginx")
	h, installed := s.newHostServer("nginx"), s.path("etc/tls")
	site := fmt.Sprintf("listen %s; root %s;", ca.HTTPAddress, s.path("www"))
	h.configureNginx(site)
	systemd := servers.StartSystemd(t, "nginx.service", func() *exec.Cmd {
		cmd := exec.Command(nginx, "-e", "stderr", "-p", s.dir, "-c", "nginx.conf", "-g", "daemon off;")
		cmd.Dir = s.dir
		return cmd
	})
	s.env = []string{"DBUS_SYSTEM_BUS_ADDRESS=" + systemd.Address}
	systemd.Restart()
	s.eventually("nginx serves", func() bool { return h.served() != "" })
	certbots := h.served()

	_, job, _ := strings.Cut(operateSource(t, "docs/certbot.md"), "```hcl\n")
	job, _, _ = strings.Cut(job, "```")
	s.write("job.hcl", strings.NewReplacer(
		`"letsencrypt-staging"`, fmt.Sprintf("%q\nca_file = %q", ca.Directory, ca.CAFile), "example.com", "example.test",
		"/var/www/html", s.path("www"), "/etc/nginx/tls", installed, "127.0.0.1:443", h.address, `"10s"`, `"500ms"`,
	).Replace(job))
	must.StrNotContains(t, s.read("job.hcl"), "letsencrypt")
	once := []string{"run", "--once", "--allow-write", installed, "--allow-write", "www", "job.hcl"}

	var advised atomic.Bool
	ca.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, servers.PebbleRenewalInfo) {
			advised.Store(true)
		}
		next.ServeHTTP(w, r)
	})
	output, code := s.try(once...)
	must.True(t, advised.Load(), must.Sprint(output))
	must.Eq(t, 1, code)
	must.StrContains(t, output, h.address+" presents serial "+certbots)

	h.tls = installed
	h.configureNginx(site)
	s.eventually("a run succeeds", func() bool { _, code := s.try(once...); return code == 0 })
	must.Eq(t, h.installed(), h.served())
	calls := systemd.Calls()
	s.do(once...)
	must.Eq(t, calls, systemd.Calls())
	must.Eq(t, 1, ca.Counts().Orders)

	// One run sees a renewal through, though the old certificate would do.
	old := h.installed()
	job = strings.Replace(s.read("job.hcl"), `"500ms"`, `"30s"`, 1)
	s.write("job.hcl", strings.Replace(job, "dns_names", "renew_after = \"6s\"\ndns_names", 1))
	s.eventually("a run renews", func() bool { s.do(once...); return ca.Counts().Orders > 1 })
	must.NotEq(t, old, h.served())
}
