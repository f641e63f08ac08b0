package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// State sums up a resource.
type State string

// The states. Running and Exited are for tasks.
const (
	Pending State = "pending" // it waits for something, and has nothing to offer yet
	Ready   State = "ready"
	Stale   State = "stale" // it cannot be brought up to date, and its last good output stands
	Failed  State = "failed"
	Running State = "running"
	Exited  State = "exited"
)

// Status is the state of every resource, by address.
type Status struct {
	Resources []Resource `json:"resources"`
}

// Resource is the state of one resource. It never holds a secret.
type Resource struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`
	State   State  `json:"state"`

	// Reason is a fixed code for why it is in that state.
	Reason string `json:"reason"`

	IssuedAt  time.Time `json:"issued_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	NextAt    time.Time `json:"next_at,omitzero"` // of its next renewal, step or retry

	// Step is where the rotation of a signer or an issuer stands.
	Step       string   `json:"step,omitempty"`
	WaitingFor []string `json:"waiting_for,omitempty"`
	Error      string   `json:"error,omitempty"`

	// The rest is for tasks.
	PID        int       `json:"pid,omitempty"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	Restored   bool      `json:"restored,omitempty"`
	Healthy    bool      `json:"healthy,omitempty"`
	Restarts   int       `json:"restarts,omitempty"`
	Owed       []string  `json:"owed,omitempty"`
	ExitCode   *int      `json:"exit_code,omitempty"`
	ExitSignal string    `json:"exit_signal,omitempty"`
}

// Troubled reports whether a resource is stale or failed, or a task with an error.
func (r Resource) Troubled() bool {
	return r.State == Stale || r.State == Failed || (r.Kind == resource.TaskKind && r.Error != "")
}

// Within keeps one job, group, task or resource, and what belongs to it. It takes
// any run of whole parts of an address.
func (s Status) Within(address string) Status {
	s.Resources = slices.DeleteFunc(slices.Clone(s.Resources), func(r Resource) bool { return !loop.Address(r.Address).Has(address) })
	return s
}

func (r *runner) status() Status {
	status, now := Status{Resources: []Resource{}}, r.env.Now()
	ended := map[loop.Address]bool{} // a task comes before its inputs
	for _, v := range r.graph.Loop.Views() {
		if v.Kind == "" {
			continue
		}
		if t, ok := v.Output.(*resource.TaskState); ok {
			ended[v.Address] = t.Ended
		}
		if value, ok := v.Output.(*resource.Value); ok && (value.Revoked || (value.Expired(now) && ended[v.Address.Task()])) {
			v.Output = nil // no task needs it, so its end is no failure
		}
		status.Resources = append(status.Resources, r.conceal().resource(explain(describe(v, now), v, now)))
	}
	// Task output is being lost, though no resource may need a write for days.
	if err := datadir.Trouble(r.config.DataDir); err != nil {
		status.Resources = append(status.Resources, Resource{Address: "data_dir", Kind: "data_dir", State: Failed, Reason: string(event.DiskFailing), Error: err.Error()})
	}
	// Everything runs, but not as the files say, and a new engine may not start on them.
	if refusal := r.refusal.Load(); refusal != nil {
		status.Resources = append(status.Resources, Resource{Address: jobFilesAddress, Kind: "engine", State: Stale, Reason: string(event.ReloadRefused), Error: *refusal})
	}
	return status
}

func describe(v loop.View, now time.Time) Resource {
	r := Resource{Address: string(v.Address), Kind: v.Kind, NextAt: v.NextAt, WaitingFor: v.Waiting}
	if v.Err != nil {
		r.Error = v.Err.Error()
	}
	if t, ok := v.Output.(*resource.TaskState); ok {
		return describeTask(r, t)
	}
	if h, ok := v.Output.(*resource.Health); ok && !h.Passing {
		r.State = Failed
		return r
	}
	if d, ok := v.Output.(resource.Describer); ok {
		description := d.Describe()
		r.IssuedAt, r.ExpiresAt, r.Step = description.IssuedAt, description.ExpiresAt, description.Step
	}
	switch {
	case !r.ExpiresAt.IsZero() && !now.Before(r.ExpiresAt):
		if r.State = Failed; r.Error == "" {
			r.Error = "it has expired"
		}
	case errors.Is(v.Err, fault.ErrDenied), v.Err != nil && v.Output == nil && !v.Passive:
		r.State = Failed
	case v.Output == nil:
		r.State = Pending
	case v.Err != nil, len(v.Waiting) > 0 && r.Step == "":
		r.State = Stale
	default:
		r.State = Ready
	}
	return r
}

// explain adds the reason for a resource's state.
func explain(r Resource, v loop.View, now time.Time) Resource {
	reason := event.UpToDate
	t, _ := v.Output.(*resource.TaskState)
	switch {
	case v.Err != nil:
		reason = event.ReasonOf(v.Err)
	case !r.ExpiresAt.IsZero() && !now.Before(r.ExpiresAt):
		reason = event.Expired
	case r.Step != "":
		reason = event.Rotating
	case t != nil && t.Ended:
		reason = event.Completed
	case t != nil && len(t.Owed) > 0:
		reason = event.InputChanged
	case t != nil && t.Behind:
		reason = event.WaitingForTask
	case r.State == Pending, r.State == Stale, len(v.Waiting) > 0:
		reason = event.InputMissing
	}
	r.Reason = string(reason)
	return r
}

func describeTask(r Resource, t *resource.TaskState) Resource {
	r.PID, r.StartedAt, r.Restored, r.Healthy, r.Restarts, r.Owed = t.PID, t.StartedAt, t.Restored, t.Ready, t.Restarts, t.Owed
	if exit := t.LastExit; exit != nil {
		if r.ExitSignal = exit.Signal; exit.Code >= 0 {
			r.ExitCode = &exit.Code
		}
	}
	switch {
	case t.ProcessID != "":
		r.State = Running
	case t.Failed:
		r.State = Failed
	case t.Ended:
		r.State = Exited
	case r.Error != "":
		r.State = Failed
	default:
		r.State = Pending
	}
	return r
}
