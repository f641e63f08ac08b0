package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/order"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

const (
	// imminent covers the short waits by which nodes let a change come to rest.
	imminent = 300 * time.Millisecond

	// orderPatience is how long a CA may be at work, which includes the spread of a DNS record.
	orderPatience = 15 * time.Minute
)

// checkOnce refuses the tasks that would be left with no engine to look after them.
func checkOnce(files *inspect.Loaded) error {
	for _, job := range files.Set.Jobs {
		if job.RunsInLaunches() {
			return fmt.Errorf("--once takes no periodic or parameterized job, and %s is one", job.Name)
		}
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				if !files.IsExternal(t.Driver) {
					return fmt.Errorf("--once takes external tasks only, and %s has the driver %s", loop.AnyInstance(job.Name, group.Name, t.Name), t.Driver)
				}
				for _, d := range graph.Declare(t) {
					if d.Served {
						return fmt.Errorf("--once exits, and the %s block of %s needs an engine to serve its socket", d.Kind, loop.AnyInstance(job.Name, group.Name, t.Name))
					}
				}
			}
		}
	}
	return nil
}

// convergence follows a run that is to end once there is nothing more to wait for.
type convergence struct {
	// The waits that have no limit of their own end when patience has passed since the run
	// began, or since a CA or a rolling restart was last at work.
	began, since time.Time
	patience     time.Duration

	// turns is how long it may take to judge a restart of every task, one after another.
	turns time.Duration

	// unconfirmed has the ports that have had their time in this run.
	unconfirmed map[loop.Address]bool
}

// converge is wait for a run with Once. It leaves the run open, so that the next one takes it
// up where it is, and no credential that a service uses is revoked in between.
func (r *runner) converge(ctx context.Context) error {
	defer r.end()
	c := convergence{began: r.env.Now(), since: r.env.Now(), unconfirmed: map[loop.Address]bool{}}
	for _, def := range r.definitions() {
		var splay time.Duration
		for _, in := range def.Inputs {
			splay = max(splay, in.Change.Splay)
		}
		c.patience = max(c.patience, def.Task.Spec.InputTimeout+splay)
		c.turns += def.Task.Group.Update.HealthyDeadline + def.Task.Group.Update.MinHealthyTime
	}
	for quiet := 0; quiet < 2; {
		select {
		case <-ctx.Done():
			return errors.New("interrupted before everything was fresh")
		case <-r.config.Stop:
			return errors.New("stopped before everything was fresh")
		case <-r.graph.Tasks.Idle():
			if r.graph.Tasks.Phase() != task.Running {
				return errors.New("stopped before everything was fresh")
			}
			return nil // a denial is told by outcome
		case <-time.After(25 * time.Millisecond):
		}
		if quiet++; !r.atRest() || c.awaits(r.graph.Loop.Views(), r.env.Now()) {
			quiet = 0
		}
	}
	return notFresh(r.status())
}

// atRest reports whether no node has a pass to come at once.
func (r *runner) atRest() bool {
	var all []loop.Address
	for _, v := range r.graph.Loop.Views() {
		all = append(all, v.Address)
	}
	settled := r.graph.Loop.Settled(all)
	return !slices.ContainsFunc(all, func(a loop.Address) bool { return !settled[a] })
}

// awaits reports whether anything is still on its way. What has failed is left to the next run.
func (c *convergence) awaits(views []loop.View, now time.Time) (awaits bool) {
	failing := map[loop.Address]bool{} // by task
	for _, v := range views {
		if v.Err != nil && v.Kind != "" {
			failing[v.Address.Task()] = true
		}
	}
	for _, v := range views {
		var open bool
		switch out := v.Output.(type) {
		case *resource.Confirmation:
			if out.Overdue && out.Repeat.IsZero() {
				c.unconfirmed[v.Address] = true
			}
			// A repeat that is due is the task's to wait for, as it may fail.
			awaits = awaits || (!out.Presented && !out.Owed && out.Repeat.IsZero() && !c.unconfirmed[v.Address])
		case *order.State:
			// A call that is due may be for the CA's advice, which is how a revocation is heard of.
			if due := !v.NextAt.IsZero() && !v.NextAt.After(now); (due || out.Pending) && now.Sub(c.began) < orderPatience {
				c.since, awaits = now, true
			}
		case *resource.TaskState:
			if onTrial(out, v.Err) && now.Sub(c.began) < orderPatience+c.turns { // an order may have come first
				c.since, awaits = now, true
			}
			open = len(out.Owed) > 0 || out.Stopping || out.Leaving || (!out.Ready && !out.Ended && !failing[v.Address])
		case *resource.Value:
			open = out.Outdated || len(v.Waiting) > 0
		case nil:
			open = len(v.Waiting) > 0 && !failing[v.Address.Task()]
		}
		if v.Progress.Advancing {
			c.since = now
		}
		soon := !v.NextAt.IsZero() && v.NextAt.Before(now.Add(imminent))
		awaits = awaits || (v.Kind != "" && v.Err == nil && (open || soon) && now.Sub(c.since) < c.patience)
	}
	return awaits
}

// onTrial reports whether a task's restart has yet to be judged, or undone. A run that left
// that to the next would have the change blamed for any stop of the service in between.
func onTrial(t *resource.TaskState, err error) bool {
	if !t.InTurn || err == nil {
		return t.InTurn
	}
	reason := event.CauseOf(err).Reason
	return reason == event.ServiceDown || (reason == event.RollHalted && t.Stopping)
}

// notFresh returns an error that lists what a run has left undone, if anything.
func notFresh(status api.Status) error {
	var lines []string
	for _, r := range status.Resources {
		switch {
		case r.Error != "":
			lines = append(lines, r.Address+": "+r.Error)
		case r.State == api.Stopped, r.Kind == api.TaskKind && slices.Equal(r.Owed, []string{owedConfirmation}):
		case len(r.Owed) > 0:
			lines = append(lines, r.Address+": it is still owed: "+strings.Join(r.Owed, ", "))
		case r.Troubled(), r.State == api.Pending:
			lines = append(lines, r.Address+": it waits for "+strings.Join(r.WaitingFor, ", "))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return fmt.Errorf("not everything is fresh:\n  %s", strings.Join(lines, "\n  "))
}
