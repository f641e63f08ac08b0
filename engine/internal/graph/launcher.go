package graph

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

// A periodic or parameterized job has no tasks of its own. Each launch is a copy of them,
// under JOB@LAUNCH, that joins the graph without an Apply and leaves it when they have ended.

const (
	// historyPrefix is where the store keeps a [launches.History], by the name of a job.
	historyPrefix = "launches/"

	// maxRunning is how many launches of one job may run at once.
	maxRunning = 100
)

// launcher is the node that starts the launches of one job, and sees them out. Its fields
// are guarded by [Graph.changing].
type launcher struct {
	graph *Graph
	name  string

	// job is nil if it is launched no more, and file is the number of its file.
	job  *jobspec.Job
	file int

	history   launches.History
	stored    bool      // the job had a history before the last Apply
	running   []*launch // oldest first
	published *launches.State
	tidy      bool // no folder is left of a launch that the history has dropped
	told      told
}

// told is what a launcher has said in events, and does not say again while it holds.
type told struct {
	schedule *string
	skipping bool
	untidy   bool
}

func (n *launcher) address() loop.Address { return loop.LaunchesAddress(n.name) }

func (n *launcher) spec() loop.Spec {
	return loop.Spec{Address: n.address(), Kind: loop.LaunchesKind, Node: n}
}

func (n *launcher) periodic() *jobspec.Periodic {
	if n.job == nil || n.graph.launchesHeld {
		return nil
	}
	return n.job.Periodic
}

func (n *launcher) Reconcile(_ context.Context, p *loop.Pass) (result loop.Result) {
	p.Blocking(func() {
		var untidy bool
		if result, untidy = n.pass(p); untidy {
			n.discardOld()
		}
	})
	return result
}

func (n *launcher) pass(p *loop.Pass) (result loop.Result, untidy bool) {
	g := n.graph
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.launchers[n.name] != n {
		return result, false // an Apply has put another in its place
	}
	n.announce()
	known, err := n.reap(p)
	switch schedule := n.periodic(); {
	case err != nil:
	case n.job == nil && len(n.running) == 0:
		if err = g.env.Store.Delete(historyPrefix + n.name); err == nil {
			delete(g.launchers, n.name)
			g.env.Emit(event.Event{Address: n.address(), Type: event.Removed, Form: "removed {address}: {cause}", Causes: event.NotInJob.List()})
			return loop.Result{Gone: true}, false
		}
	case schedule == nil || !g.Tasks.StandsBy():
	case !known && n.crowded() != nil:
		// A launch that has just been restored may have ended meanwhile. Its tasks will say.
	default:
		if err = n.follow(schedule); err == nil {
			result.WakeAt = n.history.Next(schedule)
		}
	}
	if state := n.state(); !reflect.DeepEqual(state, n.published) {
		n.published = state
	}
	result.Output, result.Err = n.published, err
	untidy, n.tidy = !n.tidy, true
	return result, untidy
}

// announce says when the job will be launched, as nothing else may happen for days.
func (n *launcher) announce() {
	if n.job == nil || (n.told.schedule != nil && *n.told.schedule == n.history.Schedule) {
		return
	}
	n.told.schedule = new(n.history.Schedule)
	e := event.Event{Address: n.address(), Type: event.Waiting, Reason: event.UpToDate, Label: n.name, Form: "{label} is launched {detail}"}
	if !n.stored {
		e.Type, e.Reason, n.stored = event.Created, event.New, true
	}
	switch next := n.history.Next(n.job.Periodic); {
	case n.history.Stopped:
		e.Reason, e.Detail = event.StoppedByHand, "no more until `reconcile start`"
	case next.IsZero():
		e.Detail = "by `reconcile dispatch`"
	case next.After(n.graph.env.Now()):
		e.Detail = "next at " + next.Format(time.DateTime+" MST")
	default:
		e.Detail = "now"
	}
	n.graph.env.Emit(e)
}

func (n *launcher) state() *launches.State {
	s := &launches.State{Periodic: n.job != nil && n.job.Periodic != nil, Stopped: n.history.Stopped, Launches: slices.Clone(n.history.Finished)}
	for _, l := range n.running {
		s.Launches = append(s.Launches, launches.Result{ID: l.ID, StartedAt: l.At})
	}
	return s
}

// save stores a history together with other writes, and then makes it the launcher's.
func (n *launcher) save(h launches.History, writes ...store.Write) error {
	err := n.graph.env.Store.Apply(append(writes, store.Write{Key: historyPrefix + n.name, Record: h})...)
	if err == nil {
		n.history = h
	}
	return err
}

// follow deals with the tick that is due, if one is.
func (n *launcher) follow(schedule *jobspec.Periodic) error {
	env, next := n.graph.env, n.history
	now := env.Now()
	if next.SetBack(now) {
		env.Emit(event.Event{
			Address: n.address(), Type: event.Warning, Reason: event.ClockWrong, Label: n.name, Wait: next.Through.Sub(now).Round(time.Second),
			Form: "the schedule of {label} begins again, as the clock was set back by {wait}",
		})
		next.Through = now
		return n.save(next)
	}
	tick, due := next.Due(schedule, n.graph.began, now)
	if !due {
		return nil
	}
	next.Through = tick.At
	if n.has(tick.ID()) {
		return n.save(next)
	}
	if crowded := n.crowded(); crowded != nil {
		err := n.save(next)
		if err == nil && !n.told.skipping {
			n.told.skipping = true
			env.Emit(event.Event{Address: n.address(), Type: event.Warning, Reason: event.Overlap, Form: "skipping the launches of {label} for now: {error}", Label: n.name, Err: crowded})
		}
		return err
	}
	why := event.Due.Because("it is due")
	if n.told.skipping = false; tick.Missed {
		why = event.CatchUp.Because("it was due at " + tick.At.Format(time.RFC3339) + ", and that was missed")
	}
	_, err := n.start(jobspec.Launch{ID: tick.ID()}, next, why)
	if bad, ok := errors.AsType[unfit](err); ok {
		result := launches.Result{ID: tick.ID(), StartedAt: now, EndedAt: now, Outcome: launches.Failed, Failure: n.job.Sensitive.Hide(bad.Error())}
		if err = n.save(next.With(result)); err == nil {
			env.Emit(n.endOf(result))
		}
	}
	return err
}

