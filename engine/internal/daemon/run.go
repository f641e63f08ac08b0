// Package daemon is a running engine. It connects the graph to this machine, applies the
// job files and their edits, serves the control socket and the listener, and stops.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/daemon/liveness"
	"github.com/reconcile/reconcile/engine/internal/daemon/metrics"
	"github.com/reconcile/reconcile/engine/internal/daemon/systemd"
	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/plugins/host"
)

// killPatience is how long tasks get to die of SIGKILL before the engine leaves them.
const killPatience = 10 * time.Second

// Config is the parts that an engine runs on. Those that come from the data directory,
// such as the store, are added by [Run].
type Config struct {
	state.Location
	Env     *resource.Env
	Graph   graph.Config
	Drivers host.Config

	// Load reads the job files, at the start and for each reload. It returns an error
	// beside them if they cannot run.
	Load func(context.Context) (*inspect.Loaded, error)

	// Input is what Load reads, for a plan.
	Input *control.Input

	// Watch names the files and folders whose edits cause a reload, if any do.
	Watch []string

	// Listen is the HOST:PORT that serves keys, metrics and health, if any does.
	Listen string

	Version string

	Prune, KeepTasks, Once bool

	// Each of these may be nil.
	Systemd            *systemd.Notifier
	Reload, Stop, Kill <-chan struct{}
	OnStop             func()
	OnEvent            func(api.Event)
	OnOutput           func(api.Output)
}

// runner is one call of Run.
type runner struct {
	config Config

	dir      *datadir.Dir
	env      *resource.Env
	graph    *graph.Graph
	feed     *feed
	history  *event.History
	follower *logs.Follower
	drivers  *host.Host
	closers  []func() error

	closeFollower func() error // nil without a follower

	heartbeat *liveness.Heartbeat
	metrics   *metrics.Metrics     // nil without a listener
	edits     *inspect.EditWatcher // nil without Watch

	redactor atomic.Pointer[inspect.Redactor]

	tasksMu sync.RWMutex
	tasks   map[loop.Address]*task.Definition // as last applied, until each is forgotten

	onSpareSocket bool

	ready    chan struct{} // closed once the first jobs are applied
	finished chan struct{} // closed once the loop has stopped

	// applying makes reloads take turns, with each other and with the end of the run.
	// Commands share steering, which keeps the run from ending under one that gives it more to do.
	applying sync.Mutex
	steering sync.RWMutex
	over     atomic.Bool
	refusal  atomic.Pointer[string] // why the last reload was refused, if it was
}

func newRunner(config Config) *runner {
	r := &runner{config: config, env: config.Env, tasks: map[loop.Address]*task.Definition{}, ready: make(chan struct{}), finished: make(chan struct{})}
	r.redactor.Store(&inspect.Redactor{})
	return r
}

// Run runs job files until every task has ended, and returns an error if one
// failed. When ctx ends it stops the tasks in order, unless KeepTasks is set.
// It leaves no goroutine behind.
func Run(ctx context.Context, config Config) (err error) {
	r := newRunner(config)
	if len(config.Watch) > 0 {
		if r.edits, err = inspect.NewEditWatcher(r.env.Log, config.Watch); err != nil {
			return err
		}
		defer r.edits.Close()
	}
	files, err := r.load(ctx)
	if err == nil && config.Once {
		err = checkOnce(files)
	}
	if err != nil {
		return err
	}

	defer func() { err = errors.Join(err, r.close()) }()
	finish := sync.OnceFunc(func() { close(r.finished) })
	defer finish()
	if err := r.open(ctx, files.Set.Jobs); err != nil {
		return err
	}
	jobs, err := r.jobsOf(files)
	if err != nil {
		return err
	}
	// From here on the end of ctx is a request to stop, which takes work to carry out.
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	if err := r.graph.Restore(work); err != nil {
		return err
	}
	if err := r.graph.Apply(jobs, r.config.Prune, r.adopt); err != nil {
		return err
	}
	r.forgetStopped(jobs, r.config.Prune)
	close(r.ready)

	var group sync.WaitGroup
	group.Go(func() { r.graph.Loop.Run(work) })
	group.Go(func() { r.reloadOnRequest(work) })
	group.Go(func() { r.reloadOnEdit(work) })
	group.Go(func() { r.tellSystemd(work) })
	group.Go(func() { r.regainControl(work) })
	group.Go(func() { r.publishSummaries(work) })
	if config.Once {
		err = r.converge(ctx)
	} else {
		err = r.wait(ctx)
	}
	r.config.Systemd.Stopping()
	cancel()
	group.Wait()
	err = errors.Join(err, r.outcome())
	finish()
	r.flushOutput()
	return r.redactor.Load().Err(err)
}

