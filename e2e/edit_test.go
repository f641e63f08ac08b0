package e2e

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

var editedJob = oneGroup("group \"many\" {\ncount = 1\n"+witness("m", "")+"}", witness("bystander", "")+witness("t", `
env {
  LEVEL = "1"
}
restart {
  attempts = 3
}
identity {
  name        = "api"
  aud         = ["api"]
  ttl         = "2h"
  file        = true
  change_mode = "restart"
}
certificate "server" {
  dns_names = ["one.test"]
  ttl       = "24h"
  change_mode {
    mode = "signal"
  }
}
template {
  destination = "local/value"
  data        = "first"
  change_mode = "signal"
  splay       = "1ms"
}
# end`))

// edits are made one on top of the other. Each lists the notes that witnesses add.
var edits = []struct {
	name, old, new string
	notes          []string
}{
	{"comment", "# end", "# a comment\n# end", nil},
	{"template text", `"first"`, `"second"`, []string{"g.0/t HUP"}},
	{"template text with the same output", `"second"`, `"{{ \"second\" }}"`, nil},
	{"certificate names", "one.test", "two.test", []string{"g.0/t HUP"}},
	{"splay", `"1ms"`, `"2ms"`, nil},
	{"certificate ttl", `"24h"`, `"12h"`, nil},
	{"identity ttl", `"2h"`, `"3h"`, nil},
	{"restart policy", "attempts = 3", "attempts = 4\ndelay = \"1s\"", nil},
	{"kill_timeout", "# end", "kill_timeout = \"9s\"\n# end", nil},
	{"service and check", "# end", strings.Replace(checkedByFile("", ""), "local/ok", "local/value", 1) + "# end", nil},
	{"env", `LEVEL = "1"`, `LEVEL = "2"`, []string{"g.0/t TERM", "g.0/t start"}},
	{"count up", "count = 1", "count = 2", []string{"many.1/m start"}},
	{"count down", "count = 2", "count = 1", []string{"many.1/m TERM"}},
	{"config", "task \"m\" {\n  driver = \"raw_exec\"\n  config {\n    command = \"/bin/sh\"", "task \"m\" {\n  driver = \"raw_exec\"\n  config {\n    command = \"sh\"",
		[]string{"many.0/m TERM", "many.0/m start"}},
}

// editSite is a running job, and one way of having edits applied to it.
type editSite struct {
	*site
	engine *run
	noted  map[string]int // how many of each note are expected so far
}

// editWay returns what the user is told, and whether the file was taken.
type editWay func(s *editSite) (output string, taken bool)

var editWays = map[string]editWay{
	"reload": func(s *editSite) (string, bool) {
		output, code := s.try("reload")
		return output, code == 0
	},
	"SIGHUP": func(s *editSite) (string, bool) {
		before := len(s.engine.output())
		s.engine.signal(syscall.SIGHUP)
		var output string
		s.eventually("the engine answers", func() bool {
			output = s.engine.output()[before:]
			return strings.Contains(output, "reloaded the job files") || strings.Contains(output, "refused to reload")
		})
		return output, !strings.Contains(output, "refused to reload")
	},
	"while down": func(s *editSite) (_ string, taken bool) {
		s.engine.kill()
		s.engine = s.start("run", "job.hcl")
		s.eventually("the engine runs or exits", func() bool {
			taken = s.status() != nil
			return taken || !alive(s.engine.cmd.Process.Pid)
		})
		if !taken {
			s.engine.wait()
		}
		return s.engine.output(), taken
	},
}

func (s *editSite) notes() map[string]int {
	counts := map[string]int{}
	for _, task := range []string{"g.0/t", "g.0/bystander", "many.0/m", "many.1/m"} {
		for _, n := range s.journal("j/"+task, "") {
			if n.what != "USR1" {
				counts[task+" "+n.what]++
			}
		}
	}
	return counts
}

// expect waits for more notes, and fails if there is any other.
func (s *editSite) expect(edit string, notes ...string) {
	s.t.Helper()
	for _, n := range notes {
		s.noted[n]++
	}
	s.eventually("the edit of "+edit+" has acted", func() bool {
		got := s.notes()
		return !slices.ContainsFunc(slices.Collect(maps.Keys(s.noted)), func(n string) bool { return got[n] < s.noted[n] })
	})
	s.quiesce(theTask)
	must.Eq(s.t, s.noted, s.notes(), must.Sprint("after the edit of ", edit))
}

func TestRefusedEditFailsTheStatusCheckUntilAReloadSucceeds(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := oneGroup("", witness("t", ""))
	s.write("job.hcl", job)
	r := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	s.do("status", "--check")

	s.write("job.hcl", oneGroup("", witness("t", "template {\ndestination = \"secrets/p\"\ndata = \"password={{hunter2}}\"\n}")))
	r.signal(syscall.SIGHUP)
	r.expect("refused to reload", 1)
	s.awaitStale("job_files", "the first error is at job.hcl:12")
	output, code := s.try("status", "--check")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "in need of attention: job_files\n")
	events := s.do("events", "job_files")
	must.StrContains(t, events, "job.hcl:12")
	must.StrNotContains(t, output+events, "hunter2")

	s.write("job.hcl", job)
	s.do("reload")
	must.StrNotContains(t, s.do("status", "--check"), "job_files")
}

func TestEditDoesTheLeastThatItCan(t *testing.T) {
	t.Parallel()
	for name, apply := range editWays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, job := &editSite{site: newSite(t), noted: map[string]int{}}, editedJob
			s.write("job.hcl", job)
			s.engine = s.start("run", "job.hcl")
			s.expect("nothing", "g.0/t start", "g.0/bystander start", "many.0/m start")

			// Neither the broken part nor the sound one is applied.
			s.write("job.hcl", strings.NewReplacer(`LEVEL = "1"`, `LEVEL = "9"`, `"first"`, `"{{ frist }}"`).Replace(job))
			output, taken := apply(s)
			must.False(t, taken)
			must.StrContains(t, output, "job.hcl")
			must.StrContains(t, output, "frist")

			for _, edit := range edits {
				must.StrContains(t, job, edit.old)
				job = strings.Replace(job, edit.old, edit.new, 1)
				s.write("job.hcl", job)
				output, taken := apply(s)
				must.True(t, taken, must.Sprint(edit.name, ": ", output))
				s.expect(edit.name, edit.notes...)
			}
			must.Eq(t, []string{"second", "second"}, s.noteValues(theTask, "HUP"))
			must.Eq(t, []string{"two.test"}, s.certs(s.taskPath(theTask, "secrets/server/tls.crt"))[0].DNSNames)
			status := s.status()
			must.MapNotContainsKey(t, status, "j/many.1/m")
			must.Eq(t, api.Running, status["j/g.0/bystander"].State)
		})
	}
}

func TestEditOfACrashedTaskStartsItWithoutItsDelay(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const restart = "restart {\nattempts = 1\ndelay = \"1h\"\ninterval = \"24h\"\n}"
	s.write("job.hcl", oneGroup("", shellTask("t", "exit 3", restart)))
	s.start("run", "job.hcl").expect("g/t starts again in 1h", 1)
	s.write("job.hcl", oneGroup("", witness("t", restart)))
	s.do("reload")
	s.awaitNote(theTask, "start", "")
}
