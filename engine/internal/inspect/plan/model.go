package plan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

// Recoverer is the one call that a plan makes to a real driver.
type Recoverer interface {
	Recover(ctx context.Context, id string, handle []byte) (driver.Status, error)
}

// model is the processes of a plan: the real ones as they are found, and from
// then on as they would be if every call succeeded.
type model struct {
	now     func() time.Time
	bootID  string
	stored  map[string]task.Stored
	oneShot map[[3]string]bool // by job, group and task

	// cleanups are the poststop tasks of instances that are leaving. They end as they
	// start, so that the rest of the removal is part of the plan.
	cleanups map[loop.Address]bool

	mu        sync.Mutex
	processes map[string]*process // by ID
}

type process struct {
	driver  string
	oneShot bool
	status  driver.Status
}

func oneShots(jobs []*jobspec.Job) map[[3]string]bool {
	set := map[[3]string]bool{}
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				set[[3]string{job.Name, group.Name, t.Name}] = task.OneShot(job, t)
			}
		}
	}
	return set
}

func (m *model) isOneShot(address loop.Address) bool {
	p := address.Parts()
	return m.oneShot[[3]string{p.Job, p.Group, p.Task}]
}

// finish ends, with success, the processes that are meant to end.
func (m *model) finish(changed func(driverName, id string)) (ended bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(m.processes)) {
		if p := m.processes[id]; p.oneShot && p.status.Exit == nil {
			p.status.Exit, ended = &driver.Exit{At: m.now()}, true
			changed(p.driver, id)
		}
	}
	return ended
}

// guess is what a driver that is not running would say of a process once it was started again.
func (m *model) guess(id string) (driver.Status, error) {
	p := m.stored[id]
	status := driver.Status{PID: p.PID, StartedAt: p.StartedAt}
	switch {
	case p.External:
	case p.StartedAt.IsZero() || p.BootID != m.bootID:
		return status, driver.ErrGone
	case p.PID == 0 || alive(p.PID):
	case m.isOneShot(p.Address):
		status.Exit = &driver.Exit{At: m.now()}
	default:
		return status, driver.ErrGone
	}
	return status, nil
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z"))
}

// modelDriver is the [task.Driver] of one name.
type modelDriver struct {
	*model
	name   string
	actual Recoverer
}

func (d modelDriver) add(id string, address loop.Address, status driver.Status) driver.Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.processes[id] = &process{d.name, d.isOneShot(address), status}
	return status
}

func (d modelDriver) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	d.mu.Lock()
	p := d.processes[id]
	d.mu.Unlock()
	if p != nil {
		return p.status, nil
	}
	status, err := d.actual.Recover(ctx, id, handle)
	if errors.Is(err, host.ErrNotRunning) {
		status, err = d.guess(id)
	}
	if err != nil {
		return status, err
	}
	if status.Exit == nil && d.cleanups[d.stored[id].Address] {
		status.Exit = &driver.Exit{At: d.now()}
	}
	return d.add(id, d.stored[id].Address, status), nil
}

func (d modelDriver) Start(_ context.Context, t driver.Task) (driver.Status, error) {
	status := driver.Status{StartedAt: d.now()}
	if d.cleanups[loop.Address(t.Name)] {
		status.Exit = &driver.Exit{At: d.now()}
	}
	return d.add(t.ID, loop.Address(t.Name), status), nil
}

func (d modelDriver) Stop(_ context.Context, id, signal string, _ time.Duration) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.processes[id]; p != nil && p.status.Exit == nil {
		p.status.Exit = &driver.Exit{Code: -1, Signal: signal, At: d.now()}
	}
	return nil
}

func (d modelDriver) Forget(_ context.Context, id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.processes, id)
	return nil
}

func (modelDriver) Signal(context.Context, string, string) error { return nil }

func (modelDriver) Reload(context.Context, string) error { return nil }

func (modelDriver) Restart(context.Context, string) error { return nil }

func (modelDriver) Script(context.Context, string, []string, time.Duration) (driver.ScriptResult, error) {
	return driver.ScriptResult{}, nil
}
