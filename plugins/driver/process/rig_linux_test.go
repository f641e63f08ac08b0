package process_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/reconcile/reconcile/drivers/rawexec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// The test binary is also the driver, so that the driver can be killed.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "serve" {
		os.Exit(m.Run())
	}
	signal.Ignore(syscall.SIGHUP) // as under nohup
	if err := driver.Serve(rawexec.Plugin()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	syscall.Exit(0) // os.Exit lingers for a second under the race detector
}

// rig is an engine's view of one raw_exec driver.
type rig struct {
	*host.Client
	t    testing.TB
	dir  string
	host *host.Host
	ids  []string
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	must.NoError(t, os.Chmod(filepath.Dir(r.dir), 0o755)) // for tasks of other users
	r.attach()
	t.Cleanup(func() {
		r.attach()
		for _, id := range r.ids {
			must.NoError(t, r.Forget(context.Background(), id))
		}
		must.NoError(t, r.host.Close())
	})
	return r
}

// attach replaces the engine with a new one.
func (r *rig) attach() {
	if r.host != nil {
		must.NoError(r.t, r.host.Close())
	}
	self, err := os.Executable()
	must.NoError(r.t, err)
	r.host = host.New(host.Config{
		StateDir: filepath.Join(r.dir, "drivers"),
		Key:      []byte("the engine's"),
		Builtins: []host.Builtin{{Info: rawexec.Plugin().Info, Command: []string{self, "serve"}}},
	})
	r.Client = r.host.Driver("raw_exec")
}

// killDriver kills the driver process, and leaves a new engine that has not yet
// launched another.
func (r *rig) killDriver() {
	pid, err := r.PID(r.t.Context())
	must.NoError(r.t, err)
	p := hold(r.t, pid)
	must.NoError(r.t, p.Signal(syscall.SIGKILL))
	must.NoError(r.t, p.Wait(r.t.Context()))
	r.attach()
}

func (r *rig) task(argv ...string) driver.Task {
	id := "task-" + strconv.Itoa(len(r.ids))
	r.ids = append(r.ids, id)
	config, err := json.Marshal(map[string]any{"command": argv[0], "args": argv[1:]})
	must.NoError(r.t, err)
	dir := filepath.Join(r.dir, id)
	must.NoError(r.t, os.MkdirAll(filepath.Join(dir, "local"), 0o755))
	return driver.Task{
		ID: id, Config: config, Env: []string{"PATH=/usr/bin:/bin"}, Dir: dir, AllocDir: dir,
		Logs: driver.Logs{Dir: filepath.Join(r.dir, "logs", id), MaxFiles: 100, MaxFileBytes: 10 << 20},
	}
}

func (r *rig) shell(script string) driver.Task { return r.task("sh", "-c", script) }

func (r *rig) start(task driver.Task) driver.Status {
	r.t.Helper()
	status, err := r.Start(r.t.Context(), task)
	must.NoError(r.t, err)
	return status
}

func (r *rig) exit(task driver.Task) driver.Exit {
	r.t.Helper()
	var status driver.Status
	eventually(r.t, func() bool {
		status, _ = r.Recover(r.t.Context(), task.ID, nil)
		return status.Exit != nil
	})
	return *status.Exit
}

// run runs a task to its end, and returns its standard output.
func (r *rig) run(task driver.Task) string {
	r.t.Helper()
	r.start(task)
	must.Eq(r.t, 0, r.exit(task).Code, must.Sprint(logOf(task, "stderr")))
	return logOf(task, "stdout")
}

func (r *rig) record(task driver.Task) string {
	return filepath.Join(r.dir, "drivers", "raw_exec", "state", task.ID)
}

func logOf(task driver.Task, stream string) string {
	var all strings.Builder
	for i := 0; ; i++ {
		data, err := os.ReadFile(filepath.Join(task.Logs.Dir, stream+"."+strconv.Itoa(i)))
		if err != nil {
			return all.String()
		}
		all.Write(data)
	}
}

func awaitOutput(t testing.TB, task driver.Task, text string) {
	t.Helper()
	eventually(t, func() bool { return strings.Contains(logOf(task, "stdout"), text) })
}

func touch(t testing.TB, task driver.Task, name string) {
	must.NoError(t, os.WriteFile(filepath.Join(task.Dir, name), nil, 0o644))
}

// heldFrom holds the process whose pid a task writes to a file.
func heldFrom(t testing.TB, task driver.Task, name string) *proc.Handle {
	t.Helper()
	var pid int
	eventually(t, func() bool {
		data, _ := os.ReadFile(filepath.Join(task.Dir, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(data)))
		return pid > 0
	})
	return hold(t, pid)
}

// hold returns a handle on a process of the test's, which ends with the test.
func hold(t testing.TB, pid int) *proc.Handle {
	t.Helper()
	p, err := proc.Open(pid)
	must.NoError(t, err)
	t.Cleanup(func() {
		_ = p.Signal(syscall.SIGKILL)
		_ = p.Close()
	})
	return p
}

func eventually(t testing.TB, ok func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(ok), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a task as another user")
	}
}
