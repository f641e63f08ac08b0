package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestKilledEngineComesBackAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input", `change_mode = "signal"`)+`
identity {
  file        = true
  change_mode = "restart"
}
certificate "c" {
  change_mode = "signal"
  pkcs12 {
    password = "changeit"
  }
}
template {
  destination = "local/random"
  data        = "{{ sprig_uuidv4 }} ${uuidv4()}"
  change_mode = "restart"
}`)))
	files := func() (all []string) {
		for _, name := range []string{"local/value", "local/random", "secrets/nomad_token", "secrets/c/combined.pem", "secrets/c/keystore.p12"} {
			info, err := os.Stat(s.taskPath(theTask, name))
			must.NoError(t, err)
			all = append(all, info.ModTime().String()+s.read(s.taskPath(theTask, name)))
		}
		return all
	}
	r := s.start("run", "job.hcl")
	s.quiesce(theTask)
	pid, before := s.status()[theTask].PID, files()

	for range 10 {
		r.kill()
		r = s.start("run", "job.hcl")
		s.quiesce(theTask)
		task := s.status()[theTask]
		must.Eq(t, pid, task.PID)
		must.True(t, task.Restored)
		must.Eq(t, before, files())
	}
	must.SliceEmpty(t, s.journal(theTask, "HUP"))

	r.kill()
	s.write("input", "while down")
	s.start("run", "job.hcl")
	s.awaitNote(theTask, "HUP", "while down")
	s.quiesce(theTask)
	must.SliceLen(t, 1, s.journal(theTask, "HUP"))
	must.SliceLen(t, 1, s.journal(theTask, "start"))
}

func TestChangeInsideItsSplayAtTheKillIsDelivered(t *testing.T) {
	t.Parallel()
	for _, later := range []string{"two", "one"} { // the second goes back to what the task started with
		t.Run(later, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			job := func(splay string) string {
				return oneGroup("", witness("t", s.valueFrom("input", "change_mode = \"signal\"\nsplay = \""+splay+"\"")))
			}
			s.write("input", "one")
			s.write("job.hcl", job("3000d"))
			r := s.start("run", "job.hcl")
			s.quiesce(theTask)
			s.write("input", "two")
			s.await(theTask, "is owed a signal", func(r api.Resource) bool { return len(r.Owed) == 1 })
			must.Eq(t, "two", s.read(s.taskPath(theTask, "local/value")))
			r.kill()
			must.SliceEmpty(t, s.journal(theTask, "HUP"))

			s.write("input", later)
			s.write("job.hcl", job("10ms"))
			s.start("run", "job.hcl")
			s.awaitNote(theTask, "HUP", later)
			s.quiesce(theTask)
			must.SliceLen(t, 1, s.journal(theTask, "HUP"))
		})
	}
}

func TestScriptThatIsDueAtRestoreRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input",
		"change_mode {\nmode = \"script\"\ncommand = \"sh\"\nargs = [\"-c\", \"echo script 0 $(cat local/value) >> local/journal\"]\n}"))))
	r := s.start("run", "job.hcl")
	s.quiesce(theTask)
	r.kill()
	s.killProcess(s.driverPID("raw_exec"))
	s.write("input", "two")
	r = s.start("run", "job.hcl")
	must.Eq(t, 1, s.awaitNote(theTask, "script", "two"))
	must.StrNotContains(t, r.output(), "change script")
}

func TestExitWhileTheEngineIsDownKeepsItsStatus(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	until := "echo x >> local/runs; until [ -e ../alloc/go ]; do sleep 0.05; done; "
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", until+"exit 7", "")+shellTask("fine", until+"exit 0", "")+witness("stays", "")))
	r := s.start("run", "job.hcl")
	bad, fine := s.awaitState(theTask, api.Running).PID, s.awaitState("j/g.0/fine", api.Running).PID
	r.kill()
	must.NoError(t, os.WriteFile(s.taskPath("j/g.0/alloc", "go"), nil, 0o644))
	s.eventually("they exit", func() bool { return !alive(bad) && !alive(fine) })

	// The run has not ended, so neither runs again however often the engine does.
	for range 2 {
		r = s.start("run", "job.hcl")
		must.Eq(t, 7, *s.awaitState(theTask, api.Failed).ExitCode)
		must.Eq(t, 0, *s.awaitState("j/g.0/fine", api.Exited).ExitCode)
		r.kill()
	}
	must.Eq(t, "x\n", s.read(s.taskPath("j/g.0/fine", "local/runs")))
}

func TestKilledDriverLosesNoTaskAndNoLogLine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("input", "0")
	counter := strings.Replace(witnessScript, "while :; do sleep 5 & wait $!; done", `i=0; while :; do echo $i; i=$((i+1)); sleep 0.01 & wait $!; done`, 1)
	s.write("job.hcl", oneGroup("", shellTask("t", counter, s.valueFrom("input", `change_mode = "signal"`))))
	r := s.start("run", "job.hcl")
	s.quiesce(theTask)
	pid := s.status()[theTask].PID

	for round, engineDown := range []bool{false, true, false, true} {
		driver := s.driverPID("raw_exec")
		if engineDown {
			r.kill()
		}
		s.killProcess(driver)
		value := strconv.Itoa(round + 1)
		s.write("input", value)
		if engineDown {
			r = s.start("run", "job.hcl")
		}
		s.awaitNote(theTask, "HUP", value)
		must.Eq(t, pid, s.status()[theTask].PID)
	}
	s.do("stop")
	must.SliceLen(t, 1, s.journal(theTask, "start"))
	lines := strings.Fields(s.read(".reconcile/logs/" + theTask + "/stdout.0"))
	must.Greater(t, 3, len(lines))
	for i, line := range lines {
		must.Eq(t, strconv.Itoa(i), line)
	}
}

func TestChattyDriverAndTaskOutliveAKilledEngineAndTheirOutputIsKept(t *testing.T) {
	t.Parallel()
	const lines = 20_000 // more than a pipe holds
	s := newSite(t)
	s.write("snippet/chatter.go", fmt.Sprintf(`package main