// flushOutput waits for the caller to take all that there is to show. The control socket
// is still open, so that `stop` reaches an engine which waits for nothing but a pager.
func (r *runner) flushOutput() {
	if r.follower != nil {
		_ = r.closeFollower() // close has it again
	}
	r.feed.flush()
}

// wait returns when the engine has nothing more to do.
func (r *runner) wait(ctx context.Context) error {
	tasks, interrupt, stop, kill := r.graph.Tasks, ctx.Done(), r.config.Stop, r.config.Kill
	var giveUp <-chan time.Time
	for {
		select {
		case <-tasks.Idle():
			if r.endIfIdle() {
				return nil
			}
		case <-interrupt:
			if interrupt = nil; r.config.KeepTasks && tasks.Phase() == task.Running {
				r.env.Emit(event.Event{Type: event.Engine, Reason: event.EngineLeaving, Form: "leaving the tasks running, for the next run to restore"})
				r.end()
				return nil
			}
			r.stop()
		case <-stop:
			stop = nil
			r.stop()
		case <-kill:
			r.env.Emit(event.Event{Type: event.Engine, Reason: event.EngineKilling, Form: "killing the tasks"})
			tasks.Advance(task.Killing)
			kill, giveUp = nil, time.After(killPatience)
		case <-giveUp:
			r.end()
			return errors.New("some tasks could not be stopped; the next run will find them")
		}
	}
}

// endIfIdle ends the run, unless a reload or a command has just given it more to do.
func (r *runner) endIfIdle() bool {
	r.applying.Lock()
	defer r.applying.Unlock()
	r.steering.Lock()
	defer r.steering.Unlock()
	select {
	case <-r.graph.Tasks.Idle():
		r.over.Store(true)
	default:
	}
	return r.over.Load()
}

func (r *runner) end() {
	r.applying.Lock()
	defer r.applying.Unlock()
	r.over.Store(true)
}

func (r *runner) stop() {
	if r.config.OnStop != nil {
		r.config.OnStop()
	}
	r.steering.RLock()
	defer r.steering.RUnlock()
	if r.over.Load() {
		return // no task would answer any more
	}
	r.config.Systemd.Stopping()
	if r.graph.Tasks.Phase() < task.Stopping {
		r.env.Emit(event.Event{Type: event.Engine, Reason: event.EngineStopping, Form: "stopping the tasks"})
	}
	r.graph.Tasks.Advance(task.Stopping)
}

// deny fails every job over a refusal that waiting will not cure.
func (r *runner) deny(err error) { r.graph.Tasks.DenyAll(err) }

func (r *runner) outcome() error {
	failed, err := r.graph.Finish()
	switch {
	case len(failed) == 1:
		err = errors.Join(fmt.Errorf("task %s failed", failed[0]), err)
	case len(failed) > 1:
		err = errors.Join(fmt.Errorf("%d tasks failed: %s", len(failed), strings.Join(loop.Strings(failed[:min(len(failed), 10)]), ", ")), err)
	}
	return errors.Join(append(r.graph.Tasks.Denials(), err)...)
}
