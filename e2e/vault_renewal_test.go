package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestVaultLeaseWhoseRenewalHangsIsReplacedBeforeItEnds(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("42s", "1h")
	v.vault.Write("database/roles/app", vaultFields{"renew_statements": "SELECT pg_sleep(40)"})
	v.job(vaultBlock, vaultUser("signal"))
	r := v.run()
	first := v.started(1)
	must.NotEq(t, first.value, v.noted("HUP", 1).value)
	must.Eq(t, 1, r.count("was replaced: it nears the end of its life"))
	must.Eq(t, 0, r.count("unreachable"))
}

func TestVaultEngineTokenOutlivesAShortenedPeriod(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.vault.Write("auth/token/roles/engine", vaultFields{"allowed_policies": "app", "token_period": "26s"})
	token := v.vault.NewTokenOfRole("engine")
	v.vault.Write("auth/token/roles/engine", vaultFields{"token_period": "20s"})
	v.env = append(v.env, "VAULT_TOKEN="+token)
	v.job(vaultValue("app/a", "noop"))
	r := v.start("run", "job.hcl")
	v.awaitCalls("/v1/auth/token/renew-self", 3)
	must.True(t, v.vault.Knows(token))
	must.Eq(t, 0, r.count("cannot be renewed"))
}

func TestVaultReadThatMakesANewValueEachTimeDisturbsNoTask(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": vaultPolicy + `
path "identity/oidc/token/r"             { capabilities = ["read"] }
path "sys/policies/password/p/generate"  { capabilities = ["read"] }`})
	v.vault.Write("identity/oidc/key/k", vaultFields{"allowed_client_ids": "*", "algorithm": "ES256"})
	v.vault.Write("identity/oidc/role/r", vaultFields{"key": "k", "ttl": "12h"})
	v.vault.Write("sys/policies/password/p", vaultFields{"policy": `length = 20` + "\n" + `rule "charset" { charset = "abcdefgh" }`})
	v.vault.Write("sys/mounts/kv", vaultFields{"type": "kv"})
	v.vault.Write("kv/n", vaultFields{"big": uint64(12345678901234567890), "size": 52428800, "token": "t", "ttl": 3600})
	v.job(vaultBlock, vaultTemplate("local/value", "restart", `{{ with secret "kv/n" }}{{ .Data.big }} {{ .Data.size }} {{ end }}`+
		`{{ (secret "identity/oidc/token/r").Data.token }} {{ (secret "sys/policies/password/p/generate").Data.password }}`))
	v.run("--secret-refresh", "200ms")
	first := v.started(1)
	must.StrHasPrefix(t, "12345678901234567890 52428800 ", first.value)
	v.awaitCalls("/v1/sys/policies/password", 6)
	v.awaitCalls("/v1/kv/n", 2)
	must.Eq(t, first.value, v.value())
	must.Eq(t, 1, v.proxy.count("/v1/identity/oidc/token"))
	must.Between(t, 7*time.Hour, time.Until(v.awaitState(vaultTask+"/secret.identity/oidc/token/r", api.Ready).NextAt), 8*time.Hour)

	v.do("rotate", vaultTask+"/secret.sys/policies/password/p/generate")
	must.NotEq(t, strings.Fields(first.value)[3], strings.Fields(v.started(2).value)[3])
}
