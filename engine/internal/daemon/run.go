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

	// Watch names the files and folders whose edits cause a reload, if any do.
	Watch []string

	// Listen is the HOST:PORT that serves keys, metrics and health, if any does.
	Listen string

	Prune, KeepTasks bool

	// Each of these may be nil.
	Systemd      *systemd.Notifier
	Reload, Kill <-chan struct{}
	OnEvent      func(api.Event)
	OnOutput     func(api.Output)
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
	closers  []func() error

	heartbeat *liveness.Heartbeat
	metrics   *metrics.Metrics // nil without a listener
	edits     *editWatcher     // nil without Watch

	redactor atomic.Pointer[inspect.Redactor]

	labelsMu sync.RWMutex
	labels   map[loop.Address]string // of followed tasks

	onSpareSocket bool

	ready    chan struct{} // closed once the first jobs are applied
	finished chan struct{} // closed once the loop has stopped

	// applying makes reloads take turns, with each other and with the end of the run.
	applying sync.Mutex
	over     bool
	refusal  atomic.Pointer[string] // why the last reload was refused, if it was
}

func newRunner(config Config) *runner {
	r := &runner{config: config, env: config.Env, labels: map[loop.Address]string{}, ready: make(chan struct{}), finished: make(chan struct{})}
	r.redactor.Store(&inspect.Redactor{})
	return r
}

// Run runs job files until every task has ended, and returns an error if one
// failed. When ctx ends it stops the tasks in order, unless KeepTasks is set.
// It leaves no goroutine behind.
func Run(ctx context.Context, config Config) (err error) {
	r := newRunner(config)
	if len(config.Watch) > 0 {
		if r.edits, err = newEditWatcher(r.env.Log, config.Watch); err != nil {
			return err
		}
		defer r.edits.watcher.Close()
	}
	files, err := r.load(ctx)
	if err != nil {
		return err
	}

	defer func() { err = errors.Join(err, r.close()) }()
	finish := sync.OnceFunc(func() { close(r.finished) })
	defer finish()
	if err := r.open(files.Set.Jobs); err != nil {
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
	if err := r.graph.Apply(jobs, r.config.Prune, r.follow); err != nil {
		return err
	}
	close(r.ready)

	var group sync.WaitGroup
	group.Go(func() { r.graph.Loop.Run(work) })
	group.Go(func() { r.reloadOnRequest(work) })
	group.Go(func() { r.reloadOnEdit(work) })
	group.Go(func() { r.tellSystemd(work) })
	group.Go(func() { r.regainControl(work) })
	group.Go(func() { r.publishSummaries(work) })
	err = r.wait(ctx)
	r.config.Systemd.Stopping()
	cancel()
	group.Wait()
	return r.redactor.Load().Err(errors.Join(err, r.outcome()))
}

// follow starts passing on the output of tasks, before they can write any. One that
// leaves the job is still followed, for what it says as it stops.
func (r *runner) follow(tasks []*task.Definition) {
	if r.follower == nil {
		return
	}
	for _, def := range tasks {
		r.labelsMu.Lock()
		r.labels[def.Task.Address] = def.Task.Label
		r.labelsMu.Unlock()
		r.follower.Add(string(def.Task.Address), def.LogDir)
	}
}

func (r *runner) output(l logs.Line) {
	r.labelsMu.RLock()
	label := r.labels[loop.Address(l.Task)]
	r.labelsMu.RUnlock()
	r.config.OnOutput(api.Output{Task: label, Stderr: l.Stderr, Text: l.Text})
}

// wait returns when the engine has nothing more to do.
func (r *runner) wait(ctx context.Context) error {
	tasks, interrupt, kill := r.graph.Tasks, ctx.Done(), r.config.Kill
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

// endIfIdle ends the run, unless a reload has just given it more to do.
func (r *runner) endIfIdle() bool {
	r.applying.Lock()
	defer r.applying.Unlock()
	select {
	case <-r.graph.Tasks.Idle():
		r.over = true
	default:
	}
	return r.over
}

func (r *runner) end() {
	r.applying.Lock()
	defer r.applying.Unlock()
	r.over = true
}

func (r *runner) stop() {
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
