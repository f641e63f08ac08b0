package task

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// lastStart is what a process that is gone was started with. It is never changed in place.
type lastStart struct {
	Spec string `json:"spec"`

	// Given is kept only for a task that ends by itself.
	Given map[loop.Address]given `json:"given,omitempty"`
}

func (d *decision) lastStartOf(proc *process) *lastStart {
	last := &lastStart{Spec: proc.Spec}
	if d.def != nil && !d.def.longLived() && len(proc.Given) > 0 {
		last.Given = map[loop.Address]given{}
		for address, had := range proc.Given {
			last.Given[address] = given{Version: had.Version}
		}
	}
	return last
}

func (d *Definition) reruns() bool { return d.Task.Spec.Rerun }

// sinceLastStart returns what has changed since a task with rerun last started.
func (d *decision) sinceLastStart() pending {
	var was process
	if last := d.record.Last; last != nil {
		was.Spec, was.Given = last.Spec, last.Given
	}
	return pendingFor(&was, d.def.digest(), d.inputs)
}

// onStandby reports whether a change would run the task again. A prestart or poststart task
// has no more to do once its main tasks are done.
func (d *decision) onStandby() bool {
	if !d.def.reruns() || !d.causeToEnd(d.def).None() {
		return false
	}
	return !d.def.isHook() || slices.ContainsFunc(d.def.order.mains, func(main *Definition) bool {
		return main.reruns() || !d.peer(main.Task.Address).Completed
	})
}

// rerunIfDue has a task that has ended start again for a change, whether it ended well or not.
func (d *decision) rerunIfDue() {
	r := &d.record
	if (!r.Ended && d.refused == nil) || !d.onStandby() {
		return
	}
	p := d.sinceLastStart()
	if len(p.actions) == 0 || len(d.lacking(true)) > 0 {
		d.pass.status.Standby = true
		return
	}
	all := action{redefined: p.actions[0].redefined}
	for _, a := range p.actions {
		all.inputs = append(all.inputs, a.inputs...)
	}
	why, causes := all.why()
	d.revive()
	r.Resume = new(newStop(toRestart, why, causes...))
	r.Resume.At, d.rerunAt = d.now, d.now.Add(max(resource.Scale(p.splay, d.chance.Fraction()), d.stormDelay(why)))
}

// stormDelay slows a task whose inputs change whenever it runs, which they may do because it does.
func (d *decision) stormDelay(why event.Cause) time.Duration {
	if exit := d.record.LastExit; exit == nil || resource.Elapsed(d.now, exit.At, stormAge) {
		d.quickRestarts = 0
	}
	if d.quickRestarts++; d.quickRestarts <= stormBurst {
		return 0
	}
	if d.quickRestarts == stormBurst+1 {
		d.emit(event.Event{Type: event.Warning, Reason: event.RestartStorm, Form: "{label}: its inputs change as soon as it has run, so its runs are slowed: {detail}", Detail: why.Text})
	}
	return min(minDelay<<min(d.quickRestarts-stormBurst-1, 8), maxDelay)
}

// describeRerun returns what the tasks that follow this one go by.
func (d *decision) describeRerun() *resource.Rerun {
	if d.def == nil || !d.def.reruns() {
		return nil
	}
	s := &resource.Rerun{Succeeded: d.record.Succeeded, OriginsKnown: true}
	s.CaughtUp = d.pass.status.Completed && len(d.sinceLastStart().actions) == 0
	for _, in := range d.inputs {
		switch v := in.current.Value; {
		case in.Change.Mode == jobspec.Noop:
		case v == nil || slices.Contains(v.Origins, resource.UnknownOrigin):
			s.CaughtUp, s.OriginsKnown = false, false
		default:
			s.CaughtUp, s.Origins = s.CaughtUp && !v.Outdated && v.Upcoming == nil, append(s.Origins, v.Origins...)
		}
	}
	return s
}

func (d *decision) rerunOf(other *Definition) resource.Rerun {
	if s := d.peer(other.Task.Address).Rerun; s != nil {
		return *s
	}
	return resource.Rerun{}
}

// caughtUp reports whether a task with rerun has ended well on all that has changed so far.
func (d *decision) caughtUp(other *Definition, origins []resource.Origin) bool {
	settled := d.settledAt(other.Task.Address)
	return d.rerunOf(other).RanOn(origins) && settled
}

// origins lists what the task's inputs read.
func (d *decision) origins() (all []resource.Origin) {
	for _, in := range d.inputs {
		if v := in.current.Value; v != nil {
			all = append(all, v.Origins...)
		}
	}
	return all
}

// changesIn returns what made the upcoming outputs differ.
func changesIn(upcoming []input) (origins []resource.Origin, edited bool) {
	for _, in := range upcoming {
		origins, edited = append(origins, in.upcoming().Changed...), edited || in.upcoming().Edited
	}
	return origins, edited
}

// behindReruns lists the tasks with rerun that a change reaches too, and that have yet to
// succeed on it. An edit of the job files is one change, wherever in them it is.
func (d *decision) behindReruns(upcoming []input, redefined bool) (behind []string) {
	origins, edited := changesIn(upcoming)
	if edited = edited || redefined; (!edited && len(origins) == 0) || !d.pacing.Awaits() {
		return nil
	}
	for _, other := range d.def.order.reruns {
		if (edited || d.rerunOf(other).Reads(origins)) && !d.caughtUp(other, origins) {
			behind = append(behind, string(other.Task.Address))
		}
	}
	return behind
}

// rerunFor returns a task with rerun that has run for the same change, or nil.
func (d *decision) rerunFor(upcoming []input) *Definition {
	origins, edited := changesIn(upcoming)
	for _, other := range d.def.order.reruns {
		exit := d.peer(other.Task.Address).LastExit
		if d.rerunOf(other).Reads(origins) || (edited && exit != nil && !exit.At.Before(d.pendingSince)) {
			return other
		}
	}
	return nil
}
