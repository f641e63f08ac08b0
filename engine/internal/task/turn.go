package task

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
)

// turnRetry covers a turn that is freed while the shared store cannot say so.
const turnRetry = time.Second

// checkHealth sets whether the process is ready. It returns the checks that keep
// it from being so, and why it must be restarted if check_restart says that.
func (d *decision) checkHealth() (waiting []string, unhealthy string) {
	id := d.record.Process.ID
	for _, address := range d.def.Checks {
		h := d.health(address)
		if h == nil || h.ProcessID != id || !h.Passing {
			waiting = append(waiting, string(address))
		}
		if h != nil && h.ProcessID == id && h.Restart != "" {
			unhealthy = h.Restart
		}
	}
	d.pass.status.Ready = len(waiting) == 0
	if d.pass.status.Ready && len(d.def.Checks) > 0 && !d.ready && d.described {
		d.emit(event.Event{Type: event.Ready, Form: "{label} is ready"})
	}
	return waiting, unhealthy
}

func (d *decision) claim() roll.Claim {
	t := d.def.Task
	c := roll.Claim{Group: t.Address.Group(), Instance: t.Instance.Index, Task: t.Address, Limit: t.Group.Update.MaxParallel}
	if c.Limit == 0 && t.Group.Update.AutoRevert {
		c.Limit = math.MaxInt32 // only in its turn is an instance judged
	}
	return c
}

// turnAnswered restarts the task if it has a turn, or can wait no longer for one: no
// turn is worth letting what it holds expire.
func (d *decision) turnAnswered(c takeTurn, o outcome) command {
	if c.held {
		return d.finish(d.pass.proof)
	}
	if d.awaitingTurn = true; o.done {
		d.record.Turn, d.record.TurnAt, d.dirty, d.pass.tookTurn = &c.claim, d.now, true, true
	}
	switch proc := d.record.Process; {
	case proc == nil:
		return d.turnAnsweredWhileDown(o.done)
	case proc.Down != "":
		return d.turnAnsweredWhileServiceDown(o.done)
	case o.done:
		return d.restartOnNewFiles()
	case proc.Asked == Restart:
		return d.beginRestart()
	}
	wait := loop.Result{Waiting: []string{"a turn to restart in " + c.claim.Group}, WakeAt: d.now.Add(turnRetry)}
	expires := d.pendingBy(true).with(d.upcomingForRestart(), d.record.Process).expires
	if expires.IsZero() {
		return d.whileHeldBack(wait)
	}
	latest := d.pendingSince.Add(resource.Patience(math.MaxInt64, d.pendingSince, expires))
	if wait.WakeBy(latest); d.now.Before(latest) {
		return d.whileHeldBack(wait)
	}
	d.tell(event.Event{Type: event.Warning, Reason: event.OutOfTurn, Form: "{label} restarts out of turn: what it holds would expire"})
	return d.restartOutOfTurn(expires)
}

// tendTurn gives a turn back once the restarted process has been healthy for long
// enough, and reports a roll that halts because it is not.
func (d *decision) tendTurn() command {
	turn, status := d.record.Turn, &d.pass.status
	if turn == nil {
		if d.awaitingTurn && status.Owed == nil && len(d.upcomingForRestart()) == 0 {
			d.awaitingTurn = false
			return leaveQueue{}
		}
		return d.finish(loop.Result{})
	}
	if d.def != nil && d.phase == Running && !status.Dismissed && (!status.Ended || status.Failed) {
		var done bool
		if d.pass.proof, done = d.proveHealthy(); !done {
			// The slot is lost if this host's lease lapses, and others must not take it.
			return takeTurn{claim: *turn, held: true}
		}
	}
	return releaseTurn{*turn}
}

func (d *decision) turnReleased(o outcome) command {
	if o.err != nil && d.def != nil {
		return d.finish(loop.Result{WakeAt: d.now.Add(turnRetry)})
	}
	d.record.Turn, d.record.TurnAt, d.dirty, d.awaitingTurn = nil, time.Time{}, true, false
	d.record.Untried, d.record.Trial = false, nil
	return d.finish(loop.Result{})
}

func (d *decision) proveHealthy() (loop.Result, bool) {
	r, update := &d.record, d.def.Task.Group.Update
	if d.rejected() {
		d.readySince = time.Time{}
		return loop.Result{Err: d.halt(r.Trial.Failure + "; it was reverted to its last good files"), Passive: true}, false
	}
	if r.Untried && d.pass.status.Down && len(d.upcomingForRestart()) == 0 {
		return loop.Result{}, true // it has its files, and no change starts an external service
	}
	// A process whose restart could not be begun has proved nothing by running on.
	up := r.Process != nil && !r.Process.StartedAt.IsZero() && r.Process.Stop == nil && !d.pass.tookTurn && !r.Untried
	if up && !d.pass.status.Down && (d.pass.status.Ready || update.IgnoreChecks) {
		if d.readySince.IsZero() {
			d.readySince = d.now
		}
		return loop.Result{WakeAt: d.readySince.Add(update.MinHealthyTime)}, resource.Elapsed(d.now, d.readySince, update.MinHealthyTime)
	}
	d.readySince = time.Time{}

	var why string
	switch {
	case d.pass.restartErr != nil:
		why = d.def.Task.Job.Sensitive.Hide(d.pass.restartErr.Error())
	case d.pass.tookTurn || r.Untried || (r.Process != nil && r.Process.Stop != nil && r.Process.Stop.Purpose == toRestart):
		// The restart has yet to be tried, and failures from before it say nothing.
		return loop.Result{}, false
	case r.Failure != "" || r.Backoff.Why != "":
		why = cmp.Or(r.Failure, r.Backoff.Why)
	case update.HealthyDeadline <= 0:
		return loop.Result{}, false
	case resource.Elapsed(d.now, r.TurnAt, update.HealthyDeadline):
		why = fmt.Sprintf("it was not healthy within %s", update.HealthyDeadline)
	default:
		return loop.Result{WakeAt: r.TurnAt.Add(update.HealthyDeadline)}, false
	}
	if d.revert(why) {
		return loop.Result{WakeAt: d.now}, false
	}
	if d.awaitsWayBack() {
		return loop.Result{}, false
	}
	if update.AutoRevert {
		why += "; it is not reverted, as " + d.whyNoRevert()
	}
	err := d.halt(why)
	if !d.haltedAt.Equal(r.TurnAt) {
		d.haltedAt = r.TurnAt
		d.emit(event.Event{Type: event.Failed, Form: "{error}", Err: err})
	}
	return loop.Result{Err: err, Passive: true}, false
}

func (d *decision) halt(why string) error {
	return event.RollHalted.Wrap(fmt.Errorf("the rolling restart of %s is halted at %s: %s", d.record.Turn.Group, d.label, why))
}
