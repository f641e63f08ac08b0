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
func (n *node) checkHealth(p *pass) (waiting []string, unhealthy string) {
	id := n.record.Process.ID
	for _, address := range n.def.Checks {
		h := loop.Observe[resource.Health](p.Pass, address).Value
		if h == nil || h.ProcessID != id || !h.Passing {
			waiting = append(waiting, string(address))
		}
		if h != nil && h.ProcessID == id && h.Restart != "" {
			unhealthy = h.Restart
		}
	}
	p.state.Ready = len(waiting) == 0
	if p.state.Ready && len(n.def.Checks) > 0 && n.state != nil && !n.state.Ready {
		n.emit(event.Event{Type: event.Ready, Form: "{label} is ready"})
	}
	return waiting, unhealthy
}

func (n *node) claim() roll.Claim {
	t := n.def.Task
	return roll.Claim{Group: t.Job.Name + "/" + t.Group.Name, Instance: t.Instance.Index, Task: n.address, Limit: t.Group.Update.MaxParallel}
}

// awaitTurn returns nil once the task may restart. What it holds expires at the
// given time, and no turn is worth letting that happen.
func (n *node) awaitTurn(p *pass, expires time.Time) *loop.Result {
	claim := n.claim()
	if claim.Limit <= 0 || !n.env.Pacing.Awaits() {
		return nil
	}
	var taken bool
	p.Blocking(func() { taken = n.sup.Turns.Take(p.ctx, claim) })
	n.awaitingTurn = true
	if taken {
		n.record.Turn, n.record.TurnAt, n.dirty, p.tookTurn = &claim, p.now, true, true
		return nil
	}
	result := loop.Result{Waiting: []string{"a turn to restart in " + claim.Group}, WakeAt: p.now.Add(turnRetry)}
	if expires.IsZero() {
		return &result
	}
	latest := n.owedSince.Add(resource.Patience(math.MaxInt64, n.owedSince, expires))
	if result.WakeBy(latest); p.now.Before(latest) {
		return &result
	}
	n.emit(event.Event{Type: event.Warning, Reason: event.OutOfTurn, Form: "{label} restarts out of turn: what it holds would expire"})
	return nil
}

// tendTurn gives a turn back once the restarted process has been healthy for long
// enough, and reports a roll that halts because it is not.
func (n *node) tendTurn(p *pass) loop.Result {
	r := &n.record
	if r.Turn == nil {
		if n.awaitingTurn && p.state.Owed == nil {
			n.awaitingTurn = false
			n.env.Shared.Watch(n.address)
		}
		return loop.Result{}
	}
	if n.def != nil && p.phase == Running && (!p.state.Ended || p.state.Failed) {
		if result, done := n.proveHealthy(p); !done {
			// The slot is lost if this host's lease lapses, and others must not take it.
			p.Blocking(func() { n.sup.Turns.Take(p.ctx, *r.Turn) })
			return result
		}
	}
	var err error
	p.Blocking(func() { err = n.sup.Turns.Release(p.ctx, *r.Turn) })
	if err != nil && n.def != nil {
		return loop.Result{WakeAt: p.now.Add(turnRetry)}
	}
	r.Turn, r.TurnAt, n.dirty, n.awaitingTurn = nil, time.Time{}, true, false
	return loop.Result{}
}

func (n *node) proveHealthy(p *pass) (loop.Result, bool) {
	r, update := &n.record, n.def.Task.Group.Update
	// A process whose restart could not be begun has proved nothing by running on.
	up := r.Process != nil && !r.Process.StartedAt.IsZero() && r.Process.Stop == nil && !p.tookTurn
	if up && (p.state.Ready || update.IgnoreChecks) {
		if n.readySince.IsZero() {
			n.readySince = p.now
		}
		return loop.Result{WakeAt: n.readySince.Add(update.MinHealthyTime)}, resource.Elapsed(p.now, n.readySince, update.MinHealthyTime)
	}
	n.readySince = time.Time{}

	var why string
	switch {
	case p.tookTurn || (r.Process != nil && r.Process.Stop != nil && r.Process.Stop.Purpose == toRestart):
		// The restart has yet to be tried, and failures from before it say nothing.
		return loop.Result{}, false
	case r.Failure != "" || r.Backoff.Attempts > 0:
		why = cmp.Or(r.Failure, r.Backoff.Why)
	case update.HealthyDeadline <= 0:
		return loop.Result{}, false
	case resource.Elapsed(p.now, r.TurnAt, update.HealthyDeadline):
		why = fmt.Sprintf("it was not healthy within %s", update.HealthyDeadline)
	default:
		return loop.Result{WakeAt: r.TurnAt.Add(update.HealthyDeadline)}, false
	}
	err := event.RollHalted.Wrap(fmt.Errorf("the rolling restart of %s is halted at %s: %s", r.Turn.Group, n.label, why))
	if !n.haltedAt.Equal(r.TurnAt) {
		n.haltedAt = r.TurnAt
		n.emit(event.Event{Type: event.Failed, Form: "{error}", Err: err})
	}
	return loop.Result{Err: err, Passive: true}, false
}
