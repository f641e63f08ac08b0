package drivertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/drivers/rawexec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// The test binary is also the plugin: raw_exec, with the fault that its argument names.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "serve" {
		os.Setenv("GORACE", "atexit_sleep_ms=0") // or each plugin takes a second to exit
		os.Exit(m.Run())
	}
	fault, p := os.Args[2], rawexec.Plugin()
	switch fault {
	case "has no sample":
		p.Info.Sample = nil
	case "declares nothing":
		p.Info.Capabilities = driver.Capabilities{}
	}
	open := p.Open
	p.Open = func(ctx context.Context, env driver.Env) (driver.Driver, error) {
		d, err := open(ctx, env)
		return &faulty{Driver: d, fault: fault, stateDir: env.StateDir}, err
	}
	if err := driver.Serve(p); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type faulty struct {
	driver.Driver
	fault    string
	stateDir string
	starts   atomic.Int32
}

func (f *faulty) Start(ctx context.Context, task driver.Task) (driver.Status, error) {
	again := f.starts.Add(1) > 1
	switch f.fault {
	case "cannot start":
		return driver.Status{}, driver.Errorf(driver.ErrFatal, "no such luck")
	case "leaks its environment":
		task.Env = append(task.Env, os.Environ()...)
	case "starts twice":
		if again {
			task.ID += fmt.Sprint("-", f.starts.Load())
		}
	case "drops logs":
		task.Logs.Dir = ""
	case "leaves a file":
		_ = os.WriteFile(filepath.Join(f.stateDir, task.ID+".note"), nil, 0o600)
	case "never rotates":
		task.Logs.MaxFileBytes = 0
	}
	return f.Driver.Start(ctx, task)
}

func (f *faulty) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	status, err := f.Driver.Recover(ctx, id, handle)
	inherited := f.starts.Load() == 0
	switch {
	case f.fault == "loses the status" && status.Exit != nil,
		f.fault == "keeps the status in memory" && status.Exit != nil && inherited:
		status.Exit = &driver.Exit{At: time.Now()}
	case f.fault == "cannot adopt" && inherited,
		f.fault == "needs a handle" && len(handle) == 0,
		f.fault == "calls a bad handle gone" && strings.Contains(string(handle), "garbled"):
		return driver.Status{}, driver.ErrGone
	case f.fault == "dies of a bad handle" && strings.Contains(string(handle), "garbled"):
		os.Exit(2)
	case f.fault == "never says gone" && errors.Is(err, driver.ErrGone):
		return driver.Status{}, driver.ErrFatal
	}
	return status, err
}

func (f *faulty) Wait(ctx context.Context, id string) (driver.Exit, error) {
	if f.fault == "misses exits" {
		<-ctx.Done()
	}
	return f.Driver.Wait(ctx, id)
}

func (f *faulty) Signal(ctx context.Context, id, signal string) error {
	if f.fault == "drops signals" || f.fault == "declares nothing" {
		return nil
	}
	return f.Driver.Signal(ctx, id, signal)
}

func (f *faulty) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	switch f.fault {
	case "always kills":
		signal = "SIGKILL"
	case "does not wait":
		return f.Driver.Signal(ctx, id, signal)
	case "never kills":
		timeout = time.Hour
	}
	return f.Driver.Stop(ctx, id, signal, timeout)
}

func (f *faulty) Forget(ctx context.Context, id string) error {
	if f.fault == "forgets nothing" {
		return nil
	}
	if f.fault == "starts twice" {
		// The suite can end only the copies that have got as far as opening their FIFO.
		for n := range f.starts.Load() {
			if err := f.Driver.Forget(ctx, fmt.Sprint(id, "-", n+1)); err != nil {
				return err
			}
		}
	}
	return f.Driver.Forget(ctx, id)
}

func (f *faulty) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	if f.fault == "abandons scripts" {
		ctx = context.WithoutCancel(ctx)
	}
	return f.Driver.(driver.Scripter).Script(ctx, id, argv)
}

func (f *faulty) Run(ctx context.Context, task driver.Task, command driver.Command) (driver.RunResult, error) {
	switch f.fault {
	case "abandons commands":
		ctx = context.WithoutCancel(ctx)
	case "runs commands elsewhere":
		task.Config = []byte(`{"command": "true", "work_dir": "/"}`)
	}
	return f.Driver.(driver.Runner).Run(ctx, task, command)
}

func (f *faulty) Exec(ctx context.Context, id string, session driver.Session) (driver.RunResult, error) {
	switch f.fault {
	case "abandons sessions":
		ctx = context.WithoutCancel(ctx)
	case "drops input":
		session.Stdin = strings.NewReader("")
	case "never resizes":
		session.Terminal.Resized = nil
	}
	return f.Driver.(driver.Execer).Exec(ctx, id, session)
}

func plugin(fault string) []string { return []string{os.Args[0], "serve", fault} }

