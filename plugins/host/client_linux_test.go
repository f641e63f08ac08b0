package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

func TestTaskAndErrorKindsCrossTheRPC(t *testing.T) {
	r := newRig(t)
	c := r.host().Driver("model")
	r.hold(c)
	task := driver.Task{
		ID: "a", Name: "job/web.0/a", Config: []byte(`{}`), Env: []string{"A=caf\xe9"}, User: "u", Dir: "/d\xe9", AllocDir: "/alloc",
		Ports: []driver.Port{{Label: "http", Host: 1, To: 2}}, RegistryAuth: []string{"/auth"},
		Logs: driver.Logs{Dir: "/alloc/logs/a", MaxFiles: 3, MaxFileBytes: 4, Root: "/alloc"},
	}
	status, err := c.Start(t.Context(), task)
	must.NoError(t, err)
	must.Eq(t, fmt.Sprintf("handle %+v", task), string(status.Handle))

	for name, kind := range kinds {
		err := c.Signal(t.Context(), "a", name)
		must.EqError(t, err, "détail: "+kind.Error())
		for _, other := range kinds {
			must.Eq(t, errors.Is(kind, other), errors.Is(err, other))
		}
	}
	must.ErrorIs(t, c.Signal(t.Context(), "a", "environ"), driver.ErrRetry, must.Sprint("an error of no kind"))
	_, err = c.Script(t.Context(), "a", []string{"true"}, time.Hour)
	must.ErrorIs(t, err, driver.ErrUnsupported)
	_, err = c.Start(t.Context(), driver.Task{ID: "../a"})
	must.ErrorIs(t, err, driver.ErrFatal)
}

func TestDriverGetsNoCredentialOfTheEngines(t *testing.T) {
	for _, name := range []string{"VAULT_TOKEN", "CONSUL_HTTP_TOKEN", "NOMAD_VAR_x", "NOTIFY_SOCKET"} {
		t.Setenv(name, "canary")
	}
	t.Setenv("DOCKER_HOST", "kept")
	r := newRig(t)
	c := r.host().Driver("model")
	r.hold(c)
	r.start(c, "a")
	environ := c.Signal(t.Context(), "a", "environ").Error()
	must.True(t, strings.Contains(environ, "DOCKER_HOST=kept"))
	must.False(t, strings.Contains(environ, "canary"))
}

func TestDriverLivesAsLongAsItHasATaskOrAnEngine(t *testing.T) {
	r := newRig(t)
	first := r.host()
	process := r.hold(first.Driver("model"))
	handle := r.start(first.Driver("model"), "a")
	must.NoError(t, first.Close())
	must.ErrorIs(t, first.Driver("model").Signal(t.Context(), "a", "SIGHUP"), errClosed)

	second := r.host()
	c := second.Driver("model")
	_, err := c.Recover(t.Context(), "a", handle)
	must.NoError(t, err)
	must.Eq(t, process.PID, r.hold(c).PID)
	r.awaitSoleEngine(c, "a")
	must.NoError(t, c.Signal(t.Context(), "a", "SIGKILL"))
	r.awaitChange("model/a")

	must.False(t, process.Exited())
	must.NoError(t, second.Close())
	must.True(t, process.Exited())
}

