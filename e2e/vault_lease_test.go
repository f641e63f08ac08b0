package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const vaultLease = vaultTask + "/secret.database/creds/app"

func TestVaultSetUpInTheDocsLosesNoQueryAcrossALeasesMaximumLife(t *testing.T) {
	t.Parallel()
	vault, pg, listen := servers.StartVault(t), servers.StartPostgres(t), servers.FreeAddress(t)
	s := newSite(t)
	docs, err := os.ReadFile("../docs/vault.md")
	must.NoError(t, err)
	example, err := os.ReadFile("../examples/jobs/vault-postgres.hcl")
	must.NoError(t, err)
	s.write("examples/jobs/vault-postgres.hcl", string(example))

	path := strings.Join([]string{filepath.Dir(binary), filepath.Dir(vault.Program), pg.Bin, os.Getenv("PATH")}, ":")
	var run *run
	var began time.Time
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(docs), -1) {
		isRun := strings.HasPrefix(block[1], "reconcile run")
		if isRun {
			block[1] = "exec " + block[1]
		}
		cmd := exec.Command("sh", "-euc", block[1])
		cmd.Dir, cmd.Env = s.dir, []string{
			"PATH=" + path, "HOME=" + s.dir, "LISTEN=" + listen, "VAULT_ADDR=" + vault.Address, "VAULT_TOKEN=" + vault.Token,
			"PGHOST=" + pg.Host, "PGPORT=" + pg.Port, "PGUSER=" + pg.User, "PGPASSWORD=" + pg.Password,
		}
		if r := s.startCommand(cmd); isRun {
			run = r
			r.expect("has no jwks_url yet", 1)
		} else {
			must.Eq(t, 0, r.wait(), must.Sprint(block[1], r.output()))
		}
	}
	must.NotNil(t, run)

	users := func() (names []string) {
		for _, m := range regexp.MustCompile(`query ok as (\S+)\n`).FindAllStringSubmatch(run.output(), -1) {
			names = append(names, m[1])
		}
		return slices.Compact(names)
	}
	run.expect("query ok as", 1)
	began = time.Now()
	run.expect("revoked the previous lease", 1)
	s.eventually("the first lease's maximum life is over", func() bool { return time.Since(began) > 36*time.Second })
	run.expect("query ok as", run.count("query ok as")+2)

	must.Eq(t, 0, run.count("query failed"))
	must.GreaterEq(t, 2, len(users()))
	must.Eq(t, "0", pg.Query("select count(*) from pg_roles where rolname = '"+users()[0]+"'"))
	must.Eq(t, 0, s.status()["orders/app.0/client"].Restarts)
	must.Eq(t, 0, run.interrupt())
}

func TestVaultLeaseSurvivesTenKillsAndIsReplacedOnceIfRevokedMeanwhile(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	pg := v.database("1h", "24h")
	v.job("vault {\n role = \"app\"\n change_mode = \"restart\"\n}", vaultUser("restart"))
	r := v.run()
	first, leases, logins := v.started(1), v.leases(), v.proxy.count(vaultLogin)
	must.Len(t, 1, leases)

	for i := range 10 {
		r.kill()
		r = v.run()
		v.eventually("the lease is renewed", func() bool { return v.proxy.count("/v1/sys/leases/renew") > i })
		r.expect("restored g/t", 1)
		v.await(vaultLease, "is at rest", func(r api.Resource) bool { return time.Until(r.NextAt) > time.Minute })
	}
	for _, renewal := range v.proxy.seen("/v1/sys/leases/renew") {
		must.StrContains(t, renewal.body, leases[0])
	}
	must.Eq(t, leases, v.leases())
	must.Eq(t, 1, v.proxy.count(vaultCreds))
	must.Eq(t, logins, v.proxy.count(vaultLogin))
	must.Eq(t, []note{first}, v.journal(vaultTask, ""))

	// Revoking the token takes its lease along, so two inputs change for the one action.
	for i, revoke := range []func(){
		func() { v.vault.Write("sys/leases/revoke", vaultFields{"lease_id": leases[0], "sync": true}) },
		func() {
			v.vault.Write("auth/token/revoke", vaultFields{"token": v.read(v.taskPath(vaultTask, "secrets/vault_token"))})
		},
	} {
		r.kill()
		revoke()
		r = v.run()
		user, password, _ := strings.Cut(v.started(i+2).value, ":")
		must.NoError(t, pg.LogIn(user, password))
		v.await(vaultLease, "is at rest", func(r api.Resource) bool { return time.Until(r.NextAt) > time.Minute })
		v.await(vaultTask, "is owed nothing", func(r api.Resource) bool { return r.State == api.Running && len(r.Owed) == 0 })
		must.Len(t, i+2, v.journal(vaultTask, "start"))
		must.Eq(t, 1, r.count("restarted g/t"))
		must.Eq(t, i+2, v.proxy.count(vaultCreds))
	}
}

