package task

import (
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

var (
	engineStopping = event.EngineStopping.Because("the engine is stopping")
	stoppedByHand  = event.StoppedByHand.Because("it was stopped by hand")
)

// dismissal says whether a task has left its job or was stopped by hand, and why.
func (d *decision) dismissal(def *Definition) (Dismissal, event.Cause) {
	switch byHand := d.stopped.dismissal(def); {
	case byHand == Alone && def.isPoststop(): // also one that is leaving, as it may hang
		return Alone, stoppedByHand
	case def.Leaving != NotDismissed:
		return def.Leaving, event.NotInJob
	case byHand != NotDismissed:
		return byHand, stoppedByHand
	}
	return NotDismissed, event.Cause{}
}

// windingDown reports whether a task is on its way out with its whole instance.
func (d *decision) windingDown(def *Definition) bool {
	how, _ := d.dismissal(def)
	return d.phase != Running || how == WithInstance
}

// hasEnded reports whether another task has ended, as far as def is concerned. One
// that was stopped by hand may well come back, and takes no other task with it. Nor does a
// main task that waits to be run again.
func (d *decision) hasEnded(def, other *Definition) bool {
	s := d.peer(other.Task.Address)
	return s.Ended && (!s.Dismissed || d.windingDown(def)) && (!s.Standby || other.isHook())
}

// causeToEnd says why a task should not run any more, if that is so. Each task can work
// that out for the others, which is how they agree on an order without talking.
func (d *decision) causeToEnd(def *Definition) event.Cause {
	how, why := d.dismissal(def)
	o := def.order
	switch {
	case d.phase == Killing:
		return engineStopping
	case def.isPoststop() && how != Alone:
		return event.Cause{} // it cleans up after the others, whatever ended them
	case how != NotDismissed:
		return why
	case d.phase != Running:
		return engineStopping
	case o.leader != nil && d.hasEnded(def, o.leader):
		return event.DependencyEnded.Because("its leader ended")
	case len(o.serves) > 0 && !slices.ContainsFunc(o.serves, func(main *Definition) bool { return !d.hasEnded(def, main) }):
		return event.DependencyEnded.Because("its main tasks ended")
	}
	return event.Cause{}
}

// unwanted is causeToEnd for the task itself.
func (d *decision) unwanted() event.Cause {
	if d.def == nil {
		return event.NotInJob
	}
	if why := d.causeToEnd(d.def); !why.None() {
		return why
	}
	if d.heldByDenial() {
		return jobDenied
	}
	if d.def.isPoststop() && d.record.state() == down && !d.record.MainRan && d.noMainRan() {
		return event.NotNeeded.Because("no main task ran")
	}
	return event.Cause{}
}

// noteMains has a poststop task remember that a main task has run.
func (d *decision) noteMains() {
	ran := func(main *Definition) bool {
		return main.lifecycle().Hook == jobspec.Main && d.peer(main.Task.Address).Started
	}
	if o := d.def.order; d.def.isPoststop() && !d.record.MainRan &&
		(slices.ContainsFunc(o.formerMains, ran) || slices.ContainsFunc(o.startAfter, func(g gate) bool { return g.until == ended && ran(g.Definition) })) {
		d.record.MainRan, d.dirty = true, true
	}
}

func (d *decision) mayStillRun(other *Definition) bool {
	s := d.peer(other.Task.Address)
	return s.Unknown || s.MayRun()
}

func (d *decision) noMainRan() bool {
	if slices.ContainsFunc(d.def.order.formerMains, d.mayStillRun) {
		return false
	}
	var mains bool
	for _, g := range d.def.order.startAfter {
		if g.until == ended && g.lifecycle().Hook == jobspec.Main {
			if mains = true; d.peer(g.Task.Address).Started || !d.hasEnded(d.def, g.Definition) {
				return false
			}
		}
	}
	return mains
}

// gates lists the tasks that this one cannot start ahead of. It returns an error
// if one of them will never get there.
func (d *decision) gates() (waiting []string, err error) {
	for _, g := range d.def.order.startAfter {
		if d.startsAheadOf(g) {
			continue
		}
		s, over := d.peer(g.Task.Address), d.hasEnded(d.def, g.Definition)
		how, _ := d.dismissal(g.Definition)
		switch {
		case g.until != ended && !d.pacing.Awaits():
		case s.Dismissed && how == NotDismissed: // it has yet to learn that it is back, and may run again
			waiting = append(waiting, string(g.Task.Address))
		case g.until == ready && s.Ready && !s.RestartDue, g.until == started && d.hasStarted(g.Definition, s), g.until == ended && over:
		case g.until == completed && s.Completed && g.reruns() && !d.caughtUp(g.Definition, d.origins()):
			waiting = append(waiting, string(g.Task.Address))
		case g.until == completed && s.Completed:
		case over && (s.Failed || !g.endsWith(d.def)):
			return nil, event.DependencyEnded.Wrap(fmt.Errorf("it cannot start, as %s has ended and never was ready", g.Task.Address))
		default:
			waiting = append(waiting, string(g.Task.Address))
		}
	}
	for _, main := range d.def.order.formerMains {
		if d.mayStillRun(main) {
			waiting = append(waiting, string(main.Task.Address))
		}
	}
	for _, cleanup := range d.def.order.cleanups {
		mayBeStarting := d.record.Started && d.busy(cleanup.Task.Address)
		if s := d.peer(cleanup.Task.Address); mayBeStarting || s.MayRun() || (s.Restarting && d.record.Resume == nil) || (s.Unknown && d.record.Started) {
			waiting = append(waiting, string(cleanup.Task.Address))
		}
	}
	return waiting, nil
}

// startsAheadOf reports whether a task that has run before may pass a gate unasked.
func (d *decision) startsAheadOf(g gate) bool {
	if g.until == completed && g.reruns() {
		// The files that it has are those for which the other task has run.
		return d.keepsFiles() && d.rerunOf(g.Definition).Succeeded
	}
	return d.record.Resume != nil && !d.def.reruns() && !d.restartsAfter(g)
}

// hasStarted reports whether a main task has had the start that this one follows, and not
// just an earlier one.
func (d *decision) hasStarted(main *Definition, s resource.TaskState) bool {
	if d.record.Resume != nil {
		return s.ProcessID != "" && !s.Stopping && !d.restartsSoon(main, s)
	}
	return s.Started && !s.Dismissed && !s.Behind
}

// instanceIsBack reports whether a poststop task whose start is still open has been overtaken
// by a task that it was to follow. It lists those of them that have yet to say.
func (d *decision) instanceIsBack() (back bool, unknown []string) {
	for _, g := range d.def.order.startAfter {
		switch {
		case g.until != ended || d.record.Resume != nil:
		case d.peer(g.Task.Address).Unknown:
			unknown = append(unknown, string(g.Task.Address))
		case !d.hasEnded(d.def, g.Definition):
			return true, nil
		}
	}
	return false, unknown
}

// mainRunsAgain reports whether a poststop task that has ended has more to clean up after.
func (d *decision) mainRunsAgain() bool {
	return d.def.isPoststop() && slices.ContainsFunc(d.def.order.startAfter, func(g gate) bool {
		return g.until == ended && d.peer(g.Task.Address).ProcessID != ""
	})
}

// restartsAfter reports whether a task in the middle of a restart waits at a gate. It
// does so only for a task of its own instance that is being started again too.
func (d *decision) restartsAfter(g gate) bool {
	if !d.def.sharesInstance(g.Definition) {
		return false
	}
	s := d.peer(g.Task.Address)
	return s.Unknown || d.restartsSoon(g.Definition, s) || s.Restarting || (g.until == completed && !s.Ended)
}

// restartsSoon reports whether another task's process is about to be restarted.
func (d *decision) restartsSoon(def *Definition, s resource.TaskState) bool {
	return s.ProcessID != "" && (s.RestartDue || (def.Outdates(&s) && !s.RestartBlocked && !def.isPoststop()))
}

// aheadInStopping lists the tasks that must be down before this one is stopped. Only
// one that is on its way down too is worth waiting for.
func (d *decision) aheadInStopping(purpose purpose) (ahead []string) {
	if d.def == nil || d.phase == Killing || purpose == toFail {
		return nil
	}
	for _, other := range d.def.order.stopAfter {
		sibling := d.def.sharesInstance(other)
		if purpose == toRestart && (!sibling || !d.pacing.Awaits()) {
			continue
		}
		// A start that is under way shows in its state only when its pass has ended.
		ends := !d.causeToEnd(other).None()
		mayBeStarting := ends && d.busy(other.Task.Address)
		s := d.peer(other.Task.Address)
		denied := d.jobIsDenied() && other.scope() == d.def.scope() && !s.Spared && other.longLived()
		if s.Unknown || mayBeStarting || (s.MayRun() && (s.Stopping || denied || ends || (purpose == toRestart && d.restartsSoon(other, s)))) {
			ahead = append(ahead, string(other.Task.Address))
		}
	}
	return ahead
}

// portsTaken lists the tasks whose processes hold a port that this one is to have, and
// that must let go of it first. The tasks that the job has in one instance share theirs.
func (d *decision) portsTaken() (by []string) {
	for _, port := range d.def.hostPorts() {
		for _, holder := range d.portHolders(port) {
			if !d.def.staysWith(holder) && d.def.Leaving == NotDismissed && d.pacing.Awaits() {
				d.peer(holder) // to be woken when it lets go
				by = append(by, fmt.Sprintf("port %d, which %s holds", port, holder))
			}
		}
	}
	return by
}
