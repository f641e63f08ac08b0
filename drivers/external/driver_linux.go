package external

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/signals"
)

// lookEvery is how soon it is noticed that a service has stopped or started. An action
// never goes by that: it looks for itself.
const lookEvery = time.Second

// service is a way to find a process that others start, and to act on it.
type service interface {
	look(ctx context.Context) sighting

	// signal and reload return [driver.ErrGone] if the service is down.
	signal(ctx context.Context, signal syscall.Signal) error
	reload(ctx context.Context) error

	restart(ctx context.Context) error
}

// sighting is how a service stands.
type sighting struct {
	pid int

	// started is no later than when it began to read its files, as far as that can be told.
	started time.Time

	down string // why it is not running
}

func (s sighting) equal(o sighting) bool {
	return s.pid == o.pid && s.down == o.down && s.started.Equal(o.started)
}

func (s sighting) gone() error { return driver.Errorf(driver.ErrGone, "%s", s.down) }

// noProcess is the service of a task that is there for its files and scripts.
type noProcess struct{}

var errNoProcess = driver.Errorf(driver.ErrUnsupported, "the task has neither a unit nor a pid_file")

func (noProcess) look(context.Context) sighting                { return sighting{} }
func (noProcess) signal(context.Context, syscall.Signal) error { return errNoProcess }
func (noProcess) reload(context.Context) error                 { return errNoProcess }
func (noProcess) restart(context.Context) error                { return errNoProcess }

type externalDriver struct {
	stateDir string
	systemd  *systemd

	mu    sync.Mutex
	tasks map[string]*task // by ID
}

type task struct {
	driver.Task
	service
	timeout time.Duration
	handle  []byte

	mu       sync.Mutex
	reported *sighting
	changed  bool // one report differed from the one before, and Wait has yet to tell
	released *driver.Exit
}

func open(ctx context.Context, env driver.Env) (driver.Driver, error) {
	return &externalDriver{stateDir: env.StateDir, systemd: &systemd{lifetime: ctx}, tasks: map[string]*task{}}, nil
}

func (d *externalDriver) Close() error { return d.systemd.close() }

func (d *externalDriver) Start(ctx context.Context, spec driver.Task) (driver.Status, error) {
	c, err := configOf(spec)
	if err != nil {
		return driver.Status{}, err
	}
	t := &task{Task: spec, service: noProcess{}, timeout: c.Timeout}
	if t.handle, err = json.Marshal(spec); err != nil {
		return driver.Status{}, err
	}
	switch {
	case c.Unit != nil:
		t.service = unit{d.systemd, *c.Unit}
	case c.PIDFile != nil:
		t.service = &pidFile{path: *c.PIDFile, runRestart: d.restarter(spec, c.RestartCommand)}
	}
	d.mu.Lock()
	if d.tasks[spec.ID] == nil {
		d.tasks[spec.ID] = t
	}
	t = d.tasks[spec.ID]
	d.mu.Unlock()
	return t.report(ctx), nil
}

func (d *externalDriver) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	t, err := d.find(id)
	if err == nil {
		return t.report(ctx), nil
	}
	var spec driver.Task
	if json.Unmarshal(handle, &spec) != nil || spec.ID != id {
		return driver.Status{}, err
	}
	return d.Start(ctx, spec)
}

func (d *externalDriver) find(id string) (*task, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.tasks[id]; t != nil {
		return t, nil
	}
	return nil, driver.ErrGone
}

// held is find for a call that acts, which none does once the service is let go of.
func (d *externalDriver) held(id string) (*task, error) {
	t, err := d.find(id)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released != nil {
		return nil, driver.ErrGone
	}
	return t, nil
}

func (t *task) report(ctx context.Context) driver.Status {
	seen := t.look(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed = t.changed || (t.reported != nil && !t.reported.equal(seen))
	t.reported = &seen
	return driver.Status{Handle: t.handle, PID: seen.pid, StartedAt: seen.started, Down: seen.down, Exit: t.released}
}

// Wait returns when there is something new to report.
func (d *externalDriver) Wait(ctx context.Context, id string) (driver.Exit, error) {
	for {
		select {
		case <-ctx.Done():
			return driver.Exit{}, ctx.Err()
		case <-time.After(lookEvery):
		}
		t, err := d.held(id)
		if err != nil {
			return driver.Exit{}, err
		}
		t.report(ctx)
		t.mu.Lock()
		changed := t.changed
		t.changed = false
		t.mu.Unlock()
		if changed {
			return driver.Exit{}, nil
		}
	}
}

func (d *externalDriver) Signal(ctx context.Context, id, name string) error {
	signal := signals.Number(name)
	if signal == 0 {
		return driver.Errorf(driver.ErrFatal, "there is no signal %q", name)
	}
	return d.act(ctx, id, func(s service, ctx context.Context) error { return s.signal(ctx, signal) })
}

func (d *externalDriver) Reload(ctx context.Context, id string) error {
	return d.act(ctx, id, service.reload)
}

func (d *externalDriver) Restart(ctx context.Context, id string) error {
	return d.act(ctx, id, service.restart)
}

func (d *externalDriver) act(ctx context.Context, id string, do func(service, context.Context) error) error {
	t, err := d.held(id)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	switch err = do(t.service, limited); {
	case errors.Is(err, driver.ErrGone):
		// It may be back before the next look, and the engine must then hear of it.
		t.mu.Lock()
		t.changed = true
		t.mu.Unlock()
	case err != nil && limited.Err() != nil && ctx.Err() == nil:
		return driver.Errorf(driver.ErrRetry, "it took more than its timeout of %s: %w", t.timeout, err)
	}
	return err
}

// Stop lets go of the service, and sends it nothing.
func (d *externalDriver) Stop(_ context.Context, id, _ string, _ time.Duration) error {
	t, err := d.find(id)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released == nil {
		t.released = &driver.Exit{At: time.Now()}
	}
	return nil
}

func (d *externalDriver) Forget(_ context.Context, id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.tasks, id)
	return nil
}