func (n *launcher) has(id string) bool {
	return n.history.Has(id) || slices.ContainsFunc(n.running, func(l *launch) bool { return l.ID == id })
}

// crowded returns an error if the launches that run leave no room for another.
func (n *launcher) crowded() error {
	if len(n.running) >= maxRunning {
		return fmt.Errorf("%d launches still run, which is the most for one job", len(n.running))
	}
	for _, l := range n.running {
		if why := n.exclusion(l); why != "" {
			return fmt.Errorf("%s still runs, and %s", loop.LaunchName(n.name, l.ID), why)
		}
	}
	return nil
}

// exclusion says why no launch can run beside l, if that is so.
func (n *launcher) exclusion(l *launch) string {
	if p := n.job.Periodic; p != nil && p.ProhibitOverlap {
		return "the job has prohibit_overlap"
	}
	for _, def := range l.tasks {
		if slices.ContainsFunc(def.Task.Group.Ports, func(p jobspec.Port) bool { return p.Static != 0 }) {
			return "holds a static port"
		}
		if slices.ContainsFunc(def.Inputs, func(in resource.Input) bool { return len(def.Task.Installs[in.Address]) > 0 }) {
			return "installs a file on the host"
		}
	}
	return ""
}

// discardOld deletes what is on disk of the launches that the history no longer has.
func (n *launcher) discardOld() {
	g := n.graph
	if g.config.DiscardLaunches == nil {
		return
	}
	err := g.config.DiscardLaunches(n.name, func(id string) bool {
		g.changing.Lock()
		defer g.changing.Unlock()
		current := g.launchers[n.name]
		return current == nil || current.has(id) || g.isRemoving(loop.LaunchName(n.name, id))
	})
	g.changing.Lock()
	defer g.changing.Unlock()
	if err != nil && !n.told.untidy {
		g.env.Emit(event.Event{Address: n.address(), Type: event.Warning, Form: "old launches of {label} are not cleared away: {error}", Label: n.name, Err: err})
	}
	n.told.untidy = err != nil
}

// isRemoving reports whether any task of a launch has yet to be forgotten. The graph is locked.
func (g *Graph) isRemoving(launch string) bool {
	for instance := range g.removals {
		if instance.Parts().Scope() == launch {
			return true
		}
	}
	return false
}

// forgetLaunch is for when an instance of a launch has been forgotten. The graph is locked.
func (g *Graph) forgetLaunch(p loop.Parts) {
	n := g.launchers[p.Job]
	if g.isRemoving(p.Scope()) || n == nil {
		return
	}
	_ = g.Tasks.ForgetStoppedLaunch(p.Job, p.Launch) // the next reload tries again
	n.tidy = false
	g.Loop.Poke(n.address())
}

// launcherOf returns the launcher of a job that is in the files, by its name or its ID. The graph is locked.
func (g *Graph) launcherOf(job string) (*launcher, error) {
	for _, n := range g.launchers {
		if n.job != nil && (n.job.Name == job || n.job.ID == job) {
			return n, nil
		}
	}
	return nil, fmt.Errorf("the running engine has no periodic or parameterized job %q", job)
}

// Dispatch launches a job now. It returns JOB@LAUNCH once that is stored, and a channel
// that gets the result.
func (g *Graph) Dispatch(job string, given jobspec.Launch) (string, <-chan launches.Result, error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	n, err := g.launcherOf(job)
	if err != nil {
		return "", nil, err
	}
	job = n.job.Name
	if err = n.job.Parameterized.Check(given); err == nil {
		err = n.crowded()
	}
	if err == nil && n.history.Stopped {
		err = fmt.Errorf("it was stopped by hand, and `reconcile start %s` undoes that", job)
	}
	var l *launch
	if err == nil {
		given.ID = fmt.Sprintf("dispatch-%d-%.8s", g.env.Now().Unix(), g.env.Random.UUID())
		l, err = n.start(given, n.history, event.AskedFor)
	}
	if err != nil {
		return "", nil, fmt.Errorf("job %s was not launched: %w", job, err)
	}
	return loop.LaunchName(job, l.ID), l.result, nil
}

// StopLaunching stops a job by hand from being launched, or lets it be again. What was
// due meanwhile is not caught up on.
func (g *Graph) StopLaunching(job string, stopped bool) (changed bool, _ error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	n, err := g.launcherOf(job)
	if err != nil || n.history.Stopped == stopped {
		return false, err
	}
	next := n.history
	next.Stopped = stopped
	next, _ = next.Following(n.job.Periodic, g.env.Now())
	defer g.Loop.Poke(n.address())
	return true, n.save(next)
}

// HoldLaunches has no job launched by its schedule any more, and returns the next tick of
// each that would have been. It is for a plan, which can count launches without making them.
func (g *Graph) HoldLaunches() map[*jobspec.Job]time.Time {
	g.changing.Lock()
	defer g.changing.Unlock()
	next := map[*jobspec.Job]time.Time{}
	for _, n := range g.launchers {
		if schedule := n.periodic(); schedule != nil {
			next[n.job] = n.history.Next(schedule)
		}
	}
	g.launchesHeld = true
	return next
}
