package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestVaultOutageKillsNoTaskAndOnlyRealChangesActAfterIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mode    vaultMode
		message string
	}{
		"unavailable": {vaultUnavailable, "is unreachable: it answers 503"},
		"unrouted":    {vaultUnrouted, "is unreachable: it answers 404"},
		"hanging":     {vaultHanging, "is unreachable: no answer in time"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const other, secret = "j/g.0/other", vaultTask + "/secret.secret/app/same"
			v := newVaultSite(t, nil)
			v.put("app/same", "same")
			v.put("app/changes", "before")
			v.write("job.hcl", oneGroup("",
				witness("t", vaultBlock+vaultValue("app/same", "restart")+"identity {\n name = \"own\"\n ttl = \"3s\"\n aud = [\"a\"]\n file = true\n}")+
					witness("other", vaultBlock+vaultValue("app/changes", "signal"))))
			r := v.run("--secret-refresh", "200ms")
			first := v.started(1)
			v.awaitNote(other, "start", "before")
			logins := v.proxy.count(vaultLogin)

			v.proxy.set(c.mode)
			v.put("app/changes", "after")
			v.awaitCalls("/v1/secret/data/app/same", 1)
			r.kill()
			r = v.run("--secret-refresh", "200ms")
			v.await(vaultTask, "is restored", func(r api.Resource) bool { return r.Restored && strconv.Itoa(r.PID) == first.pid })
			v.awaitStale(secret, c.message)
			v.awaitState(vaultTask+"/template.local/value", api.Stale)
			_, code := v.try("status", "--check")
			must.Eq(t, 1, code)
			must.StrContains(t, v.do("events"), c.message)
			r.expect("renewed g/t/identity.own", r.count("renewed g/t/identity.own")+1)
			must.Eq(t, []note{first}, v.journal(vaultTask, ""))

			v.killProcess(v.status()[vaultTask].PID)
			second := v.started(2)
			must.Eq(t, "same", second.value)
			must.Eq(t, 1, r.count(secret+": Vault at"))

			v.proxy.set(vaultUp)
			must.Eq(t, 1, v.awaitNote(other, "HUP", "after"))
			v.awaitState(secret, api.Ready)
			v.awaitCalls("/v1/secret/data/app/same", 2)
			must.Eq(t, []note{first, second}, v.journal(vaultTask, ""))
			must.Eq(t, logins, v.proxy.count(vaultLogin))

			v.proxy.set(c.mode)
			v.awaitCalls("/v1/secret/data/app/same", 1)
			v.do("stop")
			must.Eq(t, 0, r.wait())
			must.Len(t, 1, v.journal(vaultTask, "TERM"))
		})
	}
}

func TestVaultLeaseThatExpiresInAnOutageFailsAndIsIssuedAfresh(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"token_ttl": "20s"})
	v.database("20s", "1h")
	v.job(vaultBlock, vaultUser("signal"))
	v.run()
	first := v.started(1)

	v.proxy.set(vaultUnavailable)
	must.True(t, v.awaitState(vaultLease, api.Failed).ExpiresAt.Before(time.Now()))
	v.awaitState(vaultTask+"/vault", api.Failed)
	must.Eq(t, api.Running, v.status()[vaultTask].State)
	must.Eq(t, first.value, v.value())

	v.proxy.set(vaultUp)
	second := v.noted("HUP", 1)
	must.NotEq(t, first.value, second.value)
	must.Eq(t, first.pid, second.pid)
	v.awaitState(vaultLease, api.Ready)
}

func TestStatusOfAStaleSecretGivesItsExpiryErrorAndNextAttempt(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.job(vaultBlock, vaultUser("signal"))
	r := v.run()
	v.started(1)
	expires := v.awaitState(vaultLease, api.Ready).ExpiresAt
	must.Between(t, 50*time.Minute, time.Until(expires), time.Hour)

	v.proxy.set(vaultUnavailable)
	r.kill()
	down := time.Now()
	v.run()
	v.awaitStale(vaultLease, "it answers 503")
	stale := v.await(vaultLease, "is to be tried again", func(r api.Resource) bool { return r.State == api.Stale && r.NextAt.After(down) })
	must.StrContains(t, stale.Error, "it answers 503")
	must.Eq(t, expires, stale.ExpiresAt)
	must.LessEq(t, 10*time.Second, time.Until(stale.NextAt))
}

func TestTaskThatDiesInAnOutageDoesNotStartOnAnExpiredLease(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	pg := v.database("20s", "1h")
	v.job(vaultPatient, vaultBlock, vaultUser("noop"))
	v.run()
	v.started(1)
	v.proxy.set(vaultUnavailable)
	v.awaitState(vaultLease, api.Failed)
	expired := v.value()

	v.killProcess(v.status()[vaultTask].PID)
	v.await(vaultTask, "waits for its template", func(r api.Resource) bool {
		return r.PID == 0 && slices.Contains(r.WaitingFor, vaultTask+"/template.local/value")
	})
	must.Len(t, 1, v.journal(vaultTask, "start"))

	v.proxy.set(vaultUp)
	second := v.started(2)
	must.NotEq(t, expired, second.value)
	user, password, _ := strings.Cut(second.value, ":")
	must.NoError(t, pg.LogIn(user, password))
}

func TestVaultThatIsGoneOrUnnamedIsWaitedFor(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.job(vaultValue("app/a", "restart"))
	v.env = nil
	r := v.start("run", "job.hcl")
	r.expect("VAULT_ADDR is not set", 1)
	must.Eq(t, 0, r.interrupt())

	v.env = []string{"VAULT_ADDR=" + v.vault.Address, "VAULT_TOKEN=" + v.vault.Token}
	r = v.start("run", "job.hcl", "--secret-refresh", "200ms")
	first := v.started(1)
	v.vault.Write("sys/seal", nil)
	r.expect("is unreachable: it answers 503 Vault is sealed", 1)
	v.vault.Stop()
	r.expect("is unreachable: connection refused", 1)
	must.Eq(t, []note{first}, v.journal(vaultTask, ""))
}
