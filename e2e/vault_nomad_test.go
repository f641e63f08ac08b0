package e2e

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestVaultSetUpForNomadAcceptsTheDefaultLogin(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	for _, role := range []string{"app", "next"} {
		v.vault.Write("auth/jwt-nomad/role/"+role, vaultFields{
			"role_type": "jwt", "bound_audiences": "vault.io", "user_claim": "nomad_job_id", "token_policies": "app",
			"bound_subject": "eu:default:j:g:t:vault_default", "bound_claims": vaultFields{"vault_role": role},
		})
	}
	job := func(role string) {
		v.write("job.hcl", oneGroup(`region = "eu"`, witness("t", "vault {\nrole = \""+role+"\"\nchange_mode = \"restart\"\n}")))
	}
	job("app")
	v.start("run", "job.hcl", "--listen", v.listen)
	v.vault.Write("auth/jwt-nomad/config", vaultFields{"jwks_url": v.awaitKeys(v.listen), "jwt_supported_algs": []string{"RS256", "EdDSA"}})
	v.started(1)
	first := v.read(v.taskPath(vaultTask, "secrets/vault_token"))
	must.True(t, v.vault.Knows(first))

	job("next")
	v.do("reload")
	v.started(2)
	must.NotEq(t, first, v.read(v.taskPath(vaultTask, "secrets/vault_token")))
}
