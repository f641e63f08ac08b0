package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// vaultPatient keeps a task from giving up for any reason but a denial.
const vaultPatient = "input_timeout = \"1h\"\n"

func TestVaultDenialAtStartEndsTheRunAndNamesThePathAndRole(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.put("forbidden", "1")
	v.job(vaultBlock, vaultValue("app/a", "noop"))
	r := v.run()
	v.started(1)
	must.Eq(t, 0, r.interrupt())

	role := func(attributes string) string { return "vault {\n change_mode = \"noop\"\n" + attributes + "\n}\n" }
	for _, c := range []struct{ blocks, want string }{
		{vaultBlock + vaultValue("forbidden", "noop"), `read secret/forbidden (at secret/data/forbidden) for role "app" (403`},
		{vaultBlock + vaultTemplate("local/value", "noop", `{{ secrets "secret/other" }}`), `list secret/other (at secret/metadata/other) for role "app" (403`},
		{vaultBlock + vaultTemplate("local/value", "noop", `{{ secretExists "elsewhere/a" }}`), `read elsewhere/a for role "app" (403`},
		{vaultBlock + registryAuthBlock("pull", "r.test", "vault_secret {\n path = \"secret/forbidden\"\n field = \"v\"\n}"), `secret/data/forbidden) for role "app" (403`},
		{role(`role = "nobody"`), `log in at auth/jwt-nomad/login for role "nobody" (400`},
		{role("role = \"app\"\nauth_path = \"other\""), `log in at auth/other/login for role "app" (403`},
		{vaultValue("app/a", "noop"), "read secret/app/a for a task with no vault block, while VAULT_TOKEN is not set (403"},
	} {
		v.write("job.hcl", oneGroup("", witness("t", vaultPatient+c.blocks)+witness("bystander", "")))
		began := time.Now()
		r := v.run()
		must.Eq(t, 1, r.wait(), must.Sprint(c.want))
		t.Logf("exit 1 after %s: %s", time.Since(began).Round(time.Millisecond), c.want)
		must.StrContains(t, tail(r.output(), 2), "access denied: Vault refuses to ")
		must.StrContains(t, tail(r.output(), 2), c.want)
		must.Eq(t, r.count("started g/bystander"), r.count("stopped g/bystander"))
		must.Len(t, 1, v.journal(vaultTask, "start"))
	}
}

func TestDenialAtStartStopsTheTasksOfThisRunAndLeavesRestoredOnes(t *testing.T) {
	t.Parallel()
	const restored, started = "j/g.0/restored", "j/g.0/started"
	v := newVaultSite(t, nil)
	v.write("job.hcl", oneGroup("", witness("restored", vaultBlock)))
	r := v.run()
	v.quiesce(restored)
	pid := v.status()[restored].PID
	r.kill()

	// The denial is held back until the other new task runs.
	v.proxy.set(vaultUnavailable)
	v.write("job.hcl", oneGroup("", witness("restored", vaultBlock)+witness("started", "")+witness("t", vaultPatient+vaultBlock+vaultValue("forbidden", "noop"))))
	r = v.run()
	v.quiesce(started)
	v.proxy.set(vaultUp)
	must.Eq(t, 1, r.wait())
	must.StrContains(t, tail(r.output(), 2), "access denied")
	must.Len(t, 1, v.journal(started, "TERM"))
	must.True(t, alive(pid))
	must.SliceEmpty(t, v.journal(restored, "TERM"))
}

func TestVaultAbsentSecretAndUnavailableServerAreWaitedFor(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.job(vaultPatient, vaultBlock, vaultValue("app/later", "noop"))
	v.proxy.set(vaultUnavailable)
	r := v.run("--secret-refresh", "1h")
	r.expect("is unreachable: it answers 503", 1)
	must.Eq(t, 0, r.count("absent"))

	v.proxy.set(vaultUp)
	r.expect("secret/app/later (absent)", 1)
	must.Eq(t, api.Pending, v.status()[vaultTask].State)
	v.put("app/later", "here")
	must.Eq(t, "here", v.started(1).value)
	must.Eq(t, 0, r.count("denied"))
}

