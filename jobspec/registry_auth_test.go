package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestRegistryAuthsAreChecked(t *testing.T) {
	auth := func(lines ...string) string {
		return inTask("identity \"push\" {}\n" + block(`registry_auth "hub"`, lines...))
	}
	runChecks(t, []check{
		{"unknown identity", auth(`registries = ["r"]`, `identity = "psuh" # here`), `error: Did you mean "push"?`},
		{"no registry", auth(`registries = [] # here`, `identity = "push"`), "error: at least one is required"},
		{"colon in user name", auth(`registries = ["r"]`, `identity = "push"`, `username = "a:b" # here`), "error: a colon"},
		{"no credential", inTask(`registry_auth "r" { registries = ["r"] } # here`), "error: exactly one of identity, token_file and vault_secret, and has 0"},
	})
}

func TestRegistryAuthIsDecoded(t *testing.T) {
	task := mustLoadTask(t, inTask(`
registry_auth "hub" {
  registries = ["r"]
  username   = "u"
  vault_secret {
    path  = "kv/r"
    field = "f"
  }
}`))
	must.Eq(t, &RegistryAuth{Name: "hub", Registries: []string{"r"}, Username: "u", VaultPath: "kv/r", VaultField: "f"}, task.RegistryAuths[0], withoutRanges)
	must.Nil(t, task.Vault)
}
