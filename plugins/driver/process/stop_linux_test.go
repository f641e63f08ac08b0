package process_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// family starts a child, and an orphan with a session and an environment of its own.
const family = `
sh -c 'echo $$ >child; exec sleep 600' &
(env -i /usr/bin/setsid /bin/sh -c 'echo $$ >daemon; exec /bin/sleep 600' >/dev/null 2>&1 &)
`

func TestStopEndsTheWholeTreeAndNothingElse(t *testing.T) {
	for name, tc := range map[string]struct {
		adopted bool
		user    string
	}{"started": {}, "adopted": {adopted: true}, "another user's": {adopted: true, user: "12345"}} {
		t.Run(name, func(t *testing.T) {
			if tc.user != "" {
				needRoot(t)
			}
			r := newRig(t)
			neighbour := r.shell(family + `exec sleep 600`)
			task := r.shell(`trap '' TERM` + family + `
				setsid prlimit --locks=unlimited sh -c 'echo $$ >unmarked; exec sleep 600' &
				exec sleep 600`)
			task.User = tc.user
			must.NoError(t, os.Chmod(task.Dir, 0o777))
			spared := []*proc.Handle{hold(t, r.start(neighbour).PID), heldFrom(t, neighbour, "daemon")}
			tree := []*proc.Handle{
				hold(t, r.start(task).PID), heldFrom(t, task, "child"), heldFrom(t, task, "daemon"), heldFrom(t, task, "unmarked"),
			}
			if tc.adopted {
				r.killDriver()
			}

			must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", 50*time.Millisecond))
			for _, p := range tree {
				must.True(t, p.Exited())
			}
			for _, p := range spared {
				must.False(t, p.Exited())
			}
			must.ErrorIs(t, r.Signal(t.Context(), task.ID, "SIGHUP"), driver.ErrGone)
		})
	}
}

// The process is known only by its parent, and has so much memory to give back that it dies last.
func TestStopWaitsForAKilledProcessThatCanNoLongerBeFound(t *testing.T) {
	r := newRig(t)
	task := r.shell(`trap '' TERM
		setsid prlimit --locks=unlimited sh -c 'echo $$ >large; exec dd if=/dev/zero bs=256M count=1' |
			{ head -c 1 >/dev/null; echo ready; exec sleep 600; } &
		exec sleep 600`)
	r.start(task)
	large := heldFrom(t, task, "large")
	awaitOutput(t, task, "ready")
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", 50*time.Millisecond))
	must.True(t, large.Exited())
}

func TestStopReachesTheMainProcessFirst(t *testing.T) {
	r := newRig(t)
	task := r.shell(`
		sh -c 'trap "echo child >>got" TERM; echo $$ >child; until test -e go; do sleep 0.01; done' &
		trap 'kill -0 $! && test ! -e got && touch go && exit 7' TERM
		echo ready; wait`)
	r.start(task)
	child := heldFrom(t, task, "child")
	awaitOutput(t, task, "ready")
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGTERM", time.Hour))
	must.Eq(t, 7, r.exit(task).Code)
	must.True(t, child.Exited())
}

func TestStopCarriesOnWithoutTheEngine(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	task := r.shell(`trap 'echo stopping' TERM; echo ready; while :; do sleep 0.01; done`)
	main := hold(t, r.start(task).PID)
	awaitOutput(t, task, "ready")
	stopped := make(chan error)
	go func() { stopped <- r.Stop(context.Background(), task.ID, "SIGTERM", 10*time.Second) }()
	awaitOutput(t, task, "stopping")
	must.NoError(t, r.host.Close())
	<-stopped
	eventually(t, main.Exited)
}

func TestLeftoversEndWithTheMainProcess(t *testing.T) {
	for _, driverDead := range []bool{false, true} {
		r := newRig(t)
		task := r.shell(family + `until test -e go; do sleep 0.01; done`)
		main := hold(t, r.start(task).PID)
		child, daemon := heldFrom(t, task, "child"), heldFrom(t, task, "daemon")
		if driverDead {
			r.killDriver()
		}
		touch(t, task, "go")
		eventually(t, main.Exited)
		r.exit(task)
		must.True(t, child.Exited() && daemon.Exited())
	}
}

func TestUnknownSignalIsFatal(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	r.start(task)
	must.ErrorIs(t, r.Signal(t.Context(), task.ID, "SIGNOPE"), driver.ErrFatal)
}