func TestVaultLaterDenialFailsOnlyTheResourceAndARevokedTokenGetsOneLogin(t *testing.T) {
	t.Parallel()
	const secret = vaultTask + "/secret.secret/app/a"
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.job(vaultBlock, vaultValue("app/a", "signal"))
	r := v.run("--secret-refresh", "200ms")
	first, logins := v.started(1), v.proxy.count(vaultLogin)

	v.vault.Write("auth/token/revoke", vaultFields{"token": v.read(v.taskPath(vaultTask, "secrets/vault_token"))})
	v.put("app/a", "2")
	v.awaitNote(vaultTask, "HUP", "2")
	must.Eq(t, logins+1, v.proxy.count(vaultLogin))
	must.Eq(t, 0, r.count("denied"))

	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": `path "nothing" { capabilities = ["read"] }`})
	must.StrContains(t, v.awaitState(secret, api.Failed).Error, "access denied")
	r.kill()
	v.run("--secret-refresh", "200ms")
	must.StrContains(t, v.awaitState(secret, api.Failed).Error, "access denied")
	must.Eq(t, "2", v.value())

	v.put("app/a", "3")
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": vaultPolicy})
	v.awaitNote(vaultTask, "HUP", "3")
	must.Eq(t, []note{first}, v.journal(vaultTask, "start"))
	must.Eq(t, logins+1, v.proxy.count(vaultLogin))
}

func TestUnreadableFileAtStartEndsTheRunAndNamesIt(t *testing.T) {
	t.Parallel()
	for name, blocks := range map[string]func(*site) string{
		"template":   func(s *site) string { return s.valueFrom("locked", `change_mode = "noop"`) },
		"token file": func(*site) string { return registryAuthBlock("pull", "r.test", `token_file = "locked"`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.write("locked", "text")
			must.NoError(t, os.Chmod(s.path("locked"), 0))
			s.write("job.hcl", oneGroup("", witness("t", vaultPatient+blocks(s))))
			cmd := s.command("run", "job.hcl")
			if os.Geteuid() == 0 { // who can read anything
				const nobody = 65534
				must.NoError(t, os.Chown(s.dir, nobody, nobody))
				cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			}
			r := s.startCommand(cmd)
			must.Eq(t, 1, r.wait())
			must.StrContains(t, tail(r.output(), 2), "access denied: file "+s.path("locked"))
			must.SliceEmpty(t, s.journal(vaultTask, ""))
		})
	}
}

func TestVerifyThatFailsLeavesTheFileAndTheTaskAsTheyAre(t *testing.T) {
	t.Parallel()
	const template = vaultTask + "/template.local/value"
	s := newSite(t)
	s.write("check", `case $(cat "$1") in good*) ;; hang) sleep 600 ;; *) echo "no good"; exit 3 ;; esac`)
	s.write("input", "bad at first")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input",
		"change_mode = \"signal\"\nverify {\n command = \"/bin/sh\"\n args = [\""+s.path("check")+"\"]\n timeout = \"10s\"\n}"))))
	r := s.start("run", "job.hcl")
	r.expect("rejected the new content: exit status 3", 1)
	must.FileNotExists(t, s.taskPath(vaultTask, "local/value"))
	s.write("input", "good 1")
	must.Eq(t, 1, s.awaitNote(vaultTask, "start", "good 1"))

	for _, c := range []struct{ input, want string }{{"bad", "exit status 3"}, {"hang", "it took more than 10s"}} {
		s.write("input", c.input)
		s.await(template, "is stale: "+c.want, func(r api.Resource) bool { return r.State == api.Stale && strings.Contains(r.Error, c.want) })
		must.Eq(t, "good 1", s.read(s.taskPath(vaultTask, "local/value")))
		must.Len(t, 1, s.journal(vaultTask, ""))
	}
	must.Eq(t, "no good\n", s.read(s.taskPath(vaultTask, "secrets/.verify.log")))

	s.write("input", "good 2")
	must.Eq(t, 1, s.awaitNote(vaultTask, "HUP", "good 2"))
	left, err := os.ReadDir(s.taskPath(vaultTask, "local"))
	must.NoError(t, err)
	must.Len(t, 2, left) // the value and the journal
}

