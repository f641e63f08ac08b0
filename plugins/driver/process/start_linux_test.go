package process_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

func TestTaskStartsClean(t *testing.T) {
	t.Setenv("ENGINE_ONLY", "1")
	r := newRig(t)

	task := r.task("env")
	task.Env = append(task.Env, "odd-name=caf\xe9", "TWICE=1", "TWICE=2")
	must.Eq(t, "PATH=/usr/bin:/bin\nodd-name=caf\xe9\nTWICE=2\n", r.run(task))

	must.Eq(t, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n",
		r.run(r.task("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")))
	must.Eq(t, "0\n1\n2\n3\n", r.run(r.task("ls", "/proc/self/fd")), must.Sprint("3 is the listing itself"))

	stat := strings.Fields(r.run(r.task("cat", "/proc/self/stat")))
	must.Eq(t, stat[0], stat[5], must.Sprint("the task leads its session"))
}

func TestStartsLeaveNoDescriptorBehind(t *testing.T) {
	r := newRig(t)
	r.run(r.task("true"))
	pid, err := r.PID(t.Context())
	must.NoError(t, err)
	open := func() (targets []string) {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, link := range links {
			target, _ := os.Readlink(link)
			targets = append(targets, target)
		}
		return targets
	}
	before := len(open())
	must.Positive(t, before)

	// With these running, the files of a new task have numbers above all in the pool.
	var tasks []driver.Task
	for range 20 {
		tasks = append(tasks, r.task("sleep", "600"))
		r.start(tasks[len(tasks)-1])
	}
	must.Eq(t, "0\n1\n2\n3\n", r.run(r.task("ls", "/proc/self/fd")))
	for _, task := range tasks {
		must.NoError(t, r.Stop(t.Context(), task.ID, "SIGKILL", time.Minute))
	}
	eventually(t, func() bool { return len(open()) <= before })
	must.StrNotContains(t, strings.Join(open(), " "), ".stdout")
}

func TestProcessIsRecordedBeforeItRuns(t *testing.T) {
	r := newRig(t)
	task := r.shell(`{ read -r header; read -r pid rest; } <"$RECORD"; test "$pid" = $$`)
	task.Env = append(task.Env, "RECORD="+r.record(task))
	r.run(task)
}

func TestCommandIsLookedForInOrder(t *testing.T) {
	r := newRig(t)
	for _, places := range [][]string{{"local", ".", "bin"}, {".", "bin"}, {"bin"}} {
		task := r.task("tool")
		task.Env = []string{"PATH=" + filepath.Join(task.Dir, "bin")}
		for _, place := range places {
			must.NoError(t, os.MkdirAll(filepath.Join(task.Dir, place), 0o755))
			must.NoError(t, os.WriteFile(filepath.Join(task.Dir, place, "tool"), []byte("#!/bin/sh\necho "+place), 0o755))
		}
		must.Eq(t, places[0]+"\n", r.run(task))
	}

	task := r.task("pwd")
	task.Config = []byte(`{"command": "pwd", "work_dir": "local"}`)
	must.StrHasSuffix(t, task.ID+"/local\n", r.run(task))
}

func TestTaskThatCannotStartIsFatalAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	for _, tc := range []struct{ config, user, env, want string }{
		{config: `{"command": "no-such-tool"}`, want: `"no-such-tool" was not found`},
		{config: `{"command": "/no/such/tool"}`, want: `"/no/such/tool" was not found`},
		{config: `{"command": "echo hello"}`, want: "belong in args"},
		{config: `{"command": ""}`, want: "empty"},
		{config: `{"command": "plain"}`, want: "not an executable file"},
		{config: `{"command": "junk"}`, want: "#! line"},
		{config: `{"command": "orphan"}`, want: "interpreter is missing"},
		{config: `{"command": "true", "work_dir": "absent"}`, want: "working directory"},
		{config: `{"command": "true", "args": ["a\u0000"]}`, want: "NUL"},
		{config: `{"command": "true", "newer": 1}`, want: `unknown field "newer"`},
		{config: `{"command": "true"}`, user: "no-such-user", want: "does not exist"},
		{config: `{"command": "true"}`, env: "KEY=canary\x00", want: `"KEY" holds a NUL`},
		{config: `{"command": "true"}`, env: "KEY=" + strings.Repeat("canary", 30_000), want: "128 KiB"},
	} {
		task := r.task("true")
		task.Config, task.User = []byte(tc.config), tc.user
		task.Env = append(task.Env, tc.env)
		must.NoError(t, os.WriteFile(filepath.Join(task.Dir, "plain"), nil, 0o644))
		must.NoError(t, os.WriteFile(filepath.Join(task.Dir, "junk"), []byte("echo"), 0o755))
		must.NoError(t, os.WriteFile(filepath.Join(task.Dir, "orphan"), []byte("#!/no/such/shell\n"), 0o755))

		_, err := r.Start(t.Context(), task)
		must.ErrorIs(t, err, driver.ErrFatal)
		must.ErrorContains(t, err, tc.want)
		must.StrNotContains(t, err.Error(), "canary")
		left, err := os.ReadDir(filepath.Dir(r.record(task)))
		must.NoError(t, err)
		must.SliceEmpty(t, left)
	}
}