func TestVaultLeaseEndsWithItsTokenAndIsReplacedBefore(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"token_ttl": "30s", "token_max_ttl": "36s"})
	pg := v.database("1h", "24h")
	// The script does not end, so that no grace time runs out while the logins are tried.
	v.job(vaultBlock, strings.Replace(vaultUser("script"), "{", `{
change_script {
  command = "/bin/sh"
  args    = ["-c", "echo script 0 $(cat local/value) >> local/journal; exec sleep 600"]
  timeout = "10m"
}`, 1))
	r := v.run()
	first := v.started(1)
	must.Less(t, 37*time.Second, time.Until(v.awaitState(vaultLease, api.Ready).ExpiresAt))

	second := v.noted("script", 1)
	for _, given := range []note{first, second} {
		user, password, _ := strings.Cut(given.value, ":")
		must.NoError(t, pg.LogIn(user, password))
	}
	must.NotEq(t, first.value, second.value)
	must.Eq(t, []note{first}, v.journal(vaultTask, "start"))
	must.Positive(t, v.proxy.count("/v1/auth/token/renew-self"))
	r.expect("its token nears its maximum life", 1)
}

func TestVaultOldLeaseIsRevokedOnlyAfterDeliveryAndEvenAfterACrash(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("24s", "1h") // a restart of the engine has half of that to renew it
	v.job(vaultBlock, vaultTemplate("local/value", "script", `{{ with secret "database/creds/app" }}{{ .LeaseID }}{{ end }}`,
		"change_script {\n command = \"/bin/sh\"\n args = [\"-c\", \"test -e local/willing\"]\n}"))
	r := v.run()
	old := v.started(1).value

	v.do("rotate", vaultLease)
	r.expect("exited with status 1", 1)
	must.NotEq(t, old, v.value())
	r.kill()
	r = v.run()

	// Past its first TTL and the grace, the task still has not taken the new one.
	renewals := func() int {
		return len(slices.DeleteFunc(v.proxy.seen("/v1/sys/leases/renew"), func(r vaultRequest) bool { return !strings.Contains(r.body, old) }))
	}
	v.eventually("the old lease is kept alive", func() bool { return renewals() >= 2 })
	must.Eq(t, 0, v.proxy.count("/v1/sys/leases/revoke"))
	must.SliceContains(t, v.leases(), old)

	must.NoError(t, os.WriteFile(v.taskPath(vaultTask, "local/willing"), nil, 0o644))
	r.expect("revoked the previous lease", 1)
	v.eventually("only the new lease stands", func() bool { return slices.Equal(v.leases(), []string{v.value()}) })
	must.Eq(t, 2, v.proxy.count(vaultCreds))
}

