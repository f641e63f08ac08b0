package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestIdentitiesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"identity name", inTask(`identity "a\nb" {} # here`), "error: a character that does not print"},
		{"short ttl", inTask(`identity { ttl = "2s" } # here`), "error: ttl must be at least 3s"},
		{"two names", inTask(`identity "a" { name = "b" } # here`), "error: Identity has two names"},
		{"duplicate identity", inTask("identity {}\n" + `identity { name = "default" } # here`), "error: Duplicate identity"},
		{"unused filepath", inTask(block("identity", "file = false", `filepath = "a" # here`)), "warning: filepath is not used"},
		{"token in env", inTask(`identity "a" { env = true } # here`), "warning: keeps the NOMAD_TOKEN_a that it started with"},
		{
			"one variable", inTask(block(`identity "a-b"`, "env = true", `change_mode = "restart"`) + "identity \"a_b\" { # here\nenv = true\nchange_mode = \"restart\"\n}"),
			"error: NOMAD_TOKEN_a_b is also set",
		},
	})
}

func TestIdentityIsDecoded(t *testing.T) {
	task := mustLoadTask(t, inTask(`
identity "push" {
  aud       = ["r"]
  ttl       = "1d"
  algorithm = "rs256"
  env       = true
  filepath  = "${NOMAD_SECRETS_DIR}/t"
  change_mode = "restart"
}`))
	must.Eq(t, []*Identity{{
		Name: "push", Audience: []string{"r"}, TTL: 24 * time.Hour, Algorithm: RS256, EnvName: "NOMAD_TOKEN_push", Path: "secrets/t", Change: ChangeMode{Mode: ModeRestart},
		AudienceStated: true, AlgorithmStated: true,
	}}, task.Identities, withoutRanges)
}

func TestLoginsAreSignedAsNomadSignsThem(t *testing.T) {
	for body, want := range map[string]Algorithm{
		`name = "vault_default"`: RS256, `name = "consul_default"`: RS256, `name = "own"`: ES256,
		"name = \"vault_default\"\nalgorithm = \"ES256\"": ES256,
	} {
		must.Eq(t, want, mustLoadTask(t, inTask(block("identity", body))).Identities[0].Algorithm)
	}
	must.SliceEmpty(t, mustLoadTask(t, inTask(block("identity", "aud = []"))).Identities[0].Audience)
}

func TestIdentityTTLOfZeroIsTheDefault(t *testing.T) {
	must.Eq(t, identityTTL, mustLoadTask(t, inTask(`identity { ttl = "0s" }`)).Identities[0].TTL)
}
