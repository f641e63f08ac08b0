package task

import (
	"cmp"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// trial is the new files that a task with auto_revert took in its turn. It is never
// changed in place.
type trial struct {
	// Tried has the ID of each output that it took, and Good the version that it had before.
	Tried map[loop.Address]resource.Version `json:"tried"`
	Good  map[loop.Address]resource.Version `json:"good,omitempty"`

	// Spec is the definition that the good files go with.
	Spec string `json:"spec"`

	// Final says why there is no way back, if that was known from the start.
	Final string `json:"final,omitempty"`

	// Failure is why the task was reverted, once it is.
	Failure string `json:"failure,omitempty"`
}

// noteTrial records the outputs that the task takes. Files that have yet to prove themselves
// are not good, so a second change in one turn keeps the way back that the first had.
func (d *decision) noteTrial(upcoming []input, wasHealthy bool) {
	if !d.def.Task.Group.Update.AutoRevert {
		return
	}
	next := trial{Tried: map[loop.Address]resource.Version{}, Good: map[loop.Address]resource.Version{}, Spec: d.def.digest()}
	switch old := d.record.Trial; {
	case old != nil && old.Failure == "":
		next.Spec, next.Final = old.Spec, old.Final
		maps.Copy(next.Tried, old.Tried)
		maps.Copy(next.Good, old.Good)
	case old == nil && !wasHealthy:
		next.Final = "it was not healthy before the change either"
	case d.record.Process != nil:
		next.Spec = d.record.Process.Spec
	}
	if other := d.rerunFor(upcoming); other != nil {
		next.Final = string(other.Task.Address) + " has run for the change, which may have ended what the old files held"
	}
	for _, in := range upcoming {
		next.Tried[in.Address], next.Good[in.Address] = in.upcoming().ID, cmp.Or(next.Good[in.Address], in.current.Value.Version)
	}
	if next.Final != "" {
		next.Good = nil
	}
	d.record.Trial = &next
}

// whyNoRevert says why an unhealthy task cannot have its last good files back, or "" if it can.
func (d *decision) whyNoRevert() string {
	t := d.record.Trial
	switch {
	case t == nil:
		return "no new value in a template caused its restart"
	case t.Failure != "":
		return "it has been reverted once"
	case t.Final != "":
		return t.Final
	case t.Spec != d.def.digest():
		return "its definition has changed too"
	}
	for _, in := range d.inputs {
		if v := in.current.Value; t.Good[in.Address] != 0 && (v == nil || (!v.Revertible && v.Version != t.Good[in.Address])) {
			return "a credential in the old " + d.def.Task.Shorten(in.Address) + " has expired or been replaced"
		}
	}
	return ""
}

// awaitsWayBack reports whether an input has yet to say if it still has its good files, as when
// the engine has just started.
func (d *decision) awaitsWayBack() bool {
	t := d.record.Trial
	return t != nil && slices.ContainsFunc(d.inputs, func(in input) bool { return t.Good[in.Address] != 0 && !in.current.Passed })
}

// revert orders the last good files back, and reports whether it could.
func (d *decision) revert(failure string) bool {
	r := &d.record
	if r.Untried || !d.def.Task.Group.Update.AutoRevert || d.whyNoRevert() != "" {
		return false
	}
	next := *r.Trial
	next.Failure = failure
	r.Trial, d.haltedAt = &next, r.TurnAt
	if d.revive(); d.pass.status.Down {
		// It was our restart that left the service down.
		why := event.Reverted.Because("its files were reverted")
		r.Process.Stop = new(newStop(toRestart, why, why))
		r.Process.Stop.At = d.now
	}
	d.emit(event.Event{Type: event.Failed, Form: "{error}", Err: d.halt(failure + "; reverting it to its last good files")})
	return true
}

// revertAfterFailure reverts a task whose process has failed, before it can give up.
func (d *decision) revertAfterFailure() {
	r := &d.record
	if r.Trial != nil && d.phase == Running && (r.Failure != "" || r.Backoff.Why != "" || d.refused != nil) {
		d.revert(cmp.Or(r.Failure, r.Backoff.Why, "it could not be started"))
	}
}

// reverts reports whether an input has yet to put its good files back.
func (d *decision) reverts(in input) bool {
	t := d.record.Trial
	return t != nil && t.Failure != "" && t.Good[in.Address] != 0 && in.current.Value != nil && in.current.Value.Revertible
}

func (d *decision) reverting() bool { return slices.ContainsFunc(d.inputs, d.reverts) }

// rejected reports whether the task was reverted, and is still offered just what it failed on.
// It keeps its turn for that long. An input that cannot tell has not changed its offer.
func (d *decision) rejected() bool {
	t := d.record.Trial
	if t == nil || t.Failure == "" || t.Spec != d.def.digest() || !d.def.Task.Group.Update.AutoRevert {
		return false
	}
	if d.reverting() {
		return true
	}
	if slices.ContainsFunc(d.upcomingWhere(true), func(in input) bool { return in.upcoming().ID != t.Tried[in.Address] }) {
		return false
	}
	var offered bool
	for _, in := range d.inputs {
		if v := in.current.Value; t.Tried[in.Address] != 0 {
			if offered = true; v != nil && !v.Outdated && v.Upcoming == nil {
				return false
			}
		}
	}
	return offered
}

// forgiveRejection lets a task that was reverted try the same files again.
func (d *decision) forgiveRejection() {
	if t := d.record.Trial; t != nil && t.Failure != "" && !d.reverting() {
		d.record.Trial, d.dirty = nil, true
	}
}
