package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func (s *site) plan(args ...string) (p api.Plan) {
	s.t.Helper()
	cmd := s.command(append([]string{"plan", "--json"}, args...)...)
	var problems strings.Builder
	cmd.Stderr = &problems
	output, err := cmd.Output()
	must.NoError(s.t, err, must.Sprint(string(output), problems.String()))
	must.NoError(s.t, json.Unmarshal(output, &p))
	return p
}

// plannedActions returns a plan as sorted "ADDRESS ACTION" lines, less what a run does not announce.
func plannedActions(p api.Plan) []string {
	set := map[string]bool{}
	for _, c := range p.Changes {
		if c.Action == "signal" {
			c.Action += " " + c.Detail
		}
		if c.Action != "reconfigure" {
			set[c.Address+" "+c.Action] = true
		}
	}
	return slices.Sorted(maps.Keys(set))
}

// takenActions reads the same from what run --log-json has printed.
func takenActions(r *run) []string {
	actions := map[string]string{
		"created": "create", "renewed": "renew", "updated": "update", "repaired": "repair", "removed": "remove", "rotation": "rotate", "failed": "fail",
		"started": "start", "restarted": "restart", "signalled": "signal", "scripted": "script", "stopped": "stop",
	}
	set := map[string]bool{}
	for line := range strings.Lines(r.output()) {
		var e struct {
			Type, Address string
			Message       string `json:"@message"`
		}
		if json.Unmarshal([]byte(line), &e) != nil || actions[e.Type] == "" || (e.Type == "updated" && set[e.Address+" create"]) {
			continue
		}
		action := actions[e.Type]
		if e.Type == "signalled" {
			action += " " + strings.TrimSuffix(strings.Fields(e.Message)[3], ":")
		}
		set[e.Address+" "+action] = true
	}
	return slices.Sorted(maps.Keys(set))
}

// planChoices is a job, as one number from 0 to 3 for each thing that can differ.
type planChoices [2][12]int

func (c planChoices) job() string {
	mode := func(n int) string {
		return []string{`change_mode = "noop"`, `change_mode = "restart"`, `change_mode = "signal"`, "change_mode = \"script\"\nchange_script {\ncommand = \"/bin/true\"\ntimeout = \"1m\"\n}"}[n]
	}
	var tasks strings.Builder
	for i, t := range c {
		if i > 0 && t[0] == 0 {
			continue
		}
		blocks := fmt.Sprintf("env { A = %d }\nkill_timeout = \"%ds\"\n", t[1]/3, 5+t[2])
		text := fmt.Sprintf("%d {{ (nomadVar `v`).k }}", t[3])
		if t[4] > 0 {
			blocks += fmt.Sprintf("identity {\naud = [\"a%d\"]\nfile = true\n%s\n}\n", t[4], mode(t[5]))
			text += " {{ identity }}"
		}
		if t[6] > 0 {
			blocks += fmt.Sprintf("certificate \"c\" {\nsigner = \"s%d\"\ndns_names = [\"n%d\"]\n%s\n}\n", t[6]/3, t[6], mode(t[7]))
		}
		if t[8] > 0 {
			blocks += fmt.Sprintf("template {\nsource = \"a.tpl\"\ndestination = \"local/a%d\"\n%s\n}\n", t[8]/3, mode(t[9]))
			text += fmt.Sprintf(" {{ file `local/a%d` }}", t[8]/3)
		}
		blocks += fmt.Sprintf("template {\ndata = %q\ndestination = \"secrets/b\"\n%s\n}\n", text, mode(t[10]))
		tasks.WriteString(shellTask(fmt.Sprint("t", i), "trap '' HUP; exec sleep 1000", blocks))
	}
	return oneGroup("signer \"s0\" {}\nsigner \"s1\" {}", fmt.Sprintf("count = %d\nupdate { min_healthy_time = \"0s\" }\n%s", 1+c[0][0]/3, tasks.String()))
}

