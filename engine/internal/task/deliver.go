package task

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// maxSettle is how long a task waits for what is upstream of it to come to rest.
	maxSettle = 2 * time.Second

	// minAge gives a new process the time to install its signal handlers.
	minAge = time.Second

	// maxCovered is how long a signal or script waits for a restart that would cover it.
	maxCovered = time.Minute
)

// whileRunning looks after a running process.
func (d *decision) whileRunning() command {
	if why := d.unwanted(); !why.None() {
		if ahead := d.aheadInStopping(); len(ahead) > 0 {
			d.pass.status.Ready = d.ready
			return d.conclude(loop.Result{Waiting: ahead})
		}
		return d.beginStop(newStop(toEnd, why))
	}
	failing, unhealthy := d.checkHealth()
	switch {
	case unhealthy != "":
		return d.beginStop(newStop(toFail, event.CheckFailed.Because(unhealthy)))
	case d.restartByHand:
		if lacking := d.lacking(false); len(lacking) > 0 {
			d.restartByHand = false
			return d.fail(fmt.Errorf("not restarted, as it could not start again without %s", lacking[0].Address))
		}
		return d.beginStop(newStop(toRestart, event.AskedFor, event.AskedFor))
	}
	d.pass.failingChecks = failing
	return d.deliver()
}

// deliver takes the actions that are pending, once it is time to.
func (d *decision) deliver() command {
	if len(d.signalByHand) > 0 {
		return signal{d.signalByHand[0], true}
	}
	p := pendingFor(d.record.Process, d.def.digest(), d.inputs)
	if len(p.actions) == 0 {
		d.pendingSince, d.settleSince = time.Time{}, time.Time{}
		return d.delivered(loop.Result{})
	}
	for _, a := range p.actions {
		d.pass.status.Owed = append(d.pass.status.Owed, a.String())
	}
	if d.pendingSince.IsZero() || d.now.Before(d.pendingSince) {
		d.pendingSince, d.splay = d.now, d.chance.Fraction()
	}

	due := d.pendingSince.Add(resource.Scale(resource.Patience(p.splay, d.pendingSince, p.expires), d.splay))
	if !p.isRestart() {
		due = d.whenOldEnough(due)
	}
	if d.pacing.Holds(d.now, due) {
		return d.delivered(loop.Result{WakeAt: due})
	}
	if until := d.settle(p.expires); !until.IsZero() {
		return d.delivered(loop.Result{WakeAt: until})
	}
	if p.isRestart() {
		return d.restart(p.actions[0])
	}
	d.pass.status.Owed, d.pass.actions = nil, p.actions
	return d.notify()
}

// delivered is conclude for a process that runs on.
func (d *decision) delivered(result loop.Result) command {
	result.Waiting = slices.Concat(result.Waiting, d.pass.failingChecks)
	return d.conclude(result)
}

// whenOldEnough puts a signal or script off until the process can handle it.
func (d *decision) whenOldEnough(due time.Time) time.Time {
	if born := d.record.Process.StartedAt; !resource.Elapsed(d.now, born, minAge) && born.Add(minAge).After(due) {
		return born.Add(minAge)
	}
	return due
}

// settle returns when to look again if something upstream is still at work, or zero.
func (d *decision) settle(expires time.Time) time.Time {
	if d.settleSince.IsZero() || d.now.Before(d.settleSince) {
		d.settleSince = d.now
	}
	until := d.settleSince.Add(resource.SettleTime(maxSettle, d.settleSince, expires))
	if d.now.Before(until) && !d.settled() {
		return until
	}
	d.settleSince = time.Time{}
	return time.Time{}
}

func (d *decision) restart(a action) command {
	// A process that could not be started again is better left running.
	if lacking := d.lacking(a.redefined); len(lacking) > 0 {
		var wait loop.Result
		for _, in := range lacking {
			wait.Waiting = append(wait.Waiting, string(in.Address))
		}
		return d.whileHeldBack(wait)
	}
	if claim := d.claim(); claim.Limit > 0 && d.pacing.Awaits() {
		return takeTurn{claim: claim}
	}
	return d.beginRestart()
}

func (d *decision) beginRestart() command {
	why, causes := pendingFor(d.record.Process, d.def.digest(), d.inputs).actions[0].why()
	s := newStop(toRestart, why, causes...)
	s.OwedAt = d.pendingSince
	return d.beginStop(s)
}

// pendingBy returns what is pending for the inputs whose change_mode is restart, or for the others.
func (d *decision) pendingBy(restart bool) pending {
	proc := d.record.Process
	return pendingFor(proc, proc.Spec, slices.DeleteFunc(slices.Clone(d.inputs), func(in input) bool {
		return (in.Change.Mode == jobspec.ModeRestart) != restart
	}))
}

// whileHeldBack delivers what needs no restart to a process whose restart is slow to
// come. Otherwise one renewed certificate would push every instance past a halted roll.
func (d *decision) whileHeldBack(wait loop.Result) command {
	p := d.pendingBy(false)
	if len(p.actions) == 0 {
		return d.delivered(wait)
	}
	if due := d.whenOldEnough(d.pendingSince.Add(resource.Patience(maxCovered, d.pendingSince, p.expires))); d.now.Before(due) {
		wait.WakeBy(due)
		return d.delivered(wait)
	}
	d.pass.actions, d.pass.restartWait = p.actions, wait
	return d.notify()
}

// notify sends the next of the pass's signals, or runs the next of its scripts.
func (d *decision) notify() command {
	if len(d.pass.actions) == 0 {
		if d.pass.status.Owed == nil {
			d.pendingSince = time.Time{}
		}
		result := d.pass.restartWait
		result.Err = errors.Join(d.pass.failures...)
		return d.delivered(result)
	}
	if change := d.pass.actions[0].change; change.Mode == jobspec.ModeScript {
		return script{change.Script}
	}
	return signal{name: d.pass.actions[0].change.Signal}
}

func (d *decision) signalled(c signal, o outcome) command {
	proc := d.record.Process
	proc.Signal, proc.SignalledAt, d.dirty = c.name, o.began, true
	if !c.byHand {
		return d.acted(o)
	}
	if d.signalByHand = d.signalByHand[1:]; o.err != nil {
		d.signalByHand = nil
		return d.fail(o.err)
	}
	if o.done {
		d.emit(event.Event{Type: event.Signalled, Form: signalledForm, Signal: c.name, Causes: event.AskedFor.List()})
	}
	return d.deliver()
}

const signalledForm = "signalled {label} with {signal}: {cause}"

// acted records the versions that were read before an action was taken: a change that
// came meanwhile stays pending.
func (d *decision) acted(o outcome) command {
	a := d.pass.actions[0]
	d.pass.actions = d.pass.actions[1:]
	if a.change.FailOnError && errors.Is(o.err, errScript) {
		return d.beginStop(newStop(toFail, event.CauseOf(o.err)))
	}
	if d.pass.failures = append(d.pass.failures, o.err); !o.done {
		d.pass.status.Owed = append(d.pass.status.Owed, a.String())
		return d.notify()
	}
	d.record.Process.give(a.inputs)
	d.dirty = true

	why, causes := a.why()
	e := event.Event{Reason: why.Reason, Direct: why.List(), Causes: causes, Delay: o.ended.Sub(d.pendingSince)}
	if a.change.Mode == jobspec.ModeSignal {
		e.Type, e.Form, e.Signal = event.Signalled, signalledForm, a.change.Signal
	} else {
		e.Type, e.Form, e.Command = event.Scripted, "ran {command} in {label}: {cause}", a.change.Script.Command
	}
	d.emit(e)
	return d.notify()
}