func TestHostsThatRaceShareOneDriver(t *testing.T) {
	r := newRig(t)
	var calls sync.WaitGroup
	for range 4 {
		c := r.host().Driver("model")
		for range 4 {
			calls.Go(func() {
				if _, err := c.PID(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
	}
	calls.Wait()
	must.Eq(t, 1, r.launches("model"))
}

func TestDriverWhoseSocketIsDeletedGetsNoRival(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.host().Driver("model")
	r.hold(c)
	must.NoError(t, os.RemoveAll(folder(filepath.Join(r.config.StateDir, "model")).run()))
	_, err := r.host().Driver("model").PID(t.Context())
	must.ErrorContains(t, err, "another process is using")
}

func TestCrashIsExplainedAndTasksAreNotTakenForGone(t *testing.T) {
	r := newRig(t)
	r.install("other", r.serve())
	h := r.host()
	c, other := h.Driver("model"), h.Driver("other")
	crashed, unaffected := r.hold(c), r.hold(other)
	r.start(c, "a")

	err := c.Signal(t.Context(), "a", "crash")
	must.ErrorIs(t, err, driver.ErrRetry)
	must.ErrorContains(t, err, "died (exit status 2)")
	must.FileContains(t, filepath.Join(r.config.StateDir, "model", "logs", "crash"), "on purpose")
	r.awaitChange("model/")

	must.NoError(t, c.Signal(t.Context(), "a", "SIGKILL"))
	r.awaitChange("model/a")
	must.NotEq(t, crashed.PID, r.hold(c).PID)
	must.Eq(t, unaffected.PID, r.hold(other).PID)
}

func TestDriverThatKeepsFailingIsLaunchedWithBackoff(t *testing.T) {
	r := newRig(t)
	r.install("model", "#!/bin/sh\necho >>\"$0.launches\"; exit 3")
	h := r.host()
	h.limits.minBackoff, h.limits.maxBackoff = time.Hour, time.Hour
	c := h.Driver("model")
	for range 10 {
		_, err := c.Recover(t.Context(), "a", nil)
		must.ErrorIs(t, err, driver.ErrRetry)
		must.ErrorContains(t, err, "exit status 3")
	}
	must.Eq(t, 2, r.launches("model"))

	r.install("model", r.serve())
	c.retry.until = time.Now()
	r.hold(c)
}

func TestFrozenDriverIsReportedAndKept(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	patient := r.host()
	process := r.hold(patient.Driver("model"))
	handle := r.start(patient.Driver("model"), "a")

	h := r.host()
	h.limits.probe, h.limits.answer, h.limits.maxBackoff = 10*time.Millisecond, time.Second, 0
	c := h.Driver("model")
	eventually(t, func() bool {
		_, err := c.Recover(t.Context(), "a", handle)
		return err == nil
	})
	freeze(t, process)
	for range 2 { // during a call, and then when attaching
		err := c.Signal(t.Context(), "a", "hang")
		must.ErrorIs(t, err, driver.ErrRetry)
		must.ErrorContains(t, err, "did not answer")
	}
	must.NoError(t, process.Signal(syscall.SIGCONT))
	eventually(t, func() bool { return c.Signal(t.Context(), "a", "SIGHUP") == nil })
	must.Eq(t, 1, r.launches("model"))

	// Alive, it would have only a second to answer when the host closes.
	must.NoError(t, process.Signal(syscall.SIGKILL))
	must.NoError(t, process.Wait(t.Context()))
}

func TestCallThatHangsMeetsItsDeadline(t *testing.T) {
	r := newRig(t)
	h := r.host()
	c := h.Driver("model")
	r.hold(c)
	r.start(c, "a")
	h.limits.call = 50 * time.Millisecond
	must.ErrorIs(t, c.Signal(t.Context(), "a", "hang"), context.DeadlineExceeded)
}

func TestDriversOutputIsBoundedAndItsWarningsReachTheEngine(t *testing.T) {
	r := newRig(t)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must.NoError(t, err)
	defer log.Close()
	first := r.host()
	r.hold(first.Driver("model"))
	handle := r.start(first.Driver("model"), "a")
	must.NoError(t, first.Close()) // which breaks the pipes that it was launched with

	r.config.Logger = hclog.New(&hclog.LoggerOptions{Output: log})
	c := r.host().Driver("model")
	_, err = c.Recover(t.Context(), "a", handle)
	must.NoError(t, err)
	must.NoError(t, c.Signal(t.Context(), "a", "flood"))
	must.NoError(t, c.Signal(t.Context(), "a", "warn"))

	logs := filepath.Join(r.config.StateDir, "model", "logs")
	eventually(t, func() bool {
		kept, _ := os.ReadFile(filepath.Join(logs, "output.5"))
		passed, _ := os.ReadFile(log.Name())
		return strings.Contains(string(kept), "flooded") && strings.Contains(string(passed), "[WARN]  model: look here")
	})
	must.FileNotExists(t, filepath.Join(logs, "output.3"))
}

func TestOldDriverIsReplacedOnlyOnceItHasNoTask(t *testing.T) {
	r := newRig(t)
	before := r.host()
	old := r.hold(before.Driver("model"))
	handle := r.start(before.Driver("model"), "a")
	must.NoError(t, before.Close())

	r.install("model", r.serve()+"# a later build\n")
	c := r.host().Driver("model")
	_, err := c.Recover(t.Context(), "a", handle)
	must.NoError(t, err)
	must.Eq(t, old.PID, r.hold(c).PID)

	r.awaitSoleEngine(c, "a")
	must.NoError(t, c.Forget(t.Context(), "a"))
	must.True(t, old.Exited())
	must.NotEq(t, old.PID, r.hold(c).PID)
}

func TestPluginThatIsRebuiltUnderARunningEngineTakesOver(t *testing.T) {
	r := newRig(t)
	c := r.host().Driver("model")
	first := r.hold(c)
	r.start(c, "a")
	must.NoError(t, c.Forget(t.Context(), "a"))
	r.start(c, "b")
	must.Eq(t, 1, r.launches("model"))

	r.install("model", r.serve()+"# a second build\n")
	r.start(c, "c")
	must.NoError(t, c.Forget(t.Context(), "b"))
	must.False(t, first.Exited())
	must.NoError(t, c.Forget(t.Context(), "c"))
	must.True(t, first.Exited())

	second := r.hold(c)
	r.install("model", r.serve()+"# a third build, while it has no task\n")
	r.start(c, "d")
	must.True(t, second.Exited())
	must.NoError(t, c.Forget(t.Context(), "d"))
}

func TestRunningDriverOfAnotherProtocolIsNamedAndKept(t *testing.T) {
	r := newRig(t)
	process := r.hold(r.host().Driver("model"))
	run := filepath.Join(r.config.StateDir, "model", "run")
	entries, err := os.ReadDir(run)
	must.NoError(t, err)
	must.NoError(t, os.Rename(filepath.Join(run, entries[0].Name()), filepath.Join(run, "2-later")))

	_, err = r.host().Driver("model").PID(t.Context())
	must.ErrorContains(t, err, "upgrade reconcile")
	must.False(t, process.Exited())
}

func TestAttachOnlyLaunchesAndWritesNothing(t *testing.T) {
	r := newRig(t)
	engine := r.host().Driver("model")
	r.config.AttachOnly = true
	plan := r.host()
	_, err := plan.Driver("model").Recover(t.Context(), "a", nil)
	must.ErrorIs(t, err, ErrNotRunning)
	must.DirNotExists(t, r.config.StateDir)

	process := r.hold(engine)
	must.Eq(t, process.PID, r.hold(plan.Driver("model")).PID)
	must.NoError(t, plan.Close())
	must.Eq(t, process.PID, r.hold(engine).PID)
}