func TestPlanNamesExactlyWhatRunThenDoes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, s := rand.New(rand.NewPCG(seed, 0)), newSite(t)
			var choices planChoices
			edit := func(n int) {
				for range n {
					choices[random.IntN(2)][random.IntN(11)] = random.IntN(4)
				}
				s.write("job.hcl", choices.job())
			}
			start := func() *run {
				r := s.start("run", "--keep-tasks", "--log-json", "job.hcl")
				s.awaitEngine()
				return r
			}
			s.write("a.tpl", "first")
			s.do("var", "put", "v", "k=first")
			edit(40)

			for round := range 6 {
				var r *run
				var planned []string
				if reload := round%2 == 1; reload {
					r = start()
					edit(5)
					planned = plannedActions(s.plan("job.hcl"))
					s.do("reload")
				} else {
					edit(3)
					switch random.IntN(3) {
					case 0:
						s.write("a.tpl", fmt.Sprint("round ", round))
					case 1:
						s.do("var", "put", "v", fmt.Sprint("k=", round))
					default:
						must.NoError(t, os.RemoveAll(s.taskPath("j/g.0/t0", "secrets/b")))
					}
					planned = plannedActions(s.plan("job.hcl"))
					r = start()
				}
				t.Logf("round %d: %q", round, planned)
				s.eventually("nothing is left to do", func() bool { return len(s.plan("job.hcl").Changes) == 0 && len(takenActions(r)) >= len(planned) })
				must.Eq(t, 0, r.interrupt())
				must.Eq(t, planned, takenActions(r))
				must.SliceEmpty(t, s.plan("job.hcl").Changes)
			}
		})
	}
}

// planFootprint describes every file of a site but the logs, which tasks and drivers write.
func planFootprint(s *site) (files []string) {
	must.NoError(s.t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == "logs" {
			return filepath.SkipDir
		}
		info, err := entry.Info()
		if err == nil {
			files = append(files, fmt.Sprint(path, info.Size(), info.ModTime()))
		}
		return err
	}))
	return files
}

func TestPlanShowsADiffWithoutSecretsAndTouchesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(n int) string {
		return fmt.Sprintf(`variable "v" { default = "CANARY%[1]d" }
job "j" {
  task "t" {
    driver = "raw_exec"
    config {
      command = "/bin/sh"
      args    = ["-c", "exec sleep 100%[1]d", upper(var.v), "--password", "CANARY-typed%[1]d", "https://me:CANARY%[1]d@host"]
    }
    env { A = "CANARY-env%[1]d" }
    meta { note = "a ${var.v}" }
    certificate "c" {
      dns_names = ["n%[1]d", lower(var.v)]
      pkcs12 { password = "CANARY-p12%[1]d" }
    }
    template {
      destination = "secrets/a"
      data        = "CANARY-data%[1]d"
      change_mode = %[2]q
    }
    identity {
      change_mode = %[3]q
    }
  }
}`, n, []string{"restart", "signal"}[n], []string{"", "noop"}[n])
	}
	s.write("job.hcl", job(0))
	s.write("next.hcl", job(1))
	s.write("key", "MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=")
	must.NoError(t, os.Chmod(s.path("key"), 0o600))
	r := s.start("run", "--keep-tasks", "--key-file", "key", "job.hcl")
	pid := s.awaitState("j/t.0/t", api.Running).PID

	const want = `renew       j/t.0/t/certificate.c: its block changed
              ~ dns_names[0] = "n0" -> "n1"
              ~ dns_names[1] = (hidden) -> (hidden)
              ~ pkcs12.password = (hidden) -> (hidden)
update      j/t.0/t/template.secrets/a: its text changed
              ~ change_mode = restart -> signal
              + change_signal = SIGHUP
              ~ data = (hidden) -> (hidden)
restart     j/t.0/t: its definition changed; template.secrets/a rendered; its text changed
              ~ config.args[1] = "exec sleep 1000" -> "exec sleep 1001"
              ~ config.args[2] = (hidden) -> (hidden)
              ~ config.args[4] = (hidden) -> (hidden)
              ~ config.args[5] = (hidden) -> (hidden)
              ~ env.A = (hidden) -> (hidden)
              ~ meta.note = (hidden) -> (hidden)

Plan: 1 to renew, 1 to update, 1 to restart.
`
	must.Eq(t, want, s.do("plan", "next.hcl")) // the engine lends its store, so no key is needed
	must.StrNotContainsFold(t, s.do("plan", "--json", "--until", "2d", "next.hcl"), "canary")
	must.Eq(t, 0, r.interrupt())

	before := planFootprint(s)
	must.Eq(t, want, s.do("plan", "--key-file", "key", "next.hcl"))
	must.Eq(t, before, planFootprint(s))
	must.True(t, alive(pid))

	output, code := s.try("plan", "next.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "--key-file")
}