func TestVaultThatCannotFetchOurKeysIsWaitedFor(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.job(vaultPatient, vaultBlock)
	r := v.run()
	v.started(1)
	must.Eq(t, 0, r.interrupt())

	// Another data directory has a key that Vault has not seen, and serves it to no one.
	r = v.start("run", "job.hcl", "--data-dir", ".reconcile/other")
	r.expect("it cannot fetch the keys that sign identities", 1)
	v.awaitCalls(vaultLogin, 2)
	must.Eq(t, 0, r.interrupt())
}

func TestVaultSecretDeletedBetweenRunsIsWaitedFor(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.put("app/a", "old")
	v.job(vaultPatient, vaultBlock, vaultValue("app/a", "noop"))
	r := v.run()
	v.started(1)
	must.Eq(t, 0, r.interrupt())

	v.vault.Delete("secret/metadata/app/a")
	r = v.run()
	r.expect("secret/app/a (absent)", 1)
	v.put("app/a", "new")
	must.Eq(t, "new", v.started(2).value)
}

func TestDenialFailsItsOwnJobUntilItIsLifted(t *testing.T) {
	t.Parallel()
	const other, sibling = "other/g.0/db", "j/g.0/sibling"
	v := newVaultSite(t, nil)
	v.put("forbidden", "1")
	v.write("job.hcl", oneGroup("", witness("t", vaultPatient+vaultBlock+vaultValue("forbidden", "noop"))+witness("sibling", ""))+
		`job "other" {`+"\n"+`group "g" {`+"\n"+witness("db", "")+"}\n}\n")
	r := v.run()
	must.StrContains(t, v.awaitState(vaultTask, api.Failed).Error, `secret/data/forbidden) for role "app" (403`)
	must.StrContains(t, v.awaitState(sibling, api.Failed).Error, "its job was denied")
	v.quiesce(other)
	_, code := v.try("status", "--check")
	must.Eq(t, 1, code)
	v.do("status", "--check", "other")

	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": `path "secret/*" { capabilities = ["read"] }`})
	must.Eq(t, "1", v.started(1).value)
	v.quiesce(sibling)
	must.Len(t, 1, v.journal(other, "start"))
	must.Eq(t, 0, r.interrupt())
}

func TestDeniedTaskAddedByAReloadStopsNothingThatRuns(t *testing.T) {
	t.Parallel()
	const old = "j/g.0/old"
	v := newVaultSite(t, nil)
	v.write("job.hcl", oneGroup("", witness("old", vaultBlock)))
	r := v.run()
	v.quiesce(old)
	v.write("job.hcl", oneGroup("", witness("old", vaultBlock)+witness("t", vaultPatient+vaultBlock+vaultValue("forbidden", "noop"))))
	v.do("reload")
	must.StrContains(t, v.awaitState(vaultTask, api.Failed).Error, "access denied")
	v.quiesce(old)
	must.Len(t, 1, v.journal(old, "start"))
	must.Eq(t, 1, r.interrupt())
	must.StrContains(t, tail(r.output(), 2), "access denied")
}

func TestLateDenialOfAPoststopTaskStopsNothing(t *testing.T) {
	t.Parallel()
	const main = "j/g.0/main"
	v := newVaultSite(t, nil)
	v.put("app/a", "1")
	v.write("job.hcl", oneGroup("", witness("main", "")+
		shellTask("t", "true", `lifecycle { hook = "poststop" }`+"\n"+vaultBlock+vaultValue("app/a", "noop"))))
	v.run("--secret-refresh", "200ms")
	v.awaitState(vaultTask+"/template.local/value", api.Ready)
	v.vault.Write("sys/policies/acl/app", vaultFields{"policy": `path "nothing" { capabilities = ["read"] }`})
	v.awaitState(vaultTask+"/template.local/value", api.Failed)
	v.quiesce(main)
	must.SliceEmpty(t, v.journal(main, "TERM"))
}

func TestDenialLetsABatchTaskThatHasBegunFinish(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.write("job.hcl", oneGroup(`type = "batch"`, witness("t", vaultPatient+vaultBlock+vaultValue("forbidden", "noop"))+
		shellTask("work", "until [ -e local/go ]; do sleep 0.05; done", "")))
	v.proxy.set(vaultUnavailable)
	r := v.run()
	v.awaitState("j/g.0/work", api.Running)
	v.proxy.set(vaultUp)
	v.awaitState(vaultTask, api.Failed)
	v.write(".reconcile/alloc/j/g.0/work/local/go", "")
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "g/work exited with status 0")
}
