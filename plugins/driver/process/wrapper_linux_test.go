package process_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/awake"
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

// hasStatus reports whether the status in a folder of /proc has a line that begins so.
func hasStatus(dir, line string) bool {
	status, _ := os.ReadFile(filepath.Join(dir, "status"))
	return strings.Contains(string(status), "\n"+line)
}

// awaitWrappers waits until all of a task sleeps, but for a program and its children. That
// the program runs does not mean that its wrapper has got any further than starting it.
func awaitWrappers(t *testing.T, main, program int) {
	t.Helper()
	const asleep = "State:\tS"
	eventually(t, func() bool {
		if !hasStatus(fmt.Sprint("/proc/", main), asleep) { // first, so that the list has all its children
			return false
		}
		dirs, _ := filepath.Glob("/proc/[0-9]*")
		return !slices.ContainsFunc(dirs, func(dir string) bool {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			session, _ := unix.Getsid(pid)
			return session == main && pid != program && !hasStatus(dir, fmt.Sprintf("PPid:\t%d\n", program)) && !hasStatus(dir, asleep)
		})
	})
}

// freeze returns once each thread of a process has stopped, which the signal does not wait for.
func freeze(t *testing.T, pid int) {
	t.Helper()
	must.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	eventually(t, func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(dir string) bool { return !hasStatus(dir, "State:\tT") })
	})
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
			main := r.start(task).PID
			child := heldFrom(t, task, "program")
			awaitWrappers(t, main, child.PID)
			if tc.adopted {
				r.killDriver()
			}
			patience, cancel := awake.WithTimeout(t.Context(), 10*time.Second) // as the driver counts it
			defer cancel()
			must.NoError(t, r.Stop(t.Context(), task.ID, tc.signal, time.Minute))
			must.False(t, awake.Expired(patience), must.Sprint("the signal waited until patience ran out"))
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
	main := r.start(task).PID
	awaitWrappers(t, main, heldFrom(t, task, "program").PID)
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", time.Minute))
	must.Eq(t, "USR1\nclean\n", got(task))
}

func TestProgramThatATrapForgotIsSignalledInTheEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.wrapped("sh", `trap 'exit 0' TERM; sh run & wait`)
	main := r.start(task).PID
	awaitWrappers(t, main, heldFrom(t, task, "program").PID)
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", 5*time.Second))
	must.Eq(t, "TERM\nclean\n", got(task))
}

func TestWhatOutlivesTheMainProcessRunsUntilItIsKilled(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.shell(`sh -c 'trap "echo deaf" TERM; echo $$ >child; while :; do sleep 0.01; done'; echo over`)
	main := r.start(task).PID
	child := heldFrom(t, task, "child")
	awaitWrappers(t, main, child.PID)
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

	freeze(t, pid)
	touch(t, task, "go")
	time.AfterFunc(3500*time.Millisecond, func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	must.NoError(t, <-stopped)
	must.Eq(t, 7, r.exit(task).Code)
}
