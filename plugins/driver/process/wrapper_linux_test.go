package process_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

// program notes each signal, takes a while to clean up after the first, and then says so.
const program = `
for sig in TERM INT QUIT USR1; do trap "echo $sig >>got; stop=1" $sig; done
echo $$ >program
until test -n "$stop"; do sleep 0.01; done
sleep 0.1; sleep 0.1; echo bye; echo clean >>got`

func (r *rig) wrapped(shell, wrapper string) driver.Task {
	if _, err := exec.LookPath(shell); err != nil {
		r.t.Skip(err)
	}
	flag := "-c"
	if shell == "perl" {
		flag = "-e"
	}
	task := r.task(shell, flag, wrapper)
	must.NoError(r.t, os.WriteFile(filepath.Join(task.Dir, "run"), []byte(program), 0o644))
	return task
}

func got(task driver.Task) string {
	text, _ := os.ReadFile(filepath.Join(task.Dir, "got"))
	return string(text)
}

func TestProgramUnderAWrapperGetsOneSignalAndItsTime(t *testing.T) {
	for name, tc := range map[string]struct {
		shell, wrapper, signal, want string
		adopted                      bool
	}{
		"that dies":                        {"sh", `sh run; echo over`, "SIGTERM", "TERM", false},
		"that another driver started":      {"sh", `sh run; echo over`, "SIGTERM", "TERM", true},
		"in a wrapper":                     {"sh", `sh -c 'sh run; echo inner'; echo outer`, "SIGTERM", "TERM", false},
		"that is no shell":                 {"perl", `system "sh", "run"`, "SIGTERM", "TERM", false},
		"whose runtime catches the signal": {"perl", `$SIG{TERM} = sub { $SIG{TERM} = "DEFAULT"; kill TERM => $$ }; fork or exec "sh", "run"; sleep`, "SIGTERM", "TERM", false},
		"that pipes its output":            {"sh", `sh run | cat; echo over`, "SIGTERM", "TERM", false},
		"that waits for it":                {"sh", `sh run & wait`, "SIGTERM", "TERM", false},
		"whose trap has to wait":           {"sh", `trap 'exit 0' TERM; sh run; echo over`, "SIGTERM", "TERM", false},
		"that tidies up when it exits":     {"bash", `trap 'rm -f x' EXIT; sh run; echo over`, "SIGTERM", "TERM", false},
		"that sits out an interrupt":       {"bash", `sh run; echo over`, "SIGINT", "INT", false},
		"that ignores the signal":          {"bash", `sh run; echo over`, "SIGQUIT", "QUIT", false},
		"whose job ignores the signal":     {"sh", `sh run & wait`, "SIGQUIT", "TERM", false},
		"that forwards and waits":          {"sh", `trap 'kill -USR1 $!; wait' TERM; sh run & wait`, "SIGTERM", "USR1", false},
		"that forwards and leaves":         {"sh", `trap 'kill $!' TERM; sh run & wait`, "SIGTERM", "TERM", false},
		"that leaves a child with no ear":  {"sh", `trap 'kill $!' TERM; sleep 600 & sh run & wait`, "SIGTERM", "TERM", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			task := r.wrapped(tc.shell, tc.wrapper)
			r.start(task)
			child := heldFrom(t, task, "program")
			if tc.adopted {
				r.killDriver()
			}
			began := time.Now()
			must.NoError(t, r.Stop(t.Context(), task.ID, tc.signal, time.Minute))
			must.Less(t, 10*time.Second, time.Since(began), must.Sprint("the signal waited until patience ran out"))
			must.True(t, child.Exited())
			must.Eq(t, tc.want+"\nclean\n", got(task))
			must.StrContains(t, logOf(task, "stdout"), "bye\n")
			must.False(t, r.exit(task).Forced)
		})
	}
}

func TestWorkersAreLeftToTheirMaster(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.wrapped("sh", `sh master; echo over`)
	master := `trap 'sleep 0.2; kill -USR1 $worker; wait; exit' TERM; sh run & worker=$!; wait`
	must.NoError(t, os.WriteFile(filepath.Join(task.Dir, "master"), []byte(master), 0o644))
	r.start(task)
	heldFrom(t, task, "program")
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", time.Minute))
	must.Eq(t, "USR1\nclean\n", got(task))
}

func TestProgramThatATrapForgotIsSignalledInTheEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.wrapped("sh", `trap 'exit 0' TERM; sh run & wait`)
	r.start(task)
	heldFrom(t, task, "program")
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", 5*time.Second))
	must.Eq(t, "TERM\nclean\n", got(task))
}

func TestWhatOutlivesTheMainProcessRunsUntilItIsKilled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.shell(`sh -c 'trap "echo deaf" TERM; echo $$ >child; while :; do sleep 0.01; done'; echo over`)
	r.start(task)
	child := heldFrom(t, task, "child")
	stopped := make(chan error)
	go func() { stopped <- r.Stop(context.Background(), task.ID, "SIGTERM", time.Hour) }()
	awaitOutput(t, task, "deaf")
	status, err := r.Recover(t.Context(), task.ID, nil)
	must.NoError(t, err)
	must.Nil(t, status.Exit)

	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", time.Millisecond))
	must.NoError(t, <-stopped)
	must.True(t, child.Exited())
	r.killDriver()
	exit := r.exit(task)
	must.True(t, exit.Forced && exit.Signal == "SIGTERM")
}

func TestTimeInWhichTheDriverIsFrozenIsNotTheTasks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// It cannot end without the driver, which has to take its output.
	task := r.shell(`trap 'echo $$ >stopping; until test -e go; do sleep 0.01; done; head -c 4000000 /dev/zero; exit 7' TERM
		echo ready; while :; do sleep 0.01; done`)
	r.start(task)
	awaitOutput(t, task, "ready")
	pid, err := r.PID(t.Context())
	must.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- r.Stop(context.Background(), task.ID, "SIGTERM", 3*time.Second) }()
	heldFrom(t, task, "stopping")

	must.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	touch(t, task, "go")
	time.AfterFunc(3500*time.Millisecond, func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	must.NoError(t, <-stopped)
	must.Eq(t, 7, r.exit(task).Code)
}
