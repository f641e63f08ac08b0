package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"go.uber.org/goleak"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// The test binary is also the driver.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "serve" {
		goleak.VerifyTestMain(m)
		return
	}
	info := modelInfo
	info.Capabilities.StopSignal = os.Getenv("MODEL_STOP_SIGNAL") != ""
	if os.Getenv("MODEL_CHECKS") != "" {
		info.CheckConfig = checkModelConfig
	}
	err := driver.Serve(driver.Plugin{Info: info, Open: func(_ context.Context, env driver.Env) (driver.Driver, error) {
		if os.Getenv("MODEL_RUNS") != "" {
			return runningModel{&model{env: env}}, nil
		}
		if os.Getenv("MODEL_SCRIPTS") != "" {
			return scriptingModel{&model{env: env}}, nil
		}
		return &model{env: env}, nil
	}})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	syscall.Exit(0) // os.Exit lingers for a second under the race detector
}

var modelInfo = driver.Info{
	Name: "model", Version: "3", Capabilities: driver.Capabilities{Signals: true, Container: true},
	Unsupported: []string{"other"}, DefaultUser: "someone", Sample: []byte(`{}`),
	Options: driver.OptionsOf[struct {
		Mounts []struct{ Labels map[string]bool } `driver:"required"`
	}](),
}

// model is a driver whose tasks are channels. A new process knows a task only by
// its handle, and a signal's name can make it misbehave.
type model struct {
	env   driver.Env
	tasks sync.Map
}

type modelTask struct {
	context.Context
	end context.CancelFunc
}

func (m *model) Start(ctx context.Context, task driver.Task) (driver.Status, error) {
	return m.Recover(ctx, task.ID, fmt.Appendf(nil, "handle %+v", task))
}

func (m *model) Recover(_ context.Context, id string, handle []byte) (driver.Status, error) {
	if len(handle) == 0 {
		return driver.Status{}, driver.ErrGone
	}
	ctx, end := context.WithCancel(context.Background())
	m.tasks.LoadOrStore(id, modelTask{ctx, end})
	return driver.Status{Handle: handle}, nil
}

func (m *model) Wait(ctx context.Context, id string) (driver.Exit, error) {
	task, _ := m.tasks.Load(id)
	select {
	case <-task.(modelTask).Done():
	case <-ctx.Done():
	}
	return driver.Exit{}, ctx.Err()
}

var kinds = map[string]error{
	"gone": driver.ErrGone, "unsupported": driver.ErrUnsupported, "retry": driver.ErrRetry, "fatal": driver.ErrFatal,
}

func (m *model) Signal(_ context.Context, id, signal string) error {
	task, ok := m.tasks.Load(id)
	switch {
	case !ok:
		return driver.ErrGone
	case kinds[signal] != nil:
		return fmt.Errorf("détail: %w", kinds[signal])
	case signal == "environ":
		return errors.New(strings.Join(os.Environ(), "\n"))
	case signal == "crash":
		go panic("on purpose")
		select {}
	case signal == "panic":
		panic("on purpose\nand at length")
	case signal == "hang":
		<-task.(modelTask).Done() // past the deadline, or the answer could race it
	case signal == "engines":
		stacks := make([]byte, 1<<20)
		return fmt.Errorf("attached: %d", bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("driver.(*server).Attach(")))
	case signal == "warn":
		m.env.Logger.Warn("look here")
	case signal == "flood":
		for range 5000 {
			fmt.Println(strings.Repeat("x", 1000))
		}
		fmt.Fprintln(os.Stderr, "flooded")
	case signal == "SIGKILL":
		task.(modelTask).end()
	}
	return nil
}

func (m *model) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	if timeout < 0 {
		return fmt.Errorf("given %q", signal)
	}
	return m.Signal(ctx, id, "SIGKILL")
}

func (m *model) Forget(ctx context.Context, id string) error {
	_ = m.Signal(ctx, id, "SIGKILL")
	return nil
}

// rig is a data directory and a plugin folder, which holds the model driver.
type rig struct {
	t       *testing.T
	config  Config
	changes chan string
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, changes: make(chan string, 1000)}
	r.config = Config{
		StateDir:  filepath.Join(t.TempDir(), strings.Repeat("long päth | ", 15), "drivers"),
		PluginDir: t.TempDir(),
		Changed:   func(name, id string) { r.changes <- name + "/" + id },
	}
	must.NoError(t, os.Chmod(r.config.PluginDir, 0o755))
	r.install("model", r.serve())
	return r
}

// serve is a script that runs the model driver, and counts its launches.
func (r *rig) serve() string {
	self, err := os.Executable()
	must.NoError(r.t, err)
	return fmt.Sprintf("#!/bin/sh\necho >>\"$0.launches\"\nexec '%s' serve\n", self)
}

func (r *rig) file(name string) string { return filepath.Join(r.config.PluginDir, filePrefix+name) }

// install holds off forks, since a child that inherited the open file would make running
// it fail with ETXTBSY.
func (r *rig) install(name, text string) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must.NoError(r.t, os.WriteFile(r.file(name), []byte(text), 0o755))
}

func (r *rig) launches(name string) int {
	data, _ := os.ReadFile(r.file(name) + ".launches")
	return len(data)
}

func (r *rig) host() *Host {
	h := New(r.config)
	h.limits.launch, h.limits.answer, h.limits.exit = time.Minute, time.Minute, time.Minute
	r.t.Cleanup(func() { must.NoError(r.t, h.Close()) })
	return h
}

// hold returns a handle on a client's driver process, which ends with the test.
func (r *rig) hold(c *Client) *proc.Handle {
	r.t.Helper()
	pid, err := c.PID(r.t.Context())
	must.NoError(r.t, err)
	p, err := proc.Open(pid)
	must.NoError(r.t, err)
	r.t.Cleanup(func() {
		_ = p.Signal(syscall.SIGKILL)
		_ = p.Close()
	})
	return p
}

// freeze returns once each thread of a process has stopped, which the signal does not wait for.
func freeze(t *testing.T, p *proc.Handle) {
	t.Helper()
	must.NoError(t, p.Signal(syscall.SIGSTOP))
	eventually(t, func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID))
		return len(threads) > 0 && !slices.ContainsFunc(threads, func(file string) bool {
			status, _ := os.ReadFile(file)
			return !bytes.Contains(status, []byte("\nState:\tT"))
		})
	})
}

// awaitSoleEngine waits until the driver of a task has noticed that the other engines have
// gone. Before that it refuses to exit.
func (r *rig) awaitSoleEngine(c *Client, id string) {
	r.t.Helper()
	eventually(r.t, func() bool {
		return strings.HasSuffix(fmt.Sprint(c.Signal(r.t.Context(), id, "engines")), "attached: 1")
	})
}

func (r *rig) start(c *Client, id string) []byte {
	r.t.Helper()
	status, err := c.Start(r.t.Context(), driver.Task{ID: id})
	must.NoError(r.t, err)
	return status.Handle
}

func (r *rig) awaitChange(want string) {
	r.t.Helper()
	select {
	case got := <-r.changes:
		must.Eq(r.t, want, got)
	case <-time.After(time.Minute):
		r.t.Fatalf("no change of %s was announced", want)
	}
}

func eventually(t *testing.T, ok func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(ok), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}