import ("fmt"; "os"; "time")

func init() {
	go func() {
		for os.Remove(%q) != nil {
			time.Sleep(20 * time.Millisecond)
		}
		for range %d {
			fmt.Println("chatter out")
			fmt.Fprintln(os.Stderr, "chatter err")
		}
	}()
}
`, s.path("speak"), lines))
	plugin := s.buildExampleDriver()
	script := strings.Replace(witnessScript, "note HUP", fmt.Sprintf("seq %[1]d; seq %[1]d >&2; note HUP", lines), 1)
	s.write("job.hcl", oneGroup("", fmt.Sprintf("task \"t\" {\ndriver = \"snippet\"\nconfig {\ncode = %q\n}\n}", script)))
	r := s.start("run", "--plugin-dir", "plugins", "job.hcl")
	s.quiesce(theTask)
	pid, drivers := s.status()[theTask].PID, s.processesOf(plugin)
	must.Positive(t, pid)
	must.SliceLen(t, 1, drivers)

	r.kill()
	s.write("speak", "")
	must.NoError(t, syscall.Kill(pid, syscall.SIGHUP))
	s.awaitNote(theTask, "HUP", "")
	s.eventually("all that both said is on disk", func() bool {
		said, logs := s.read(".reconcile/drivers/snippet/logs/output.0"), ".reconcile/logs/"+theTask
		return strings.Count(said, "chatter out\n") == lines && strings.Count(said, "chatter err\n") == lines &&
			strings.Count(s.read(logs+"/stdout.0"), "\n") == lines && strings.Count(s.read(logs+"/stderr.0"), "\n") == lines
	})

	s.start("run", "--plugin-dir", "plugins", "job.hcl")
	s.quiesce(theTask)
	must.Eq(t, pid, s.status()[theTask].PID)
	must.Eq(t, drivers, s.processesOf(plugin))
}

func TestBystanderWithAStoredPIDIsNotSignalled(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("choosing a pid needs root, for a pid namespace")
	}
	s := newSite(t)
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input", `change_mode = "signal"`))))
	// In a pid namespace of its own, the task dies with its engine and driver, and a
	// bystander is given the task's pid.
	s.write("scene.sh", fmt.Sprintf(`
journal=%s
"$1" run job.hcl &
until [ -s $journal ]; do sleep 0.05; done
read _ pid _ < $journal
kill -9 -1; wait
while [ -e /proc/$pid ]; do sleep 0.05; done
until [ "$!" = $pid ]; do
  echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid
  sh -c 'for s in HUP TERM USR1; do trap "echo $s >> disturbed" $s; done; while :; do sleep 1 & wait $!; done' &
done
echo two > input
"$1" run job.hcl &
until [ $(grep -c start $journal) = 2 ]; do sleep 0.05; done
"$1" stop
[ -e /proc/$pid ] && ! grep -q ') Z' /proc/$pid/stat && echo the bystander lives
`, s.taskPath(theTask, "local/journal")))
	cmd := s.command()
	cmd.Path, cmd.Args = "/usr/bin/unshare", []string{"unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "scene.sh", binary}
	r := s.startCommand(cmd)
	if r.wait() != 0 && strings.Contains(r.output(), "unshare:") {
		t.Skip("no pid namespace can be made here: " + r.output())
	}
	must.StrContains(t, r.output(), "the bystander lives")
	must.FileNotExists(t, filepath.Join(s.dir, "disturbed"))
}