// expectNoLeftovers has the suite work in a folder of its own, which every
// process that it causes has in its environment.
func expectNoLeftovers(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		entries, err := os.ReadDir(dir)
		must.NoError(t, err)
		must.SliceEmpty(t, entries)
		files, err := filepath.Glob("/proc/[0-9]*/environ")
		must.NoError(t, err)
		for _, file := range files {
			environ, _ := os.ReadFile(file)
			must.False(t, strings.Contains(string(environ), dir), must.Sprint(file))
		}
	})
}

func TestASoundDriverPasses(t *testing.T) {
	expectNoLeftovers(t)
	Run(t, plugin("none")...)
}

func TestBrokenDriversFailForTheRightReason(t *testing.T) {
	expectNoLeftovers(t)
	for _, c := range []struct{ fault, check, reason string }{
		{"leaks its environment", "start", "inherits the plugin's environment"},
		{"starts twice", "repeated start", "second copy"},
		{"loses the status", "exit status", "reported as 0, and was 7"},
		{"misses exits", "exit status", "not announced"},
		{"drops logs", "logs", "stdout log lacks"},
		{"never rotates", "logs", "larger than its limit"},
		{"drops signals", "signals", "did not receive SIGHUP"},
		{"abandons scripts", "scripts", "runs on after its call"},
		{"runs commands elsewhere", "run", "does not run as its task does"},
		{"abandons commands", "end of a run", "runs on after the engine has gone"},
		{"drops input", "exec", "has its output reported as 9 bytes"},
		{"abandons sessions", "exec", "runs on after its call"},
		{"never resizes", "exec with a terminal", "does not follow a change of size"},
		{"leaves a file", "forget", "Forget left"},
		{"always kills", "stop", "did not let the task handle SIGUSR2"},
		{"does not wait", "stop timeout", "still runs after Stop"},
		{"never kills", "stop timeout", "Stop: it did not return"},
		{"forgets nothing", "forget", "still runs after Forget"},
		{"keeps the status in memory", "exit while detached", "reported as 0, and was 9"},
		{"loses the status", "exit while the plugin is dead", "reported as 0, and was 9"},
		{"cannot adopt", "plugin killed in mid-task", "Recover of a running task"},
		{"cannot adopt", "recovery from a handle", "Recover of a running task"},
		{"needs a handle", "recovery from a bare ID", "Recover of a running task"},
		{"never says gone", "handle that is gone", "must say that it is gone"},
		{"calls a bad handle gone", "garbled handle", "says that a running task is gone"},
		{"dies of a bad handle", "garbled handle", "died of the garbled handle"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			s, err := newSuite(t.Context(), plugin(c.fault))
			must.NoError(t, err)
			all := checks()
			i := slices.IndexFunc(all, func(k check) bool { return k.name == c.check })

			// Some faults show only when patience runs out. A short one saves time, but on
			// a busy machine it can run out at an earlier step, and then the real one decides.
			s.patience = 4 * time.Second
			if err = s.run(t.Context(), all[i]).Err; err != nil && !strings.Contains(err.Error(), c.reason) {
				s.patience = defaultPatience
				err = s.run(t.Context(), all[i]).Err
			}
			must.ErrorContains(t, err, c.reason)
		})
	}
}

func TestChecksOfUndeclaredCapabilitiesAreSkipped(t *testing.T) {
	var skipped []string
	must.NoError(t, Check(t.Context(), plugin("declares nothing"), func(r Result) {
		must.NoError(t, r.Err)
		if r.Skipped != "" {
			skipped = append(skipped, r.Name)
		}
	}))
	must.Eq(t, []string{"signals", "scripts", "run", "end of a run", "exec", "exec with a terminal"}, skipped)
}

func TestADriverThatCannotStartFailsOnce(t *testing.T) {
	var begun []Progress
	var results []Result
	err := CheckWithProgress(t.Context(), plugin("cannot start"),
		func(p Progress) { begun = append(begun, p) }, func(r Result) { results = append(results, r) })
	must.Eq(t, []Progress{{Name: "start", Number: 1, Total: len(results)}}, begun)
	must.ErrorContains(t, err, "failed 1 of")
	must.ErrorContains(t, results[0].Err, "no such luck")
	must.Eq(t, "the driver cannot start a task", results[len(results)-1].Skipped)
}

func TestWhatCannotBeTestedIsAnError(t *testing.T) {
	expectNoLeftovers(t)
	for want, argv := range map[string][]string{
		"no sample config":                  plugin("has no sample"),
		"/bin/sh did not start as a driver": {"/bin/sh", "-c", "exit 3"},
		"no such file":                      {"./absent"},
		"no plugin":                         nil,
	} {
		must.ErrorContains(t, Check(t.Context(), argv, func(Result) { t.Error("a check ran") }), want)
	}
}

func TestAnInterruptedCheckLeavesNothing(t *testing.T) {
	expectNoLeftovers(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, err := newSuite(ctx, plugin("none"))
	must.NoError(t, err)
	result := s.run(ctx, check{run: func(b *bench) {
		task := b.running()
		task.spawnChild()
		must.NoError(t, b.err)
		cancel()
		task.awaitExit()
	}})
	must.Error(t, result.Err)
}
