package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

func TestVaultAgentIsReplacedAsTheGuideShows(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	s := outsiderSite{v.site}
	v.mountPKI("pki")
	v.newRoot("pki", "root", "1000h")
	v.put("web/api", "one")
	s.write("api-key.ctmpl", `{{ range secrets "secret/web" }}{{ with secret (print "secret/web/" .) }}{{ .Data.data.v }}{{ end }}{{ end }}`)
	s.write("service.sh", strings.Replace(outsiderScript, "etc/value", "etc/snippets/api-key.conf", 1))
	s.write("etc/snippets/api-key.conf", "before")
	systemd := servers.StartSystemd(t, "nginx.service", s.service)
	systemd.Restart()
	s.noted("start", "before")

	guide := strings.NewReplacer("/etc/nginx", s.path("etc"), "\n   ", "\n").Replace(operateSource(t, "docs/from-consul-template.md"))
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(guide, -1)
	must.SliceLen(t, 3, blocks)
	s.write("job.hcl", blocks[0][1])
	s.do("validate", "--strict", "job.hcl")
	shell := func(script string, env ...string) *run {
		cmd := exec.Command("sh", "-euc", script)
		path := "PATH=" + filepath.Dir(binary) + ":" + filepath.Dir(v.vault.Program) + ":" + os.Getenv("PATH")
		cmd.Dir, cmd.Env = s.dir, append(append(s.command().Env, path, "HOME="+s.dir), env...)
		return s.startCommand(cmd)
	}
	setUp := shell(blocks[1][1], "VAULT_TOKEN="+v.vault.Token)
	must.Eq(t, 0, setUp.wait(), must.Sprint(setUp.output()))
	shell("exec "+blocks[2][1], "DBUS_SYSTEM_BUS_ADDRESS="+systemd.Address)

	s.noted("HUP", "one")
	must.StrContains(t, s.read("etc/tls/tls.crt"), "BEGIN CERTIFICATE")
	must.Eq(t, 1, strings.Count(s.read("journal"), "HUP"))
	v.put("web/api", "two")
	s.do("rotate", "secret.secret/web/api")
	s.noted("HUP", "two")

	// The signer too has the engine log in again when Vault has forgotten its token.
	old := s.read("etc/tls/tls.crt")
	v.vault.Write("sys/leases/revoke-prefix/auth/approle", vaultFields{"sync": true})
	s.do("rotate", "certificate.site")
	s.eventually("the certificate is renewed", func() bool { return s.read("etc/tls/tls.crt") != old })
	s.eventually("all is well", func() bool { _, status := s.try("status", "--check"); return status == 0 })
}
