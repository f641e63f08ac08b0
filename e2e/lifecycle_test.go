package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// killEverything ends the engine, then the driver, then the tasks, as a power cut would
// leave none of them to see the others go.
func (s *site) killEverything(r *run, tasks ...string) {
	status, driver := s.status(), s.driverPID("raw_exec")
	r.kill()
	s.killProcess(driver)
	for _, task := range tasks {
		s.killProcess(status[task].PID)
		// A zombie still tells its status.
		s.eventually("init has reaped "+task, func() bool {
			_, err := os.Stat(fmt.Sprintf("/proc/%d", status[task].PID))
			return err != nil
		})
	}
}

func TestPrestartTaskRunsAgainOnlyWhenItsInstanceWasLost(t *testing.T) {
	t.Parallel()
	const main = "j/g.0/main"
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("main", "")+shellTask("init", "echo ran >> local/runs", `lifecycle { hook = "prestart" }`)))
	runs := func() int { return strings.Count(s.read(s.taskPath("j/g.0/init", "local/runs")), "ran") }
	restarted := func(starts int) {
		s.eventually("main has started again", func() bool { return len(s.journal(main, "start")) == starts })
		s.quiesce(main)
	}
	r := s.start("run", "job.hcl")
	restarted(1)

	pid := s.status()[main].PID
	r.kill()
	s.killProcess(pid)
	r = s.start("run", "job.hcl")
	restarted(2)
	must.Eq(t, 1, runs())

	s.killEverything(r, main)
	s.start("run", "job.hcl")
	restarted(3)
	must.Eq(t, 2, runs())
}

func TestBatchTaskWhoseStatusIsLostIsNotRunAgain(t *testing.T) {
	t.Parallel()
	const task = "j/g.0/w"
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, witness("w", "restart { attempts = 3 }")))
	r := s.start("run", "job.hcl")
	s.quiesce(task)
	s.killEverything(r, task)

	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "its exit status is lost")
	must.Len(t, 1, s.journal(task, "start"))
}

func TestKillAfterKillTimeoutIsAnEvent(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("deaf", "trap '' TERM; echo up; sleep 600", `kill_timeout = "300ms"`)+witness("polite", "")))
	r := s.start("run", "job.hcl")
	r.expect("| up", 1)
	s.quiesce("j/g.0/polite")
	must.Eq(t, 0, r.interrupt())
	must.Eq(t, 1, r.count("kill_timeout"))
	must.StrContains(t, r.output(), "killed g/deaf: it had not stopped within its kill_timeout of 300ms")
}

func TestCrashLoopFailsTheCheckWhileTheTaskIsUp(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// The third process stays up.
	s.write("job.hcl", oneGroup("", shellTask("t", `echo >> local/runs; [ "$(wc -l < local/runs)" -gt 2 ] && exec sleep 600`, `restart { delay = "10ms" }`)))
	s.start("run", "job.hcl")
	s.await(theTask, "is up, and in a crash loop", func(r api.Resource) bool {
		return r.State == api.Running && r.Restarts == 2 && r.Reason == "crash_loop" && r.Troubled()
	})
	s.await(theTask, "has outlived the loop", func(r api.Resource) bool { return r.State == api.Running && !r.Troubled() })
}

func TestChangeScriptHoldsUpNoStop(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	script := "change_mode = \"script\"\nchange_script {\ncommand = \"sh\"\nargs = [\"-c\", \"touch began; exec sleep 3600\"]\ntimeout = \"1h\"\n}"
	scripted := func(blocks string) string { return witness("w", s.valueFrom("value", script)+blocks) }
	ends := func(blocks string) string {
		return shellTask("ends", "exec sleep 3600", "restart { attempts = 0 }\n"+blocks)
	}
	groups := map[string]string{
		"stopped": scripted(""), "restarted": scripted(""), "removed": scripted(""),
		"led": scripted("") + ends("leader = true"), "serving": scripted(hook("prestart", true)) + ends(""),
	}
	write := func() {
		var job strings.Builder
		for name, tasks := range groups {
			fmt.Fprintf(&job, "group %q {\n%s}\n", name, tasks)
		}
		s.write("job.hcl", "job \"j\" {\n"+job.String()+"}\n")
	}
	s.write("value", "one")
	write()
	s.start("run", "job.hcl")
	pids := map[string]int{}
	for name := range groups {
		pids[name] = s.awaitState("j/"+name+".0/w", api.Running).PID
	}
	s.write("value", "two")
	for name := range groups {
		s.eventually(name+" runs its script", func() bool {
			_, err := os.Stat(s.taskPath("j/"+name+".0/w", "began"))
			return err == nil
		})
	}

	s.do("restart", "restarted")
	s.do("signal", "led/ends", "KILL")
	s.do("signal", "serving/ends", "KILL")
	delete(groups, "removed")
	write()
	s.do("reload")
	s.do("stop", "stopped")
	for name, pid := range pids {
		s.eventually(name+" has stopped", func() bool { return !alive(pid) })
	}
}
