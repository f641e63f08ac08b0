package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

const quickRoll = "update {\n min_healthy_time = \"100ms\"\n}\n"

func hook(name string, sidecar bool) string {
	return fmt.Sprintf("lifecycle {\n hook = %q\n sidecar = %t\n}\n", name, sidecar)
}

// noting returns a task that notes its start in the site's file "order", and if it stays, its stop.
// Between those two it passes the check of checkedByFile.
func (s *site) noting(name string, stays bool, blocks string) string {
	note := func(what string) string {
		return fmt.Sprintf("echo %s.$NOMAD_ALLOC_INDEX %s >> %s", name, what, s.path("order"))
	}
	if !stays {
		return shellTask(name, note("ran"), blocks)
	}
	return shellTask(name, fmt.Sprintf("trap 'rm -f local/ok; %s; exit 0' TERM; %s; touch local/ok; while :; do sleep 5 & wait $!; done", note("down"), note("up")), blocks)
}

// awaitNotes waits for n lines in the file "order", and takes them out of it.
func (s *site) awaitNotes(n int) string {
	s.t.Helper()
	s.eventually(fmt.Sprintf("there are %d notes", n), func() bool { return strings.Count(s.read("order"), "\n") >= n })
	notes := s.read("order")
	must.NoError(s.t, os.Remove(s.path("order")))
	return strings.ReplaceAll(strings.TrimSpace(notes), "\n", ", ")
}

// exits runs a command that must end with a status, and returns what it printed.
func (s *site) exits(status int, args ...string) string {
	s.t.Helper()
	output, code := s.try(args...)
	must.Eq(s.t, status, code, must.Sprintf("reconcile %s:\n%s", strings.Join(args, " "), output))
	return output
}

func TestStopOfAnInstanceKeepsItsOrderAndLastsUntilStart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", "count = 2\n"+quickRoll+s.noting("init", false, hook("prestart", false))+s.noting("side", true, hook("prestart", true))+
		s.noting("main", true, "service {\n name = \"m\"\n}\n"+s.valueFrom("value", `change_mode = "noop"`))+s.noting("clean", false, hook("poststop", false))))
	r := s.start("run", "job.hcl")
	s.awaitNotes(6)

	s.exits(2, "stop", "")
	s.exits(1, "stop", "nobody")
	must.StrContains(t, s.do("stop", "g.1"), "stopped j/g.1/main\n")
	must.Eq(t, "main.1 down\nside.1 down\nclean.1 ran\n", s.read("order"))
	s.awaitNotes(3)
	must.StrContains(t, s.exits(1, "restart", "g.1/main"), "stopped by hand")

	r.kill()
	s.start("run", "job.hcl").expect("restored", 2)
	s.do("reload")
	must.Eq(t, "No changes.\n", s.do("plan"))
	must.NoError(t, os.Remove(s.path("value")))
	for _, address := range []string{"j/g.1/main", "j/g.1/main/service.m", "j/g.1/main/template.local/value"} {
		must.Eq(t, "stopped_by_hand", s.awaitState(address, api.Stopped).Reason)
	}
	s.do("status", "--check", "g.1")
	s.write("value", "one")
	s.awaitState("j/g.1/main/template.local/value", api.Ready)

	must.StrContains(t, s.do("start", "--wait", "j"), "healthy j/g.1/main\n")
	must.RegexMatch(t, regexp.MustCompile(`^((init.1 ran|side.1 up|main.1 up)(, )?){3}$`), s.awaitNotes(3))

	// With nothing left to run, the engine stays for the next start.
	s.do("stop", "j")
	s.awaitNotes(6)
	s.do("start", "g.0")
	s.awaitState("j/g.0/main", api.Running)
	must.Eq(t, api.Stopped, s.status()["j/g.1/main"].State)
}

func TestRestartOfAGroupRollsAndLeavesItsHooksAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", "count = 2\n"+quickRoll+s.noting("init", false, hook("prestart", false))+
		s.noting("main", true, checkedByFile("", "")+"identity {}")+s.noting("clean", false, hook("poststop", false))))
	r := s.start("run", "job.hcl")
	s.awaitNotes(4)

	output := s.do("restart", "--wait", "g")
	must.StrContains(t, output, "later: it waits for a turn to restart in j/g\n")
	must.Eq(t, 2, strings.Count(output, "healthy "))
	must.SliceContains(t, []string{"main.0 down, main.0 up, main.1 down, main.1 up", "main.1 down, main.1 up, main.0 down, main.0 up"}, s.awaitNotes(4))

	must.Eq(t, "signalled j/g.0/main\nsignalled j/g.1/main\n", s.do("signal", "j", "CONT"))
	for _, address := range []string{"identity.default", "main", "j"} {
		must.Eq(t, "rotating j/g.0/main/identity.default\nrotating j/g.1/main/identity.default\n", s.do("rotate", address))
	}
	r.expect("renewed", 6)

	must.StrContains(t, s.do("start", "g.0"), "nothing to do for j/g.0/init: it has finished\n")
	s.do("start", "--wait", "g.0/init")
	must.Eq(t, "init.0 ran", s.awaitNotes(1))
}

