package e2e

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// witnessOfEnv is a witness whose notes have the value of $V.
func witnessOfEnv(value, blocks string) string {
	return shellTask("t", `echo "$V$(env | grep '^secret\.')" > local/value`+"\n"+witnessScript, "env {\n  V = \""+value+"\"\n}\n"+blocks)
}

func TestSecretBlockGivesItsKeysAndShowsNone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	write := func(value string) {
		s.write("job.hcl", oneGroup("secret \"db\" {\nprovider = \"nomad\"\npath = \"app/db\"\nchange_mode = \"restart\"\n}",
			witnessOfEnv(value, "template {\ndestination = \"local/copy\"\nchange_mode = \"noop\"\ndata = \"{{ env `V` }}\"\n}")))
	}
	write("u:${secret.db.password}")
	r := s.start("run", "--log-level", "trace", "job.hcl")
	r.expect("var app/db (absent)", 1)
	s.do("var", "put", "app/db", "password=canary-1", "other=a")
	s.awaitNote(theTask, "start", "u:canary-1")
	must.Eq(t, "u:canary-1", s.read(s.taskPath(theTask, "local/copy")))

	// Neither a key that the task does not use nor a new engine disturbs it.
	s.do("var", "put", "app/db", "password=canary-1", "other=b")
	r.kill()
	shown := r.output()
	r = s.start("run", "--log-level", "trace", "job.hcl")
	s.quiesce(theTask)
	s.do("var", "put", "app/db", "password=canary-2")
	must.Eq(t, 2, s.awaitNote(theTask, "start", "u:canary-2"))
	must.Eq(t, "u:canary-2", s.read(s.taskPath(theTask, "local/copy")))

	write("${secret.db.user}:${secret.db.password}")
	planned, _ := s.try("plan", "job.hcl")
	must.StrContains(t, planned, `has no key "user"`)
	s.do("reload")
	s.await(theTask+"/secret_block.db", "names the key", func(r api.Resource) bool { return strings.Contains(r.Error, `var app/db has no key "user"`) })
	s.do("var", "put", "app/db", "password=canary-2", "user=me")
	must.Eq(t, 3, s.awaitNote(theTask, "start", "me:canary-2"))
	shown += planned + r.output() + s.do("status", "--json") + s.do("graph", "job.hcl") + s.read(".reconcile/store.db")
	must.StrNotContains(t, shown, "canary")
}

func TestSecretBlockReadsVault(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.vault.Write("secret/data/app/db", vaultFields{"data": vaultFields{"password": "canary", "port": 12345678}})
	write := func(path, config string) {
		v.write("job.hcl", oneGroup("", witnessOfEnv("${secret.db.password}:${secret.db.port}",
			vaultBlock+"secret \"db\" {\nprovider = \"vault\"\npath = \""+path+"\"\n"+config+"\n}")))
	}
	write("secret/data/app/db", "")
	r := v.run()
	r.expect(`write config { engine = "kv_v2" }`, 1)
	write("secret/data/app/db", `config { engine = "kv_v2" }`)
	v.do("reload")
	v.awaitNote(vaultTask, "start", "canary:12345678")
	must.Eq(t, 0, r.interrupt())
	must.StrNotContains(t, r.output(), "canary")

	write("secret/data/other/db", `config { engine = "kv_v2" }`)
	r = v.start("run", "--listen", v.listen, "job.hcl")
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "access denied")
	must.SliceLen(t, 1, v.journal(vaultTask, "start"))
}
