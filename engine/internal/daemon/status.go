package daemon

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/admin"
	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

func (r *runner) engine() api.Engine { return api.Engine{Version: r.config.Version, PID: os.Getpid()} }

func (r *runner) status() api.Status {
	views, now := r.graph.Loop.Views(), r.env.Now()
	status := api.Status{Engine: r.engine(), Resources: make([]api.Resource, 0, len(views))}
	tasks := map[loop.Address]*resource.TaskState{} // a task comes before its inputs
	ports := unconfirmedIn(views)
	for _, v := range views {
		if v.Kind == "" {
			continue
		}
		if t, ok := v.Output.(*resource.TaskState); ok {
			tasks[v.Address] = t
		}
		status.Resources = append(status.Resources, r.redactor.Load().Resource(ports.mark(resourceOf(v, tasks[v.Address.Task()], now))))
	}
	status.Resources = append(status.Resources, r.ownTroubles()...)
	return status
}

// ownTroubles returns the rows that tell of the engine, and not of a node.
func (r *runner) ownTroubles() (rows []api.Resource) {
	// Task output is being lost, though no resource may need a write for days.
	if err := datadir.Trouble(r.config.DataDir); err != nil {
		rows = append(rows, api.Resource{Address: "data_dir", Kind: "data_dir", State: api.Failed, Reason: string(event.DiskFailing), Error: err.Error()})
	}
	// Everything runs, but not as the files say, and a new engine may not start on them.
	if refusal := r.refusal.Load(); refusal != nil {
		rows = append(rows, api.Resource{Address: jobFilesAddress, Kind: "engine", State: api.Stale, Reason: string(event.ReloadRefused), Error: *refusal})
	}
	return rows
}

// resourceOf returns the row of a node. Owner is the task that it is or belongs to, if any.
func resourceOf(v loop.View, owner *resource.TaskState, now time.Time) api.Resource {
	ended := owner != nil && owner.Ended
	if value, ok := v.Output.(*resource.Value); ok && (value.Revoked || (value.Expired(now) && ended)) {
		v.Output = nil // no task needs it, so its end is no failure
	}
	r := explain(describe(v, now), v, now)
	if s, ok := v.Output.(*launches.State); ok {
		return describeLaunches(r, s)
	}
	// Nothing is amiss with what a stopped task would need. A poststop task that failed is another matter.
	if ended && owner.Dismissed && !owner.Leaving && r.State != api.Ready && (v.Kind != resource.TaskKind || v.Err == nil) {
		r.State, r.Reason, r.Error, r.WaitingFor, r.NextAt = api.Stopped, string(event.StoppedByHand), "", nil, time.Time{}
	}
	return r
}

func describe(v loop.View, now time.Time) api.Resource {
	r := api.Resource{Address: string(v.Address), Kind: v.Kind, NextAt: v.NextAt, WaitingFor: v.Waiting, Progress: v.Progress.Text}
	if v.Err != nil {
		r.Error = v.Err.Error()
	}
	if t, ok := v.Output.(*resource.TaskState); ok {
		return describeTask(r, t)
	}
	if h, ok := v.Output.(*resource.Health); ok && !h.Passing {
		r.State = api.Failed
		return r
	}
	if d, ok := v.Output.(resource.Describer); ok {
		description := d.Describe()
		r.IssuedAt, r.ExpiresAt, r.Step = description.IssuedAt, description.ExpiresAt, description.Step
		r.Outside, r.Notes, r.Socket = description.Outside, description.Notes, description.Socket
	}
	switch {
	case !r.ExpiresAt.IsZero() && !now.Before(r.ExpiresAt):
		if r.State = api.Failed; r.Error == "" {
			r.Error = "it has expired"
		}
	case errors.Is(v.Err, fault.ErrDenied), v.Err != nil && v.Output == nil && !v.Passive:
		r.State = api.Failed
	case v.Output == nil:
		r.State = api.Pending
	case v.Err != nil, len(v.Waiting) > 0 && r.Step == "":
		r.State = api.Stale
	default:
		r.State = api.Ready
	}
	return r
}

// explain adds the reason for a resource's state.
func explain(r api.Resource, v loop.View, now time.Time) api.Resource {
	reason := event.UpToDate
	t, _ := v.Output.(*resource.TaskState)
	switch {
	case v.Err != nil:
		reason = event.ReasonOf(v.Err)
	case !r.ExpiresAt.IsZero() && !now.Before(r.ExpiresAt):
		reason = event.Expired
	case r.Step != "":
		reason = event.Rotating
	case r.Progress != "":
		reason = event.Downloading
	case t != nil && t.Leaving:
		reason = event.LeftJob
	case t != nil && t.Dismissed:
		reason = event.StoppedByHand
	case t != nil && t.Ended:
		reason = event.Completed
	case t != nil && len(t.Owed) > 0:
		reason = event.InputChanged
	case t != nil && t.Behind:
		reason = event.WaitingForTask
	case r.State == api.Pending, r.State == api.Stale, len(v.Waiting) > 0:
		reason = event.InputMissing
	}
	r.Reason = string(reason)
	return r
}

func describeTask(r api.Resource, t *resource.TaskState) api.Resource {
	r.PID, r.StartedAt, r.Restored, r.Healthy, r.Restarts, r.Owed = t.PID, t.StartedAt, t.Restored, t.Ready, t.Restarts, t.Owed
	r.Stopping, r.Leaving, r.Dir, r.Ports = t.Stopping, t.Leaving, t.Dir, t.Ports
	if exit := t.LastExit; exit != nil {
		if r.ExitSignal = exit.Signal; exit.Code >= 0 {
			r.ExitCode = &exit.Code
		}
	}
	switch {
	case t.Down:
		r.State, r.StartedAt = api.Failed, time.Time{}
	case t.ProcessID != "":
		r.State = api.Running
	case t.Failed:
		r.State = api.Failed
	case t.Ended:
		r.State = api.Exited
	case r.Error != "":
		r.State = api.Failed
	default:
		r.State = api.Pending
	}
	return r
}

// summaryGap is the least time between two summaries of one host.
const summaryGap = time.Second

// publishSummaries tells the other hosts how this one is, soon after each change.
func (r *runner) publishSummaries(ctx context.Context) {
	if !r.config.IsShared() {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.graph.Activity():
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(summaryGap):
		}
		r.env.Shared.Announce(shared.Statuses+r.config.Node, admin.Summarise(r.status()))
	}
}
