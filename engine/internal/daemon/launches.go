package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

func (r *runner) handleDispatch(ctx context.Context, q api.Dispatch, send func(api.Outcome) error) error {
	if r.ending() {
		return errStopping
	}
	name, ended, err := r.graph.Dispatch(q.Job, jobspec.Launch{Meta: q.Meta, Payload: q.Payload})
	if err != nil {
		return r.redactor.Load().Err(err)
	}
	r.awaitLauncher(ctx, q.Job)
	if err := send(api.Outcome{Address: name, Result: api.Accepted}); err != nil || !q.Wait {
		return err
	}
	var result launches.Result
	select {
	case result = <-ended:
	case <-ctx.Done():
		return errStopping // or else the caller has gone, and reads nothing
	case <-r.finished:
		if len(ended) == 0 {
			return errors.New("the engine is stopping, and the next one takes the launch over")
		}
		result = <-ended
	}
	r.awaitLauncher(ctx, q.Job)
	return send(r.redactor.Load().Outcome(outcomeOfLaunch(q.Job, result)))
}

// awaitLauncher returns when a status would show what was just done to a job's launches.
func (r *runner) awaitLauncher(ctx context.Context, job string) {
	select {
	case <-r.graph.Loop.Do(ctx, loop.LaunchesAddress(job), loop.Call{Before: func(loop.Node) error { return nil }}):
	case <-ctx.Done():
	case <-r.finished:
	}
}

// commandLaunches carries out a command for a whole periodic or parameterized job. A stop or a
// start is for the launches to come, too.
func (r *runner) commandLaunches(ctx context.Context, c api.Command, job string, send func(api.Outcome) error) error {
	c.Address = job + "/"
	if c.Verb != api.Stop && c.Verb != api.Start {
		err := r.commandTasks(ctx, c, send)
		if errors.Is(err, control.ErrNoMatch) {
			return fmt.Errorf("job %s has no launch running; `reconcile dispatch %[1]s` makes one", job)
		}
		return err
	}
	if r.ending() {
		return errStopping
	}
	changed, err := r.graph.StopLaunching(job, c.Verb == api.Stop)
	if err != nil {
		return err
	}
	r.awaitLauncher(ctx, job)
	o := api.Outcome{Address: string(loop.LaunchesAddress(job)), Result: api.Down}
	if c.Verb == api.Start {
		if o.Result = api.Accepted; !changed {
			o.Result, o.Detail = api.Unneeded, "it is not stopped, and `reconcile dispatch "+job+"` launches it now"
		}
		return send(o)
	}
	if err := r.commandTasks(ctx, c, send); err != nil && !errors.Is(err, control.ErrNoMatch) {
		return err
	}
	return send(o)
}

// judgeLaunch is for a task that has left the engine with its launch.
func judgeLaunch(a loop.Address, g goal, views snapshot) verdict {
	if g == untilDown {
		return reached(api.Down)
	}
	p := a.Parts()
	s, _ := views[loop.LaunchesAddress(p.Job)].Output.(*launches.State)
	i := -1
	if s != nil {
		i = slices.IndexFunc(s.Launches, func(r launches.Result) bool { return r.ID == p.Launch })
	}
	switch {
	case i < 0:
		return failed("its launch has ended, and the result is no longer kept")
	case s.Launches[i].Outcome == "":
		return verdict{moving: true} // the result is about to be told
	}
	return verdict{Outcome: outcomeOfLaunch(p.Job, s.Launches[i])}
}

// outcomeOfLaunch is for whoever waited for a launch to complete.
func outcomeOfLaunch(job string, r launches.Result) api.Outcome {
	l := publicLaunch(job, r)
	if l.Result == api.Down {
		l.Result, l.Error = api.Unhealthy, "it was stopped before it had completed"
	}
	return api.Outcome{Address: l.Name, Result: l.Result, Detail: l.Error, ExitStatus: l.ExitStatus}
}

// stopByHand stops the tasks of a selector. In launches that holds for those that run, and no later one.
func (r *runner) stopByHand(tasks []loop.Address, selector task.Selector) error {
	for _, a := range slices.CompactFunc(slices.Clone(tasks), func(a, b loop.Address) bool { return a.Parts().Launch == b.Parts().Launch }) {
		selector.Launch = a.Parts().Launch
		if err := r.graph.Tasks.SetStopped(selector, true); err != nil {
			return err
		}
	}
	return nil
}

// describeLaunches completes the row of a job's launcher. A periodic job has failed for as
// long as its last launch has. Whoever dispatched a parameterized one is to see to its result.
func describeLaunches(r api.Resource, s *launches.State) api.Resource {
	var last api.Launch
	for _, result := range s.Launches {
		l := publicLaunch(loop.Address(r.Address).Job(), result)
		if r.Launches = append(r.Launches, l); l.Result == api.Completed || l.Result == api.Unhealthy {
			last = l
		}
	}
	switch {
	case r.Error != "":
	case s.Stopped:
		r.State, r.Reason, r.NextAt = api.Stopped, string(event.StoppedByHand), time.Time{}
	case s.Periodic && last.Result == api.Unhealthy:
		r.State, r.Reason, r.Error = api.Failed, string(event.LaunchFailed), "its last launch failed: "+last.Error
	}
	return r
}

var launchResults = map[launches.Outcome]api.Result{launches.Completed: api.Completed, launches.Failed: api.Unhealthy, launches.Stopped: api.Down}

func publicLaunch(job string, r launches.Result) api.Launch {
	l := api.Launch{Name: loop.LaunchName(job, r.ID), Result: launchResults[r.Outcome], StartedAt: r.StartedAt, EndedAt: r.EndedAt, Error: r.Failure}
	if r.ExitCode != 0 || r.ExitSignal != "" {
		l.ExitStatus = shellStatus(r.ExitCode, r.ExitSignal)
	}
	return l
}
