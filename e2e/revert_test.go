package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// pickySite runs three witnesses that cannot work with a value that holds "bad".
type pickySite struct {
	*site
	engine *run
	tasks  []string
}

// longTrial lets no process pass for healthy that is merely slow to exit.
const longTrial = `min_healthy_time = "4m"`

// newPickySite runs onBad in place of the witness, for such a value.
func newPickySite(t *testing.T, update, onBad, blocks string) *pickySite {
	s := &pickySite{site: newSite(t), tasks: []string{"j/g.0/t", "j/g.1/t", "j/g.2/t"}}
	script := fmt.Sprintf("if grep -q bad local/value; then echo \"start $$ bad\" >> local/journal; %s; fi\n: > local/ok\n%s", onBad,
		strings.Replace(witnessScript, "note TERM", "rm -f local/ok; note TERM", 1))
	group := "count = 3\nupdate {\n" + update + "\n}\n"
	s.write("job.hcl", oneGroup("", group+shellTask("t", script, valueOfText("restart", valueOfVariable)+blocks)))
	s.put("good")
	s.engine = s.start("run", "job.hcl")
	s.awaitAllOn("good")
	return s
}

func (s *pickySite) put(value string) { s.do("var", "put", "app/config", "v="+value) }

// mend puts a value that works, and cuts a longTrial short so that the roll goes on.
func (s *pickySite) mend(value string) {
	s.t.Helper()
	s.put(value)
	if job := s.read("job.hcl"); strings.Contains(job, longTrial) {
		s.eventually("an instance starts on "+value, func() bool {
			return slices.ContainsFunc(s.tasks, func(task string) bool { return slices.Contains(s.noteValues(task, "start"), value) })
		})
		s.write("job.hcl", strings.Replace(job, longTrial, `min_healthy_time = "100ms"`, 1))
		s.do("reload")
	}
	s.awaitAllOn(value)
}

func (s *pickySite) awaitAllOn(value string) {
	s.t.Helper()
	for _, task := range s.tasks {
		s.awaitNote(task, "start", value)
		s.await(task, "is healthy", func(r api.Resource) bool { return r.Healthy && r.Error == "" && len(r.Owed) == 0 })
	}
}

// awaitHalt returns the instance whose error holds text, once the others wait in line.
func (s *pickySite) awaitHalt(text string) (halted string, others []string) {
	s.t.Helper()
	s.eventually("the roll is halted: "+text, func() bool {
		halted, others = "", nil
		status := s.status()
		for _, task := range s.tasks {
			if r := status[task]; r.Reason == "roll_halted" && strings.Contains(r.Error, text) {
				halted = task
			} else if slices.Contains(r.WaitingFor, "a turn to restart in j/g") {
				others = append(others, task)
			}
		}
		return halted != "" && len(others) == 2
	})
	return halted, others
}

func (s *pickySite) mustNeverHaveHadBad(tasks []string) {
	s.t.Helper()
	for _, task := range tasks {
		must.Eq(s.t, "good", s.read(s.taskPath(task, "local/value")))
		must.SliceNotContains(s.t, s.noteValues(task, ""), "bad")
	}
}

func TestAnInstanceThatCrashesDuringAHaltStartsOnItsOldFiles(t *testing.T) {
	t.Parallel()
	s := newPickySite(t, longTrial, "exit 1", "")
	s.put("bad")
	_, others := s.awaitHalt("exited with status 1")

	s.killProcess(s.status()[others[0]].PID)
	s.do("restart", others[1])
	for _, task := range others {
		s.eventually(task+" starts again", func() bool { return len(s.journal(task, "start")) == 2 })
	}
	s.mustNeverHaveHadBad(others)

	s.mend("mended")
}

func TestABadValueIsRevertedAtOneInstanceAndReachesNoOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ update, onBad, blocks, failure, next string }{
		"it exits and would give up": {longTrial, "exit 1", "restart { attempts = 0 }\n", "exited with status 1", "mended"},
		"it fails its check":         {"healthy_deadline = \"5s\"", "exec sleep 600", checkedByFile("", ""), "not healthy within 5s", "good"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPickySite(t, "auto_revert = true\n"+c.update, c.onBad, c.blocks)
			s.put("bad")
			halted, others := s.awaitHalt(c.failure + "; it was reverted")
			must.Eq(t, 3, s.awaitNote(halted, "start", "good"))
			pid := s.await(halted, "is healthy", func(r api.Resource) bool { return r.Healthy }).PID

			s.engine.kill()
			s.engine = s.start("run", "job.hcl")
			s.awaitHalt("it was reverted")
			s.quiesce(halted)
			s.exits(1, "status", "--check")
			must.Eq(t, []string{"good", "bad", "good"}, s.noteValues(halted, "start"))
			must.Eq(t, strconv.Itoa(pid), s.journal(halted, "start")[2].pid)
			s.mustNeverHaveHadBad(others)

			s.mend(c.next)
			s.do("status", "--check")
			if c.next == "good" {
				must.SliceLen(t, 1, s.journal(others[0], "start"))
			}
		})
	}
}

func TestNothingIsRevertedToALeaseThatWasReplaced(t *testing.T) {
	t.Parallel()
	v := newVaultSite(t, nil)
	v.database("1h", "1h")
	// It works only the first time, and so fails on its second lease.
	script := "[ -e local/ran ] && exit 1\n: > local/ran\n" + witnessScript
	v.write("job.hcl", oneGroup("", "update {\nauto_revert = true\n"+longTrial+"\n}\n"+shellTask("t", script, vaultBlock+vaultUser("restart"))))
	r := v.run()
	first := v.started(1).value
	v.do("rotate", vaultTask+"/secret.database/creds/app")
	r.expect("it is not reverted, as a credential in the old template.local/value has expired or been replaced", 1)
	must.NotEq(t, first, v.value())
}
