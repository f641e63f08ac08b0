package e2e

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestOldOrDeletedStoreStartsNoSecondCopy(t *testing.T) {
	t.Parallel()
	const task, store = "j/g.0/w", ".reconcile/store.db"
	job := func(s *site, env string) string {
		return oneGroup("", "network {\n port \"http\" {}\n}\n"+witness("w", s.valueFrom("value", `change_mode = "signal"`)+
			`env { V = "${NOMAD_ALLOC_ID} `+env+`" }`)+shellTask("init", "echo ran >> local/runs", `lifecycle { hook = "prestart" }`))
	}
	for name, c := range map[string]struct {
		damage func(s *site, backup string)
		starts int
	}{
		"old":     {func(s *site, backup string) { s.write(store, backup) }, 2},
		"deleted": {func(s *site, _ string) { must.NoError(s.t, os.Remove(s.path(store))) }, 2},
		"old, and the job edited": {func(s *site, backup string) {
			s.write(store, backup)
			s.write("job.hcl", job(s, "edited"))
		}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.write("value", "one")
			s.write("job.hcl", job(s, "first"))
			r := s.start("run", "job.hcl")
			s.quiesce(task)
			r.kill()
			backup := s.read(store)
			r = s.start("run", "job.hcl")
			s.awaitState(task, api.Running)
			s.do("restart", "w")
			s.eventually("it has restarted", func() bool { return len(s.journal(task, "start")) == 2 })
			s.quiesce(task)
			r.kill()

			c.damage(s, backup)
			s.write("value", "two")
			r = s.start("run", "job.hcl")
			s.eventually("the change arrives", func() bool {
				notes := s.journal(task, "")
				return notes[len(notes)-1].value == "two"
			})
			s.quiesce(task)
			must.Len(t, c.starts, s.journal(task, "start"))
			must.Eq(t, 0, r.interrupt())
			must.Eq(t, "ran\n", s.read(s.taskPath("j/g.0/init", "local/runs")))
			must.Len(t, c.starts, s.journal(task, "TERM"))
			left, err := os.ReadDir(s.path(".reconcile/processes"))
			must.NoError(t, err)
			must.SliceEmpty(t, left)
		})
	}
}

func TestLiveTaskOfAnotherJobIsFoundWithoutTheStore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", `kill_signal = "SIGHUP"`+"\n"+`kill_timeout = "1m"`)))
	s.write("other.hcl", "job \"other\" {\n"+witness("w", "")+"}\n")
	r := s.start("run", "job.hcl")
	s.quiesce("j/g.0/w")
	r.kill()
	must.NoError(t, os.Remove(s.path(".reconcile/store.db")))

	output, code := s.try("run", "other.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "job j has tasks running")
	s.start("run", "--prune", "other.hcl")
	s.awaitNote("j/g.0/w", "HUP", "")
}