func TestPlanWithNoDriverGoesByWhetherTheProcessLives(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("t", "exec sleep 1000", "")))
	s.write("other.hcl", strings.Replace(s.read("job.hcl"), `"j"`, `"k"`, 1))
	r := s.start("run", "job.hcl")
	task, driver := s.awaitState("j/g.0/t", api.Running).PID, s.driverPID("raw_exec")
	r.kill()
	end := func(pid int) {
		must.Positive(t, pid)
		must.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		s.eventually("the process ends", func() bool { return !alive(pid) })
	}
	end(driver)
	must.SliceEmpty(t, s.plan("job.hcl").Changes)
	must.Eq(t, 0, s.driverPID("raw_exec"))

	output, code := s.try("plan", "other.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "--prune")
	must.Eq(t, []string{"j/g.0/t stop", "k/g.0/t start"}, plannedActions(s.plan("--prune", "other.hcl")))

	end(task)
	must.Eq(t, []string{"j/g.0/t start"}, plannedActions(s.plan("job.hcl")))
}

func TestPlanIsUnsureOfWhatRestsOnAValueItDidNotRead(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(text string) string {
		return oneGroup("", shellTask("t", "exec sleep 1000", fmt.Sprintf("template {\ndata = %q\ndestination = \"a\"\nchange_mode = \"restart\"\n}", text)))
	}
	s.write("job.hcl", job("a"))
	s.write("next.hcl", job("{{ key `a` }}"))
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/t", api.Running)

	p := s.plan("next.hcl")
	must.Eq(t, []string{"j/g.0/t restart", "j/g.0/t/template.a update"}, plannedActions(p))
	must.True(t, p.Changes[0].Unsure && p.Changes[1].Unsure)
	must.Eq(t, []string{"consul.key.a"}, p.Unknown)
}

func TestPlanLooksAheadAtALargeGroupThroughOneInstance(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	task := shellTask("t", "exec sleep 1000", "shutdown_delay = \"5s\"\ncertificate \"c\" {\nsigner = \"s\"\nttl = \"3d\"\nchange_mode = \"restart\"\n}")
	ahead := func(count int) (restarts []api.Tally, steps []string) {
		s.write("job.hcl", oneGroup(`signer "s" { ttl = "60d" }`, fmt.Sprintf("count = %d\n%s", count, task)))
		p := s.plan("--until", "70d", "job.hcl")
		must.Len(t, 1+2*count, p.Changes)
		must.Eq(t, p.Timeline.Until, p.Timeline.Through)
		for _, tally := range p.Timeline.Tallies {
			if tally.Kind == "task" {
				must.Eq(t, "restart", tally.Action)
				must.Between(t, 34, tally.Count, 42) // every two days less jitter, and for each new bundle
				restarts = append(restarts, tally)
			}
		}
		for _, m := range p.Timeline.Milestones {
			steps = append(steps, m.Message)
		}
		return restarts, steps
	}

	each, want := ahead(2)
	must.Len(t, 2, each)
	must.Zero(t, each[0].Instances)
	must.Len(t, 3, want) // the next key is made, is switched to, and the old one dropped

	one, steps := ahead(200)
	must.Len(t, 1, one)
	must.Eq(t, "j/g.0/t", one[0].Address)
	must.Eq(t, 200, one[0].Instances)
	must.Eq(t, want, steps)
}

func TestPlanLooksAheadThroughOneInstanceOfAGroupThatOthersList(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	web := shellTask("t", "exec sleep 1000", "certificate \"c\" { change_mode = \"restart\" }\nservice {\nname = \"web\"\nport = 80\n}")
	front := shellTask("t", "exec sleep 1000", "template {\ndestination = \"a\"\nchange_mode = \"restart\"\ndata = \"{{ len (nomadService `web`) }}\"\n}")
	s.write("job.hcl", oneGroup("group \"front\" {\n"+front+"}", "count = 50\n"+web))
	line := s.plan("--until", "10d", "job.hcl").Timeline
	must.Eq(t, line.Until, line.Through)
	var tallied []string
	for _, tally := range line.Tallies {
		tallied = append(tallied, fmt.Sprint(tally.Address, " ", tally.Action, " ", tally.Instances))
	}
	// The shorter list that the timeline works with restarts nobody.
	must.Eq(t, []string{"j/g.0/t/certificate.c renew 50", "j/g.0/t restart 50"}, tallied)
}