func TestStartsOfOneIDMakeOneProcess(t *testing.T) {
	r := newRig(t)
	task := r.shell(`echo started; exec sleep 600`)
	pids := make([]int, 8)
	var calls sync.WaitGroup
	for i := range pids {
		calls.Go(func() { pids[i] = r.start(task).PID })
	}
	calls.Wait()
	r.killDriver()
	for _, pid := range pids {
		must.Eq(t, r.start(task).PID, pid)
	}
	awaitOutput(t, task, "started")
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGKILL", 0))
	must.Eq(t, "SIGKILL", r.start(task).Exit.Signal)
	must.Eq(t, "started\n", logOf(task, "stdout"))
}

func TestDriverKilledAmidStartsRunsEachTaskOnce(t *testing.T) {
	r := newRig(t)
	for round := range 4 {
		var tasks []driver.Task
		for range 30 {
			tasks = append(tasks, r.shell(`echo $$ >>pids; exec sleep 600`))
		}
		started := make(chan struct{}, len(tasks))
		var calls sync.WaitGroup
		for client, i := r.Client, 0; i < len(tasks); i++ {
			task := tasks[i]
			calls.Go(func() {
				_, _ = client.Start(context.Background(), task)
				started <- struct{}{}
			})
		}
		for range 1 + 3*round {
			<-started
		}
		r.killDriver()
		calls.Wait()

		for _, task := range tasks {
			status := r.start(task)
			must.Nil(t, status.Exit)
			pids := filepath.Join(task.Dir, "pids")
			eventually(t, func() bool {
				data, _ := os.ReadFile(pids)
				return string(data) == fmt.Sprintln(status.PID)
			})
			must.NoError(t, r.Forget(t.Context(), task.ID))
		}
	}
}

func TestTaskRunsAsItsUser(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	task := r.shell(`id -u; id -G; echo out >/dev/stdout; echo err >/dev/stderr; exec sleep 600`)
	task.User = "12345:54321"
	r.start(task)

	result, err := r.Script(t.Context(), task.ID, []string{"sh", "-c", "id -u >/dev/stderr"}, time.Hour)
	must.NoError(t, err)
	must.Eq(t, "12345\n", string(result.Output))
	eventually(t, func() bool {
		return logOf(task, "stdout") == "12345\n54321\nout\n" && logOf(task, "stderr") == "err\n"
	})
}

func TestScriptRunsInTheTasksContextAfterAdoption(t *testing.T) {
	for _, withHandle := range []bool{true, false} {
		r := newRig(t)
		task := r.shell(`exec env -i /bin/sh -c 'echo ready; exec /bin/sleep 600'`)
		task.Env = append(task.Env, "SECRET=canary")
		handle := r.start(task).Handle
		awaitOutput(t, task, "ready")
		record, err := os.ReadFile(r.record(task))
		must.NoError(t, err)
		must.StrNotContains(t, string(record)+string(handle), "canary")

		r.killDriver()
		if withHandle {
			_, err = r.Recover(t.Context(), task.ID, handle)
			must.NoError(t, err)
		}
		result, err := r.Script(t.Context(), task.ID, []string{"sh", "-c", `echo $SECRET; basename "$PWD" >&2; exit 3`}, time.Hour)
		must.NoError(t, err)
		must.Eq(t, driver.ScriptResult{Code: 3, Output: []byte("canary\n" + task.ID + "\n")}, result)
	}
}

func TestScriptIsBoundedAndEndsWithItsCallOrItsTask(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	main := hold(t, r.start(task).PID)

	result, err := r.Script(t.Context(), task.ID, []string{"sh", "-c", `sleep 600 & echo $! >kept; seq 100000`}, time.Hour)
	must.NoError(t, err)
	must.Len(t, 4096, result.Output)
	kept := heldFrom(t, task, "kept")

	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := r.Script(ctx, task.ID, []string{"sh", "-c", `(setsid sh -c 'echo $$ >stray; exec sleep 600' &); sleep 600`}, time.Hour)
		failed <- err
	}()
	stray := heldFrom(t, task, "stray")
	cancel()
	must.ErrorIs(t, <-failed, context.Canceled)
	eventually(t, stray.Exited)
	must.False(t, main.Exited() || kept.Exited())

	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", 0))
	must.True(t, kept.Exited())
	_, err = r.Script(t.Context(), task.ID, []string{"true"}, time.Hour)
	must.ErrorIs(t, err, driver.ErrGone)
}
