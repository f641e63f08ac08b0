package e2e

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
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

func TestTokenOfTheReleaseStandsUntilItsKeyIsWithdrawn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`region = "eu"`, witness("t", `identity "vault_default" {
  file        = true
  change_mode = "restart"
}`)))
	token := func() string { return s.read(s.taskPath(vaultTask, "secrets/nomad_vault_default.jwt")) }
	old := s.startRelease("run", "job.hcl")
	s.quiesce(vaultTask)
	before := token()
	old.kill()

	s.start("run", "job.hcl")
	s.awaitState("issuer.RS256", api.Ready)
	s.awaitState(vaultTask+"/identity.vault_default", api.Ready)
	s.quiesce(vaultTask)
	must.Eq(t, before, token())
	must.Len(t, 1, s.journal(vaultTask, "start"))

	s.do("rotate", "--revoke", "issuer.ES256")
	s.eventually("the task has a new token", func() bool { return len(s.journal(vaultTask, "start")) == 2 })
	must.Eq(t, "RS256", decodeTokenPart[struct{ Alg string }](t, token(), 0).Alg)
	must.Eq(t, "eu:default:j:g:t:vault_default", decodeTokenPart[struct{ Sub string }](t, token(), 1).Sub)
}
