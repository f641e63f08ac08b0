package task

import (
	"cmp"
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

	// After stormBurst restarts in a row, each for a change that came before the process
	// was stormAge old, the next ones back off as after a failure.
	stormBurst = 10
	stormAge   = 2 * time.Second
)

// whileRunning looks after a running process.
func (d *decision) whileRunning() command {
	if why := d.unwanted(); !why.None() {
		return d.beginStop(newStop(toEnd, why))
	}
	if d.record.Process.External {
		if next := d.whileHeld(); next != nil {
			return next
		}
	}
	var unhealthy string
	if d.pass.failingChecks, unhealthy = d.checkHealth(); unhealthy != "" {
		return d.beginStop(newStop(toFail, event.CheckFailed.Because(unhealthy)))
	}
	return d.deliver()
}

// pending returns what the process has yet to be given. A poststop task is never restarted
// for a change, or one whose inputs keep changing would never get to its end. One with
// rerun is left to finish, and runs again.
func (d *decision) pending() pending {
	if d.def.isPoststop() && d.record.Process.Asked == 0 {
		return d.pendingBy(false)
	}
	if d.def.reruns() && d.record.Process.Asked == 0 {
		return pending{}
	}
	return pendingFor(d.record.Process, d.def.digest(), d.inputs).with(d.upcomingForRestart(), d.record.Process)
}

// deliver takes the actions that are pending, once it is time to.
func (d *decision) deliver() command {
	if r := d.asked(isSignal); r != nil {
		return signal{r.Signal, true}
	}
	d.takeOutsideTurn()
	p := d.pending()
	if d.record.Untried && !p.isRestart() {
		d.record.Untried, d.dirty = false, true
	}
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

	if p.actions[0].byHand {
		return d.restart(p.actions[0])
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
		if wait := d.checkStorm(p); wait != nil {
			d.pass.status.RestartBlocked = true
			return d.whileHeldBack(*wait)
		}
		return d.restart(p.actions[0])
	}
	d.pass.status.Owed, d.pass.actions = nil, p.actions
	return d.notify()
}

// delivered is conclude for a process that runs on.
func (d *decision) delivered(result loop.Result) command {
	result.Waiting = slices.Concat(result.Waiting, d.pass.behind, d.pass.failingChecks)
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
	if !d.settled() {
		if d.now.Before(until) {
			return until
		}
		d.pass.unsettled = d.unsettledInputs()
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
		d.pass.status.RestartBlocked = true
		return d.whileHeldBack(wait)
	}
	if a.byHand {
		d.forgiveRejection()
	}
	upcoming, atOnce := d.upcomingForRestart(), d.record.Process.Asked == Restart
	if behind := d.behindReruns(upcoming, a.redefined); len(behind) > 0 && atOnce {
		return d.beginRestart()
	} else if len(behind) > 0 && (a.redefined || !d.pendingBy(true).isRestart()) {
		d.pass.status.RestartBlocked = true
		return d.whileHeldBack(loop.Result{Waiting: behind})
	}
	d.pass.status.RestartDue = true
	if claim := d.claim(); claim.Limit > 0 && d.pacing.Awaits() && (!atOnce || len(upcoming) > 0) {
		return takeTurn{claim: claim}
	}
	return d.restartOnNewFiles()
}

// checkStorm slows the restarts of a task whose inputs change whenever it starts, which
// they may do because it does. It returns nil once the task may restart.
func (d *decision) checkStorm(p pending) *loop.Result {
	born := d.record.Process.StartedAt
	if p.actions[0].redefined || resource.Elapsed(d.pendingSince, born, stormAge) {
		d.quickRestarts = 0
	}
	if d.quickRestarts < stormBurst {
		return nil
	}
	delay := min(minDelay<<min(d.quickRestarts-stormBurst, 8), maxDelay)
	due := born.Add(delay)
	// What expires before long is renewed for a reason of its own.
	if resource.Patience(delay, d.pendingSince, p.expires) < delay || resource.Elapsed(d.now, born, delay) || !d.pacing.Holds(d.now, due) {
		return nil
	}
	why, _ := p.actions[0].why()
	err := event.RestartStorm.Wrap(fmt.Errorf("its inputs change as soon as it starts, so its restarts are slowed: %s", why.Text))
	if d.quickRestarts == stormBurst {
		d.tell(event.Event{Type: event.Warning, Form: "{label}: {error}", Err: err})
	}
	return &loop.Result{WakeAt: due, Err: err, Passive: true}
}

func (d *decision) beginRestart() command {
	why, causes := d.pending().actions[0].why()
	s := newStop(toRestart, why, causes...)
	s.OwedAt = d.pendingSince
	return d.beginStop(s)
}

// pendingBy returns what is pending for the inputs whose change_mode is restart, or for the others.
func (d *decision) pendingBy(restart bool) pending {
	proc := d.record.Process
	return pendingFor(&process{Given: proc.Given, StartedAt: proc.StartedAt}, "", slices.DeleteFunc(slices.Clone(d.inputs), func(in input) bool {
		in, _ = proc.toRepeat(in)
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
		if err := errors.Join(d.pass.failures...); err != nil {
			result.Err, result.Passive = err, false
		}
		return d.delivered(result)
	}
	switch change := d.pass.actions[0].change; change.Mode {
	case jobspec.ModeScript:
		return script{change.Script}
	case jobspec.ModeReload:
		return reloadService{}
	default:
		return signal{name: change.Signal}
	}
}

func (d *decision) signalled(c signal, o outcome) command {
	if proc := d.record.Process; !c.byHand {
		proc.Signal, proc.SignalledAt, d.dirty = c.name, o.began, true
		return d.acted(o)
	}
	r := d.asked(isSignal)
	if r.answered, r.err = true, o.err; !o.done {
		r.err = cmp.Or(o.err, errors.New("it is not running"))
	} else {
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
		if _, isScript := o.of.(script); isScript && o.err == nil {
			// The process has gone, or is to stop. The next pass sees to that first.
			for _, a := range d.pass.actions {
				d.pass.status.Owed = append(d.pass.status.Owed, a.String())
			}
			d.pass.actions = nil
		}
		return d.notify()
	}
	d.record.Process.give(a.inputs)
	d.record.Process.noteAction(a.inputs, o.ended)
	d.noteTry(true)
	d.dirty = true

	why, causes := a.why()
	e := event.Event{Reason: why.Reason, Direct: why.List(), Causes: causes, Delay: o.ended.Sub(d.pendingSince)}
	switch a.change.Mode {
	case jobspec.ModeSignal:
		e.Type, e.Form, e.Signal = event.Signalled, signalledForm, a.change.Signal
	case jobspec.ModeReload:
		e.Type, e.Form = event.ServiceReloaded, "reloaded {label}: {cause}"
	default:
		e.Type, e.Form, e.Command = event.Scripted, "ran {command} in {label}: {cause}", a.change.Script.Command
	}
	d.emit(e)
	return d.notify()
}
