package e2e

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

const appRoleLogin = "/v1/auth/approle/login"

// appRole makes a role, and returns the flags that log an engine in with it.
func (v *vaultSite) appRole(role vaultFields) []string {
	role["token_policies"], role["role_id"] = "app", "the-role-id"
	v.vault.Write("sys/auth/approle", vaultFields{"type": "approle"})
	v.vault.Write("auth/approle/role/host", role)
	v.vault.Write("auth/approle/role/host/custom-secret-id", vaultFields{"secret_id": "the-secret-id"})
	v.write("etc/role-id", "\ufeffthe-role-id\r\n")
	v.write("etc/secret-id", "the-secret-id\n")
	return []string{"run", "job.hcl", "--vault-role-id-file", "etc/role-id", "--vault-secret-id-file", "etc/secret-id", "--secret-refresh", "200ms"}
}

func TestAnAppRoleLoginAndItsLeasesOutlastTheEngine(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	args := v.appRole(vaultFields{"token_ttl": "1h", "secret_id_num_uses": 1})
	v.job(vaultUser("restart"))
	r := v.start(args...)
	user := v.started(1).value
	must.NoError(t, os.Remove(v.path("etc/secret-id")))

	r.kill()
	r = v.start(args...)
	v.eventually("the lease is renewed", func() bool { return v.proxy.count("/v1/sys/leases/renew") > 0 })
	v.quiesce(vaultTask)
	must.Eq(t, []string{user}, v.noteValues(vaultTask, "start"))
	must.Eq(t, 1, v.proxy.count(appRoleLogin))
	v.do("status", "--check")
	must.StrNotContains(t, v.do("plan"), "restart")

	r.interrupt()
	v.awaitLeases()
}

func TestAnAppRoleLogsInAgainBeforeItsTokenEndsAndAfterItIsRevoked(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		life string
		end  func(*vaultSite)
	}{
		"ends":    {"30s", func(*vaultSite) {}},
		"revoked": {"1h", func(v *vaultSite) { v.vault.Write("sys/leases/revoke-prefix/auth/approle", vaultFields{"sync": true}) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newVaultSite(t, nil)
			v.put("app/db", "1")
			v.job(vaultValue("app/db", "signal"))
			r := v.start(v.appRole(vaultFields{"token_ttl": c.life, "token_max_ttl": c.life})...)
			v.started(1)
			c.end(v)
			v.eventually("it logs in again", func() bool { return v.proxy.count(appRoleLogin) >= 2 })
			v.put("app/db", "2")
			must.Eq(t, 1, v.awaitNote(vaultTask, "HUP", "2"))
			must.Eq(t, 0, r.count("access denied"))
		})
	}
}

func TestAWrongSecretIDIsNotTriedOftenEnoughToLockTheRoleOut(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/db", "1")
	v.job(vaultValue("app/db", "signal"))
	args := v.appRole(vaultFields{})
	v.write("etc/secret-id", "a-wrong-one")
	for range 6 {
		output := v.exits(1, args...)
		must.StrContains(t, output, "access denied: Vault refuses to log in at auth/approle/login for the engine's AppRole")
		must.StrNotContains(t, output, "a-wrong-one")
	}
	must.Between(t, 1, v.proxy.count(appRoleLogin), 3)

	v.write("etc/secret-id", "the-secret-id")
	v.start(args...)
	must.Eq(t, "1", v.started(1).value)
}

func TestATokenFileIsWaitedForAndFollowed(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/db", "1")
	v.job(vaultValue("app/db", "signal"))
	v.start("run", "job.hcl", "--vault-token-file", "token", "--secret-refresh", "200ms")
	v.await("vault.token", "lacks its file", func(r api.Resource) bool { return r.Error == "the Vault token file "+v.path("token")+" does not exist" })

	first := v.vault.NewToken(vaultFields{"policies": []string{"app"}})
	v.write("token", first+"\n")
	v.started(1)
	v.write("token", v.vault.NewToken(vaultFields{"policies": []string{"app"}}))
	v.vault.Write("auth/token/revoke", vaultFields{"token": first})
	v.put("app/db", "2")
	must.Eq(t, 1, v.awaitNote(vaultTask, "HUP", "2"))

	v.job(v.valueFrom("token", ""))
	v.do("reload")
	v.await(vaultTask+"/template.local/value", "may not read the token", func(r api.Resource) bool { return r.Reason == "denied" })
}

func TestNoTemplateReadsTheTokenFile(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("token", "s3cret")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("token", `change_mode = "noop"`))))
	must.StrContains(t, s.exits(1, "run", "--vault-token-file", "token", "job.hcl"), "file token is one of the engine's own")
}