func TestVaultRenewedIdentityCausesNoLoginAndANewLoginNoCertificate(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"token_ttl": "20s"})
	v.authority("1h")
	v.job("vault {\n role = \"app\"\n env = false\n change_mode = \"signal\"\n}",
		"identity {\n name = \"vault_default\"\n aud = [\"vault.io\"]\n ttl = \"3s\"\n}",
		vaultTemplate("local/value", "restart", `{{ with secret "pki/issue/app" "common_name=a.test" }}{{ .Data.serial_number }}{{ end }}`))
	r := v.run()
	first, logins := v.started(1), v.proxy.count(vaultLogin)
	r.expect("renewed g/t/identity.vault_default", r.count("renewed g/t/identity.vault_default")+2)
	must.Eq(t, logins, v.proxy.count(vaultLogin))
	must.Eq(t, []note{first}, v.journal(vaultTask, ""))

	tokenFile := v.taskPath(vaultTask, "secrets/vault_token")
	old := v.read(tokenFile)
	info, err := os.Stat(tokenFile)
	must.NoError(t, err)
	must.Eq(t, 0o600, info.Mode().Perm())
	v.do("rotate", vaultTask+"/vault")
	r.expect("revoked the previous token", 1)
	must.False(t, v.vault.Knows(old))
	must.True(t, v.vault.Knows(v.read(tokenFile)))
	must.Eq(t, []note{first, {"HUP", first.pid, first.value}}, v.journal(vaultTask, ""))
	must.Eq(t, 1, v.proxy.count("/v1/pki/issue"))
}

func TestVaultLeaseWithoutTheRightsToKeepItIsReplacedAndLeftToExpire(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, vaultFields{"token_no_default_policy": true})
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": `
path "database/creds/app"     { capabilities = ["read"] }
path "auth/token/lookup-self" { capabilities = ["read"] }`})
	v.database("42s", "1h") // it must still stand when its grace time ends
	v.job(vaultBlock, vaultUser("noop"))
	r := v.run()
	first := v.started(1)
	r.expect("will be replaced and not renewed", 1)
	r.expect("allow update on sys/leases/revoke/database/creds/app/*", 1)
	must.NotEq(t, first.value, v.value())
	must.Eq(t, 0, r.count("access denied"))
}

func TestVaultStaticRoleIsReadAgainWhenVaultRotatesIt(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	pg := v.database("1h", "1h")
	pg.Query("create role fixed login")
	v.vault.Write("database/static-roles/fixed", vaultFields{"db_name": "app", "username": "fixed", "rotation_period": "5s"})
	v.env = append(v.env, "VAULT_TOKEN="+v.vault.Token)
	v.job(vaultTemplate("local/value", "signal", `{{ (secret "database/static-creds/fixed").Data.password }}`))
	v.start("run", "job.hcl", "--secret-refresh", "1h")
	must.NotEq(t, v.started(1).value, v.noted("HUP", 1).value)
	v.eventually("the password works", func() bool { return pg.LogIn("fixed", v.value()) == nil })
}

func TestVaultEditedRoleLogsInAgainAndReplacesTheLeases(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	v.job(vaultBlock, vaultUser("signal"))
	r := v.run()
	first := v.started(1)

	// The role does not exist yet, and after a reload that ends nothing.
	v.job(strings.Replace(vaultBlock, `"app"`, `"next"`, 1), vaultUser("signal"))
	must.StrContains(t, v.do("plan", "job.hcl"), "unknown")
	v.do("reload")
	must.StrContains(t, v.awaitState(vaultTask+"/vault", api.Failed).Error, `role "next"`)
	must.Eq(t, first.value, v.value())

	v.vault.Write("auth/jwt-nomad/role/next", vaultFields{"role_type": "jwt", "bound_audiences": "vault.io", "user_claim": "sub", "token_policies": "app"})
	second := v.noted("HUP", 1)
	must.NotEq(t, first.value, second.value)
	must.Eq(t, first.pid, second.pid)
	must.Eq(t, 2, v.proxy.count(vaultCreds))
	r.expect("the token that it came with was replaced", 1)
}