func TestPlanUsesTheEnginesFilesAndVariables(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(name string, count int, more string) string {
		return "variable \"a\" {}\nvariable \"b\" {}\n" + strings.Replace(oneGroup("", fmt.Sprintf("count = %d\n", count)+
			s.noting("aside", true, hook("prestart", true))+s.noting("clean", false, hook("poststop", false))+
			s.noting("main", true, "env {\n V = \"${var.a}${var.b}"+more+"\"\n}")), `"j"`, `"`+name+`"`, 1)
	}
	s.write("jobs/j.hcl", job("j", 2, ""))
	s.write("jobs/k.hcl", job("k", 1, ""))
	s.exits(2, "plan")
	s.env = []string{"NOMAD_VAR_b=2"}
	s.start("run", "--var", "a=1", "jobs")
	s.awaitNotes(6)
	for _, instance := range []string{"j/g.0", "j/g.1", "k/g.0"} {
		s.awaitState(instance+"/main", api.Running)
	}
	s.env = nil
	plan := func(args ...string) (steps []string) {
		cmd := s.command(append([]string{"plan", "--json", "--data-dir", "../.reconcile"}, args...)...)
		cmd.Dir = s.path("jobs")
		output, err := cmd.Output()
		must.NoError(t, err)
		var p api.Plan
		must.NoError(t, json.Unmarshal(output, &p))
		for _, c := range p.Changes {
			steps = append(steps, c.Action+" "+c.Address)
		}
		return steps
	}
	must.Eq(t, nil, plan())
	s.write("jobs/k.hcl", job("k", 1, "edited"))
	must.Eq(t, []string{"restart k/g.0/main"}, plan())
	must.SliceEmpty(t, plan("j.hcl"))
	must.Eq(t, []string{"restart j/g.0/main", "restart j/g.1/main"}, plan("--var", "a=3", "j.hcl"))

	s.write("draft.hcl", job("j", 1, ""))
	must.Eq(t, []string{"stop j/g.1/main", "stop j/g.1/aside", "start j/g.1/clean"}, plan("../draft.hcl"))
}

func TestStatusGivesFoldersPortsAndTheEngine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", "network {\n port \"http\" {}\n}\n"+witness("w", "")))
	r := s.start("run", "job.hcl")
	task := s.awaitState("j/g.0/w", api.Running)
	must.Eq(t, s.taskPath("j/g.0/w", ""), task.Dir)
	must.Positive(t, task.Ports["http"])
	table := s.do("status", "w")
	must.StrContains(t, table, fmt.Sprintf("http :%d\n", task.Ports["http"]))
	must.StrContains(t, table, "folder of j/g.0/w: "+task.Dir+"\n")
	must.StrContains(t, table, fmt.Sprintf("engine: version %s, pid %d\n", strings.Fields(s.do("--version"))[1], r.cmd.Process.Pid))
}

func TestCommandThatWasInterruptedAtAFrozenEngineIsNotCarriedOut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", "")))
	r := s.start("run", "job.hcl")
	s.quiesce("j/g.0/w")
	s.freeze(r.cmd.Process.Pid)
	for _, args := range []string{"restart w", "stop w", "stop", "reload", "var put p k=v"} {
		command := s.start(strings.Fields(args)...)
		s.eventually("it has connected", func() bool { return hasSocket(command.cmd.Process.Pid) })
		command.kill()
	}
	r.signal(syscall.SIGCONT)
	s.quiesce("j/g.0/w")
	s.exits(1, "var", "get", "p")
	must.Len(t, 0, s.journal("j/g.0/w", "TERM"))
	must.Zero(t, r.count("reloaded"))
}

func hasSocket(pid int) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if target, _ := os.Readlink(dir + e.Name()); strings.HasPrefix(target, "socket:") {
			return true
		}
	}
	return false
}

func TestStalledReaderOfARunHoldsUpNoCommand(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ flag, job, then string }{
		"text":     {"--log-level=debug", "", "exec sleep 600"},
		"JSON":     {"--log-json", "", "exec sleep 600"},
		"finished": {"--log-level=info", `type = "batch"`, "true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			// The setting that has no effect gives each reload something to report.
			s.write("job.hcl", oneGroup(c.job+"\npriority = 50", shellTask("t", "seq 200000; touch "+s.path("written")+"; "+c.then, "")))
			unread, full, err := os.Pipe()
			must.NoError(t, err)
			defer unread.Close()
			engine := s.command("run", c.flag, "job.hcl")
			engine.Stdout, engine.Stderr = full, full
			must.NoError(t, engine.Start())
			must.NoError(t, full.Close())
			s.eventually("the task has written", func() bool { _, err := os.Stat(s.path("written")); return err == nil })
			if c.job == "" {
				s.do("reload")
			} else {
				s.awaitState("j/g.0/t", api.Exited)
			}
			s.do("stop")
			s.eventually("the engine has ended", func() bool { return !alive(engine.Process.Pid) })
			must.NoError(t, engine.Wait())
		})
	}
}
