package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

const vaultLeaseID = `{{ (secret "database/creds/app").LeaseID }}`

// credentials waits for a witness's nth start, and returns its token and its lease.
func (v *vaultSite) credentials(task string, n int) (token, lease string) {
	v.t.Helper()
	v.eventually(fmt.Sprintf("%s starts %d times", task, n), func() bool { return len(v.journal(task, "start")) >= n })
	return v.read(v.taskPath(task, "secrets/vault_token")), v.journal(task, "start")[n-1].value
}

// awaitLeases waits until just the given database leases stand.
func (v *vaultSite) awaitLeases(want ...string) {
	v.t.Helper()
	slices.Sort(want)
	v.eventually(fmt.Sprint("the leases are ", want), func() bool { return slices.Equal(want, v.leases()) })
}

func (v *vaultSite) awaitRevoked(token string) {
	v.t.Helper()
	v.eventually("the token is revoked", func() bool { return !v.vault.Knows(token) })
}

func TestVaultCredentialsAreRevokedWhenTheEngineStopsItsTasksAndNotWhenItLeavesThem(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.job(vaultBlock, vaultTemplate("local/value", "restart", vaultLeaseID))
	r := v.run("--keep-tasks")
	token, lease := v.credentials(vaultTask, 1)
	must.Eq(t, 0, r.interrupt())
	r = v.run()
	v.awaitState(vaultTask, api.Running)
	v.do("restart", vaultTask)
	must.Eq(t, lease, v.started(2).value)
	must.Eq(t, 0, v.proxy.count("/v1/auth/token/revoke")+v.proxy.count("/v1/sys/leases/revoke"))

	must.Eq(t, 0, r.interrupt())
	must.False(t, v.vault.Knows(token))
	v.awaitLeases()

	// A Vault that hangs holds up no stop, and is asked again by the next run.
	r = v.run()
	token, lease = v.credentials(vaultTask, 3)
	v.awaitLeases(lease)
	v.proxy.set(vaultHanging)
	began := time.Now()
	v.do("stop")
	must.Eq(t, 0, r.wait())
	must.Less(t, 15*time.Second, time.Since(began))
	must.Eq(t, 1, r.count("the next run will try again"))

	v.proxy.set(vaultUnavailable)
	r = v.run()
	r.expect("g/t waits for", 1)
	r.kill()
	must.True(t, v.vault.Knows(token))
	must.Len(t, 3, v.journal(vaultTask, "start"))
	v.proxy.set(vaultUp)
	v.run()
	next, nextLease := v.credentials(vaultTask, 4)
	v.awaitRevoked(token)
	v.awaitLeases(nextLease)
	must.True(t, v.vault.Knows(next))
}

func TestVaultCredentialsOfARemovedTaskAreRevokedAfterItsProcessAndSharedOnesAfterTheLast(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.env = append(v.env, "VAULT_TOKEN="+v.vault.Token)
	lingers := strings.Replace(witnessScript, "note TERM;", "note TERM; while [ -e local/linger ]; do sleep 0.1; done;", 1)
	job := func(own, shared int) {
		text := "kill_timeout = \"5m\"\n" + vaultTemplate("local/value", "noop", vaultLeaseID)
		v.write("job.hcl", fmt.Sprintf("job \"j\" {\ngroup \"g\" {\ncount = %d\n%s}\ngroup \"s\" {\ncount = %d\n%s}\n}\n",
			own, shellTask("t", lingers, vaultBlock+text), shared, shellTask("t", lingers, text)))
	}
	job(3, 2)
	r := v.run()
	var tokens, leases [3]string
	for i := range tokens {
		tokens[i], leases[i] = v.credentials(fmt.Sprintf("j/g.%d/t", i), 1)
	}
	_, shared := v.credentials("j/s.0/t", 1)
	v.awaitNote("j/s.1/t", "start", shared)

	linger := v.taskPath("j/g.1/t", "local/linger")
	must.NoError(t, os.WriteFile(linger, nil, 0o644))
	job(1, 1)
	v.do("reload")
	v.awaitRevoked(tokens[2])
	v.awaitNote("j/g.1/t", "TERM", leases[1])
	r.expect("stopped s.1/t", 1)
	v.awaitLeases(leases[0], leases[1], shared)

	r.kill()
	job(1, 0)
	v.run()
	v.awaitLeases(leases[0], leases[1])
	must.True(t, v.vault.Knows(tokens[1]))
	must.NoError(t, os.Remove(linger))
	v.awaitRevoked(tokens[1])
	v.awaitLeases(leases[0])
	must.Len(t, 1, v.journal(vaultTask, ""))
}

func TestVaultCredentialsOfAFinishedTaskAreRevokedUnlessItSharedThem(t *testing.T) {
	t.Parallel()
	const sharer = "j/g.0/sharer"
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	prestart := vaultBlock + "lifecycle {\n hook = \"prestart\"\n}\n"
	v.write("job.hcl", oneGroup("", witness("main", "")+
		shellTask("t", `echo "start $$ $(cat local/value)" >> local/journal; while [ -e local/linger ]; do sleep 0.1; done`,
			prestart+vaultTemplate("local/value", "noop", vaultLeaseID))+
		shellTask("sharer", `echo "start $$ $(cat ../alloc/value)" >> local/journal`, prestart+vaultTemplate("../alloc/value", "noop", vaultLeaseID))))
	r := v.run()
	token, first := v.credentials(vaultTask, 1)
	_, shared := v.credentials(sharer, 1)
	v.awaitRevoked(token)
	v.awaitLeases(shared)
	logins := v.proxy.count(vaultLogin)

	for range 2 {
		v.awaitState("j/g.0/main", api.Running)
		v.awaitState(vaultTask+"/template.local/value", api.Pending)
		v.eventually("status --check passes", func() bool {
			_, code := v.try("status", "--check")
			return code == 0
		})
		r.kill()
		r = v.run()
	}
	v.awaitState(vaultTask, api.Exited)
	must.Eq(t, logins, v.proxy.count(vaultLogin))

	must.NoError(t, os.WriteFile(v.taskPath(vaultTask, "local/linger"), nil, 0o644))
	v.do("restart", vaultTask)
	token, second := v.credentials(vaultTask, 2)
	must.NotEq(t, first, second)
	must.True(t, v.vault.Knows(token))
	v.awaitLeases(shared, second)
}

