package e2e

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestCredentialThatExpiresInAnEnvironmentFailsTheCheck(t *testing.T) {
	t.Parallel()
	identity := func(attributes string) string {
		return "identity \"i\" {\n aud = [\"a\"]\n ttl = \"4s\"\n" + attributes + "\n}\n"
	}
	template := func(attributes string) string {
		return identity("") + "template {\n data = \"T={{ identity `i` }}\"\n destination = \"secrets/e\"\n env = true\n" + attributes + "\n}\n"
	}
	s := newSite(t)
	expiring := map[string]string{
		"noop":     identity("env = true"),
		"signal":   identity("env = true\nchange_mode = \"signal\""),
		"template": template(`change_mode = "noop"`),
	}
	tasks := witness("file", identity("file = true"))
	for name, blocks := range expiring {
		tasks += witness(name, blocks)
	}
	s.write("job.hcl", oneGroup("", tasks))
	r := s.start("run", "job.hcl")
	allExpired := func() {
		for name := range expiring {
			s.await("j/g.0/"+name, "says that its token has expired", func(r api.Resource) bool {
				return r.State == api.Running && strings.Contains(r.Error, "in its environment has expired")
			})
			_, code := s.try("status", "--check", "g/"+name)
			must.Eq(t, 1, code)
			must.Eq(t, 1, s.awaitNote("j/g.0/"+name, "start", ""))
		}
		must.Eq(t, "", s.status()["j/g.0/file"].Error)
	}
	allExpired()
	r.kill()
	s.start("run", "job.hcl")
	allExpired()
}
