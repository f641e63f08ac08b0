package process_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/logtime"
)

// try runs a command as the task would run, and returns all its output.
func (r *rig) try(task driver.Task, argv ...string) (driver.RunResult, string) {
	r.t.Helper()
	var output strings.Builder
	result, err := r.Run(r.t.Context(), task, driver.Command{Argv: argv, Timeout: time.Minute, Stdout: &output, Stderr: &output})
	must.NoError(r.t, err)
	return result, output.String()
}

func TestRunHasTheTasksUserEvenOneWithNoAccount(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	task := r.task("not-installed-yet")
	task.User = "12345"
	result, output := r.try(task, "sh", "-c", `echo $(id -u) $(id -G) >/dev/stderr; kill -USR1 $$`)
	must.Eq(t, "12345 12345\n", output)
	must.Eq(t, driver.RunResult{Code: -1, Signal: "SIGUSR1"}, result)
	left, err := os.ReadDir(filepath.Dir(r.record(task)))
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestNothingOfARunOutlivesADriverThatIsKilled(t *testing.T) {
	r := newRig(t)
	task := r.task("true")
	failed := make(chan error)
	client := r.Client
	go func() {
		script := `(setsid sh -c 'echo $$ >stray; exec sleep 600' &); echo $$ >main; exec sleep 600`
		_, err := client.Run(t.Context(), task, driver.Command{Argv: []string{"sh", "-c", script}})
		failed <- err
	}()
	main, stray := heldFrom(t, task, "main"), heldFrom(t, task, "stray")
	r.killDriver()
	must.ErrorIs(t, <-failed, driver.ErrRetry)
	eventually(t, main.Exited)

	r.try(task, "true")
	must.True(t, stray.Exited())
}

func TestTaskCannotStandInForTheCommandOfAScriptOrARun(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	for _, name := range []string{"local/echo", "echo", "local/own"} {
		must.NoError(t, os.WriteFile(filepath.Join(task.Dir, name), []byte("#!/bin/sh\necho local"), 0o755))
	}
	r.start(task)
	for name, want := range map[string]string{"echo": "system\n", "own": "local\n", "local/echo": "local\n"} {
		result, err := r.Script(t.Context(), task.ID, []string{name, "system"}, time.Hour)
		must.NoError(t, err)
		must.Eq(t, want, string(result.Output))
		_, output := r.try(task, name, "system")
		must.Eq(t, want, output)
	}
}

func TestClosedFolderIsPassedOrNamed(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	must.NoError(t, os.Chmod(r.dir, 0o700))
	task := r.shell(`cat "$FILE"`)
	task.User, task.Env = "12345", append(task.Env, "FILE="+filepath.Join(task.Dir, "file"))
	must.NoError(t, os.WriteFile(filepath.Join(task.Dir, "file"), []byte("reached"), 0o644))

	tree, err := unix.OpenTree(unix.AT_FDCWD, r.dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		must.NoError(t, unix.Close(tree))
		must.Eq(t, "reached", r.run(task))

		// The bind mounts lead to the task's directories and nowhere else.
		tool := filepath.Join(r.dir, "tool")
		must.NoError(t, os.WriteFile(tool, []byte("#!/bin/sh"), 0o755))
		task = r.task(tool)
		task.User = "12345"
	}
	_, err = r.Start(t.Context(), task)
	must.ErrorIs(t, err, driver.ErrFatal)
	must.ErrorContains(t, err, " "+r.dir+" ")
	must.ErrorContains(t, err, `user "12345"`)
}

func TestOutputThatWaitedForADriverKeepsItsTime(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.shell(`sleep 1.1; until test -e go; do sleep 0.01; done; echo late; echo $$ >wrote; exec sleep 600`)
	r.start(task)
	r.killDriver()
	touch(t, task, "go")
	heldFrom(t, task, "wrote")
	before := time.Now()
	_, err := r.Recover(t.Context(), task.ID, nil)
	must.NoError(t, err)
	awaitOutput(t, task, "late")
	data, err := os.ReadFile(filepath.Join(task.Logs.Dir, logtime.Name("stdout.0")))
	must.NoError(t, err)
	must.True(t, logtime.Decode([logtime.Size]byte(data)).Time.Before(before))
}

func TestExecEndsWithItsTaskAndLosesNoOutput(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	r.start(task)
	var output strings.Builder
	result, err := r.Exec(t.Context(), task.ID, driver.Session{
		Argv: []string{"sh", "-c", "sleep 600 & head -c 3000000 /dev/zero; kill -USR1 $$"}, Stdout: &output,
	})
	must.NoError(t, err)
	must.Eq(t, driver.RunResult{Code: -1, Signal: "SIGUSR1"}, result)
	must.Eq(t, 3000000, output.Len())

	_, err = r.Exec(t.Context(), task.ID, driver.Session{Argv: []string{"absent"}})
	must.ErrorIs(t, err, driver.ErrFatal)

	ended := make(chan error)
	go func() {
		_, err := r.Exec(t.Context(), task.ID, driver.Session{Argv: []string{"sh", "-c", "trap '' TERM; echo $$ >deaf; exec sleep 600"}})
		ended <- err
	}()
	deaf := heldFrom(t, task, "deaf")
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", time.Hour))
	must.ErrorIs(t, <-ended, driver.ErrGone)
	must.True(t, deaf.Exited())
}