func TestVaultLeaseAndTokenInAnEnvironmentAreKeptAliveUntilTheProcessEnds(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"token_ttl": "24s"})
	v.database("24s", "1h") // a stall of half of that would lose the lease
	v.write("job.hcl", oneGroup("", shellTask("t", `echo "$LEASE" > local/value;`+witnessScript,
		vaultBlock+vaultTemplate("secrets/env", "noop", "LEASE="+vaultLeaseID, "env = true"))))
	r := v.run()
	token, lease := v.credentials(vaultTask, 1)
	v.do("rotate", vaultTask+"/vault")
	r.expect("the token that it came with was replaced", 1)

	// Three renewals take it past the end that it had when it was replaced.
	renewals := func() int {
		return len(slices.DeleteFunc(v.proxy.seen("/v1/sys/leases/renew"), func(r vaultRequest) bool { return !strings.Contains(r.body, lease) }))
	}
	want := renewals() + 3
	v.eventually("the old lease is kept alive", func() bool { return renewals() >= want })
	must.True(t, v.vault.Knows(token))
	must.SliceContains(t, v.leases(), lease)
	v.do("status", "--check")

	v.do("restart", vaultTask)
	_, next := v.credentials(vaultTask, 2)
	r.expect("revoked the previous token", 1)
	v.awaitLeases(next)
}

func TestVaultLeaseThatNoTemplateReadsIsResumedOrRevokedOnceItsProcessEnds(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("20s", "1h")
	v.job(vaultBlock, vaultTemplate("local/value", "noop", `{{ if eq (print (nomadVar "db").v) "on" }}`+vaultLeaseID+`{{ end }}`))
	v.do("var", "put", "db", "v=on")
	r := v.run()
	_, lease := v.credentials(vaultTask, 1)
	turnOff := func() {
		v.do("var", "put", "db", "v=off")
		v.eventually("the secret is let go of", func() bool { return !strings.Contains(v.do("status", "--json"), vaultLease) })
	}
	turnOff()
	v.do("var", "put", "db", "v=on")
	v.eventually("the lease is resumed", func() bool { return v.value() == lease })

	turnOff()
	v.do("restart", vaultTask)
	r.expect("revoked the lease of "+vaultLease, 1)
	v.awaitLeases()
}

func TestVaultLeaseInATemplateThatRendersOnceLastsAsLongAsItsTask(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("20s", "1h")
	v.write("job.hcl", oneGroup("", witness("main", "")+
		shellTask("t", `echo "start $$ $(cat local/value)" >> local/journal; until rm local/done 2>/dev/null; do sleep 0.1; done`,
			vaultBlock+"lifecycle {\n hook = \"poststart\"\n}\n"+vaultTemplate("local/value", "noop", vaultLeaseID, "once = true"))))
	r := v.run()
	_, first := v.credentials(vaultTask, 1)
	// The second is replaced later than the first, so it is revoked later than that would be.
	v.do("rotate", vaultLease)
	v.do("rotate", vaultLease)
	r.expect("revoked the previous lease", 1)
	v.eventually("two leases stand", func() bool { return len(v.leases()) == 2 })
	must.SliceContains(t, v.leases(), first)

	must.NoError(t, os.WriteFile(v.taskPath(vaultTask, "local/done"), nil, 0o644))
	v.awaitLeases()
	v.do("restart", vaultTask)
	_, second := v.credentials(vaultTask, 2)
	v.awaitLeases(second)
}

func TestVaultPathThatIsMadeFromASecretIsNotShown(t *testing.T) {
	t.Parallel()
	const marked = "marked5ecret"
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.vault.Write("database/roles/"+marked, v.vault.Read("database/roles/app"))
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": vaultPolicy + `path "database/creds/*" { capabilities = ["read"] }`})
	v.put("app/role", marked)
	v.job(vaultBlock, vaultTemplate("local/value", "noop", `{{ (secret (print "database/creds/" (secret "secret/app/role").Data.data.v)).RequestID }}`))
	r := v.run("--secret-refresh", "200ms")
	must.NotEq(t, "", v.started(1).value)
	v.put("app/role", marked+"-unknown")
	r.expect("Vault could not read hidden-", 1)
	shown := v.do("status", "--json")
	must.Eq(t, 0, r.interrupt())
	must.StrNotContains(t, shown+r.output(), marked)
}

func TestVaultTokenThatCannotBeRevokedIsNotSaidToBe(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.job(vaultBlock, vaultTemplate("local/value", "noop", vaultLeaseID))
	for i, role := range []vaultFields{{"token_type": "batch"}, {"token_type": "service", "token_no_default_policy": true}} {
		v.setRole(role)
		r := v.run()
		v.credentials(vaultTask, i+1)
		must.Eq(t, 0, r.interrupt())
		must.Eq(t, 1, r.count("the token of "+vaultTask+"/vault works until it expires"))
		must.Eq(t, 0, r.count("revoked the token"))
		v.awaitLeases()
	}
}
