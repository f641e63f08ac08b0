package graph

import (
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// launchPrefix is where the store keeps a launchRecord while it runs, by JOB@LAUNCH.
const launchPrefix = "launch/"

type launchRecord struct {
	jobspec.Launch
	At  time.Time `json:"at"`
	Run uint64    `json:"run"`

	// File is the number of the job's file at the time. An edit does not reach a launch that runs.
	File int `json:"file"`
}

// launch is one that has yet to end.
type launch struct {
	launchRecord
	tasks []*task.Definition
	nodes []loop.Address

	result chan launches.Result // has room for it

	// done lets the engine exit.
	done func()
}

func launchKey(job, id string) string { return launchPrefix + loop.LaunchName(job, id) }

// unfit is the error for a launch whose tasks cannot be made from the job.
type unfit struct{ error }

// start stores a launch in one write with the history that follows it, so that no crash
// can lose a tick or repeat it, and then adds its nodes.
func (n *launcher) start(given jobspec.Launch, next launches.History, why event.Cause) (_ *launch, err error) {
	g := n.graph
	l := &launch{launchRecord: launchRecord{given, g.env.Now(), g.env.Run, n.file}, result: make(chan launches.Result, 1), done: g.Tasks.KeepBusy()}
	defer func() {
		if err != nil {
			l.done()
		}
	}()
	if !g.Tasks.StandsBy() {
		return nil, errors.New("the engine is stopping")
	}
	c := &compiler{Graph: g, jobs: g.lastJobs}
	if err := c.begin(); err != nil {
		return nil, err
	}
	if err := c.addJob(n.job, &l.Launch, task.NotDismissed); err != nil {
		return nil, unfit{err}
	}
	task.Arrange(c.definitions, g.lastTasks...)
	c.addLaunchServices()
	writes := append(c.allocs.writes(func(string) bool { return false }), store.Write{Key: launchKey(n.name, l.ID), Record: l.launchRecord})
	if err := n.save(next, append(writes, c.writes...)...); err != nil {
		return nil, err
	}

	l.tasks, n.running = c.definitions, append(n.running, l)
	c.connectLaunches(n)
	if g.config.OnLaunch != nil {
		g.config.OnLaunch(l.tasks)
	}
	g.env.Emit(event.Event{Address: n.address(), Type: event.Launched, Form: "launched {label}: {cause}", Label: loop.LaunchName(n.name, l.ID), Causes: why.List()})
	g.Tasks.Expect(c.tasks)
	g.Loop.Amend(nil, c.specs)
	g.Loop.Poke(n.address())
	return l, nil
}

// reap ends the launches whose tasks all have. It reports whether each task of the others
// has had a pass.
func (n *launcher) reap(p *loop.Pass) (known bool, err error) {
	known = true
	for _, l := range slices.Clone(n.running) {
		over, states := true, make([]loop.Input[resource.TaskState], len(l.tasks))
		for i, def := range l.tasks {
			states[i] = loop.ObserveCurrent[resource.TaskState](p, def.Task.Address)
			s := states[i].Value
			known, over = known && s != nil, over && s != nil && (s.Ended || s.Denied)
		}
		if over {
			err = errors.Join(err, n.finish(l, n.judge(l, states)))
		}
	}
	return known, err
}

// judge returns the result of a launch whose tasks have ended.
func (n *launcher) judge(l *launch, states []loop.Input[resource.TaskState]) launches.Result {
	r := launches.Result{ID: l.ID, StartedAt: l.At, EndedAt: n.graph.env.Now(), Outcome: launches.Completed}
	stopping, hasCause := n.graph.Tasks.Phase() != task.Running, false
	for i, in := range states {
		s, t := in.Value, l.tasks[i].Task
		switch reason := event.ReasonOf(in.Err); {
		case s.Failed && in.Err != nil && !hasCause:
			// A task that failed only because another did gives way to that one.
			hasCause = reason != event.DependencyEnded && reason != event.JobDenied
			r.Outcome, r.Failure = launches.Failed, t.Job.Sensitive.Hide(t.Address.Below(loop.Address(t.Address.Parts().Scope()))+": "+in.Err.Error())
			if hasCause && s.LastExit != nil {
				r.ExitCode, r.ExitSignal = max(s.LastExit.Code, 0), s.LastExit.Signal
			}
		case r.Outcome == launches.Completed && (stopping || s.Dismissed) && !s.Completed && t.Spec.Lifecycle.Hook == jobspec.Main:
			r.Outcome = launches.Stopped
		}
	}
	return r
}

// finish stores a launch's result, and leaves its tasks to a removal for each instance.
func (n *launcher) finish(l *launch, result launches.Result) error {
	defer l.done() // a store that cannot be written holds up no exit
	g := n.graph
	var removals []*removal
	for _, def := range l.tasks {
		instance := def.Task.Address.Instance()
		if len(removals) == 0 || removals[len(removals)-1].instance != instance {
			nodes := slices.DeleteFunc(slices.Clone(l.nodes), func(a loop.Address) bool { return a.Instance() != instance })
			removals = append(removals, &removal{graph: g, instance: instance, record: leavingRecord{}, nodes: nodes})
		}
		r := removals[len(removals)-1]
		r.record[def.Task.Address.Parts().Task], r.leaving = leavingTask{}, append(r.leaving, def)
	}
	writes := []store.Write{{Key: launchKey(n.name, l.ID)}}
	for _, r := range removals {
		writes = append(writes, store.Write{Key: leavingPrefix + string(r.instance), Record: r.record})
	}
	if err := n.save(n.history.With(result), writes...); err != nil {
		return err
	}

	n.running, n.tidy = slices.DeleteFunc(n.running, func(other *launch) bool { return other == l }), false
	g.env.Emit(n.endOf(result))
	l.result <- result
	var specs []loop.Spec
	for _, r := range removals {
		r.done, g.removals[r.instance], specs = g.Tasks.KeepBusy(), r, append(specs, r.spec())
	}
	g.Loop.Amend(nil, specs)
	return nil
}

// endOf returns the event that tells of a result.
func (n *launcher) endOf(r launches.Result) event.Event {
	e := event.Event{
		Address: n.address(), Type: event.Finished, Reason: event.Completed, Form: "{label} completed in {wait}",
		Label: loop.LaunchName(n.name, r.ID), Wait: r.EndedAt.Sub(r.StartedAt).Round(10 * time.Millisecond), Detail: r.Failure,
	}
	switch r.Outcome {
	case launches.Failed:
		e.Type, e.Reason, e.Form = event.Failed, event.LaunchFailed, "{label} failed: {detail}"
	case launches.Stopped:
		e.Reason, e.Form = event.LaunchStopped, "{label} was stopped before it had completed"
	default:
	}
	return e
}
