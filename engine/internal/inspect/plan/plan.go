// Package plan finds out what a run would do by doing it: the real graph runs on a
// copy of the store, with files kept in memory, drivers that only pretend, and a
// clock that is moved by hand. What the graph then announces is the plan.
package plan

import (
	"cmp"
	"context"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/inspect/diff"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// moment is how much of the future counts as now. It covers the short waits by
// which nodes let a change come to rest.
const moment = 300 * time.Millisecond

// World is what a plan starts from.
type World struct {
	// Env is as for a run, but that its Store is a copy. The rest is replaced here.
	Env    *resource.Env
	Config graph.Config

	// Shared returns a copy of the shared state. Driver returns a real driver.
	Shared func(wake func(addresses ...loop.Address)) (shared.Store, error)
	Driver func(name string) Recoverer
}

// Trial is a graph that runs on copies.
type Trial struct {
	// Leaving is the tasks that the jobs no longer have.
	Leaving []*task.Definition

	graph *graph.Graph
	model *model
	jobs  graph.Jobs
	prune bool
	now   time.Time
	next  time.Time // when something is next due, or zero

	passes passCount
	halt   context.CancelFunc // ends the drain that is under way

	// onEvent is given each event.
	onEvent func(event.Event)
}

// Begin applies jobs to a copy of the world, and runs until it has come to rest. It
// fails if that takes more than a bounded number of passes.
func Begin(ctx context.Context, w World, jobs graph.Jobs, prune bool) (*Trial, api.Plan, error) {
	env := w.Env
	var events []event.Event
	t := &Trial{jobs: jobs, prune: prune, now: env.Now(), onEvent: func(e event.Event) { events = append(events, e) }}
	env.Now, env.Publish = func() time.Time { return t.now }, func(e event.Event) { t.onEvent(e) }
	env.Files, env.Watch, env.NewKey = taskdir.Overlay(env.Files), func(loop.Address, ...string) {}, cheapKeys()
	env.Exec, w.Config.Vault.Server, w.Config.Consul, w.Config.Prober = succeed, offline{}, offline{}, offline{}
	env.Pacing, env.PortIsFree, w.Config.ReplaceCA = noWait{}, func(int) bool { return true }, offlineCA
	env.Installer, w.Config.Dialer, w.Config.SPIFFE, w.Config.Artifacts = env.Host.Overlay(), offline{}, offline{}, offline{}
	env.IssuerURL = cmp.Or(env.IssuerURL, graph.LastIssuerURL(env.Store))
	w.Config.Host = graph.LastHost(env.Store)

	stored, err := task.StoredProcesses(env.Store)
	if err != nil {
		return nil, api.Plan{}, err
	}
	t.model = &model{now: env.Now, bootID: w.Config.BootID, stored: stored, oneShot: oneShots(jobs.List), processes: map[string]*process{}, cleanups: map[loop.Address]bool{}}
	w.Config.Driver = func(name string) task.Driver { return modelDriver{t.model, name, w.Driver(name)} }
	w.Config.OnPass = t.countPass
	t.graph = graph.New(env, w.Config)
	if env.Shared, err = w.Shared(t.graph.Loop.Poke); err != nil {
		return nil, api.Plan{}, err
	}

	before, err := summary.Load(env.Store)
	if err == nil {
		err = t.graph.Restore(ctx)
	}
	if err == nil {
		err = t.graph.Apply(jobs, prune, t.noteLeaving)
	}
	if err != nil {
		return nil, api.Plan{}, err
	}
	after, err := summary.Load(env.Store)
	if err != nil {
		return nil, api.Plan{}, err
	}
	if err := t.settle(ctx); err != nil {
		return nil, api.Plan{}, err
	}
	views := t.graph.Loop.Views()
	return t, api.Plan{Changes: steps(events, views, diff.Between(before, after), t.Leaving), Unknown: loop.Strings(unasked(views))}, ctx.Err()
}

func (t *Trial) noteLeaving(tasks []*task.Definition) {
	for _, def := range tasks {
		if def.Leaving != task.NotDismissed {
			t.Leaving = append(t.Leaving, def)
			t.model.cleanups[def.Task.Address] = def.Task.Spec.Lifecycle.Hook == jobspec.Poststop
		}
	}
}

// settle runs all that is due within a moment, which counts as one instant.
func (t *Trial) settle(ctx context.Context) error {
	end := t.now.Add(moment)
	t.passes = passCount{}
	t.drain(ctx)
	for more := true; more; {
		more = t.step(ctx, end)
	}
	return t.passes.err()
}

// drain runs all that is due now, or as much as the limit on passes allows.
func (t *Trial) drain(ctx context.Context) {
	ctx, t.halt = context.WithCancel(ctx)
	defer t.halt()
	t.next = t.graph.Loop.Drain(ctx)
}

func (t *Trial) countPass(address loop.Address) {
	if t.passes.add(address); t.passes.exceeded() {
		t.halt()
	}
}

// step moves the clock to what is next due and runs it, unless that is after end.
func (t *Trial) step(ctx context.Context, end time.Time) bool {
	if t.next.IsZero() || t.next.After(end) || ctx.Err() != nil || t.passes.exceeded() {
		return false
	}
	t.now = t.next
	t.drain(ctx)
	return true
}

// unasked lists the nodes that stand for another server's answers.
func unasked(views []loop.View) []loop.Address {
	var addresses []loop.Address
	for _, v := range views {
		if value, _ := v.Output.(*resource.Value); value != nil && (value.Unknown || value.Remote) {
			addresses = append(addresses, v.Address)
		}
	}
	return addresses
}
