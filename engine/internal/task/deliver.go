package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// maxSettle is how long a task waits for what is upstream of it to come to rest.
	maxSettle = 2 * time.Second

	// minAge gives a new process the time to install its signal handlers.
	minAge = time.Second

	// maxCovered is how long a signal or script waits for a restart that would cover it.
	maxCovered = time.Minute
)

// whileUp looks after a running process.
func (n *node) whileUp(p *pass) loop.Result {
	if why := n.unwanted(p); !why.None() {
		if ahead := n.aheadInStopping(p); len(ahead) > 0 {
			p.state.Ready = n.state != nil && n.state.Ready
			return loop.Result{Waiting: ahead}
		}
		return n.beginStop(p, newStop(toEnd, why))
	}
	waiting, unhealthy := n.checkHealth(p)
	switch {
	case unhealthy != "":
		return n.beginStop(p, newStop(toFail, event.CheckFailed.Because(unhealthy)))
	case n.restartByHand:
		if lacking := n.lacking(p, false); len(lacking) > 0 {
			n.restartByHand = false
			return loop.Result{Err: fmt.Errorf("not restarted, as it could not start again without %s", lacking[0].Address)}
		}
		return n.beginStop(p, newStop(toRestart, event.AskedFor, event.AskedFor))
	}

	byHand := n.signalByHand
	n.signalByHand = nil
	for _, signal := range byHand {
		if sent, err := n.signal(p, signal); err != nil {
			return loop.Result{Err: err}
		} else if sent {
			n.emit(event.Event{Type: event.Signalled, Form: "signalled {label} with {signal}: {cause}", Signal: signal, Causes: event.AskedFor.List()})
		}
	}
	result := n.deliver(p)
	result.Waiting = append(result.Waiting, waiting...)
	return result
}

// deliver takes the actions that the process is owed, once it is time to.
func (n *node) deliver(p *pass) loop.Result {
	proc := n.record.Process
	d := owed(proc, n.def.digest(), p.inputs)
	if len(d.actions) == 0 {
		n.owedSince, n.settleSince = time.Time{}, time.Time{}
		return loop.Result{}
	}
	for _, a := range d.actions {
		p.state.Owed = append(p.state.Owed, a.String())
	}
	if n.owedSince.IsZero() || p.now.Before(n.owedSince) {
		n.owedSince, n.splay = p.now, n.env.Random.Fraction()
	}

	due := n.owedSince.Add(resource.Scale(resource.Patience(d.splay, n.owedSince, d.expires), n.splay))
	if born := proc.StartedAt; !d.isRestart() && !resource.Elapsed(p.now, born, minAge) && born.Add(minAge).After(due) {
		due = born.Add(minAge)
	}
	if n.env.Pacing.Holds(p.now, due) {
		return loop.Result{WakeAt: due}
	}
	if until := n.settle(p, d.expires); !until.IsZero() {
		return loop.Result{WakeAt: until}
	}
	if d.isRestart() {
		return n.restart(p, d)
	}
	p.state.Owed = nil
	return n.notify(p, d)
}

// notify sends the signals and runs the scripts of a debt.
func (n *node) notify(p *pass, d debt) loop.Result {
	var failures []error
	for _, a := range d.actions {
		done, err := n.act(p, a)
		if err != nil && a.change.FailOnError && errors.Is(err, errScript) {
			return n.beginStop(p, newStop(toFail, event.CauseOf(err)))
		}
		if failures = append(failures, err); !done {
			p.state.Owed = append(p.state.Owed, a.String())
		}
	}
	if p.state.Owed == nil {
		n.owedSince = time.Time{}
	}
	return loop.Result{Err: errors.Join(failures...)}
}

// settle returns when to look again if something upstream is still at work, or zero.
func (n *node) settle(p *pass, expires time.Time) time.Time {
	if n.settleSince.IsZero() || p.now.Before(n.settleSince) {
		n.settleSince = p.now
	}
	until := n.settleSince.Add(resource.SettleTime(maxSettle, n.settleSince, expires))
	if p.now.Before(until) && !p.Settled() {
		return until
	}
	n.settleSince = time.Time{}
	return time.Time{}
}

func (n *node) restart(p *pass, d debt) loop.Result {
	a := d.actions[0]
	// A process that could not be started again is better left running.
	if lacking := n.lacking(p, a.redefined); len(lacking) > 0 {
		result := loop.Result{}
		for _, in := range lacking {
			result.Waiting = append(result.Waiting, string(in.Address))
		}
		return n.whileHeldBack(p, result)
	}
	if wait := n.awaitTurn(p, n.owedBy(p, true).expires); wait != nil {
		return n.whileHeldBack(p, *wait)
	}
	why, causes := a.why()
	s := newStop(toRestart, why, causes...)
	s.OwedAt = n.owedSince
	return n.beginStop(p, s)
}

// owedBy returns the debt for the inputs whose change_mode is restart, or for the others.
func (n *node) owedBy(p *pass, restart bool) debt {
	proc := n.record.Process
	return owed(proc, proc.Spec, slices.DeleteFunc(slices.Clone(p.inputs), func(in input) bool {
		return (in.Change.Mode == jobspec.ModeRestart) != restart
	}))
}

// whileHeldBack delivers what needs no restart to a process whose restart is slow to
// come. Otherwise one renewed certificate would push every instance past a halted roll.
func (n *node) whileHeldBack(p *pass, wait loop.Result) loop.Result {
	d := n.owedBy(p, false)
	if len(d.actions) == 0 {
		return wait
	}
	due := n.owedSince.Add(resource.Patience(maxCovered, n.owedSince, d.expires))
	if born := n.record.Process.StartedAt; !resource.Elapsed(p.now, born, minAge) && born.Add(minAge).After(due) {
		due = born.Add(minAge)
	}
	if p.now.Before(due) {
		wait.WakeBy(due)
		return wait
	}
	result := n.notify(p, d)
	result.Waiting = wait.Waiting
	result.WakeBy(wait.WakeAt)
	return result
}

// act sends a signal or runs a script, and then records the versions that were
// read before it did: a change that came meanwhile stays owed.
func (n *node) act(p *pass, a action) (done bool, err error) {
	why, causes := a.why()
	e := event.Event{Reason: why.Reason, Direct: why.List(), Causes: causes}
	if a.change.Mode == jobspec.ModeSignal {
		done, err = n.signal(p, a.change.Signal)
		e.Type, e.Form, e.Signal = event.Signalled, "signalled {label} with {signal}: {cause}", a.change.Signal
	} else {
		done, err = n.script(p, a.change.Script)
		e.Type, e.Form, e.Command = event.Scripted, "ran {command} in {label}: {cause}", a.change.Script.Command
	}
	if done {
		n.record.Process.give(a.inputs)
		n.dirty = true
		e.Delay = n.env.Now().Sub(n.owedSince)
		n.emit(e)
	}
	return done, err
}

func (n *node) signal(p *pass, signal string) (sent bool, err error) {
	proc := n.record.Process
	proc.Signal, proc.SignalledAt, n.dirty = signal, n.env.Now(), true
	p.Blocking(func() { err = n.driver(proc.Driver).Signal(p.ctx, proc.ID, signal) })
	if n.gone(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("sending %s: %w", signal, err)
	}
	return true, nil
}

// errScript marks a script that ran and failed, as against one that could not be asked for.
var errScript = event.ScriptFailed.Wrap(errors.New("change script"))

func (n *node) script(p *pass, c jobspec.Command) (ran bool, err error) {
	proc := n.record.Process
	running, done := n.sup.until(p.ctx, Stopping, n.address)
	defer done()
	ctx, cancel := context.WithTimeout(running, c.Timeout)
	defer cancel()
	var result driver.ScriptResult
	p.Blocking(func() {
		result, err = n.driver(proc.Driver).Script(ctx, proc.ID, append([]string{c.Command}, c.Args...))
	})
	deadline, _ := ctx.Deadline()
	switch {
	case n.gone(err), running.Err() != nil:
		return false, nil
	case (err != nil || result.Code != 0) && !time.Now().Before(deadline):
		return false, fmt.Errorf("%w %s took more than %s", errScript, c.Command, c.Timeout)
	case errors.Is(err, driver.ErrFatal):
		return false, fmt.Errorf("%w %s: %w", errScript, c.Command, err)
	case err != nil:
		return false, fmt.Errorf("running %s: %w", c.Command, err)
	case result.Code != 0:
		where := n.def.Task.KeepOutput(n.env.Files, "change_script", result.Output)
		return false, fmt.Errorf("%w %s exited with status %d%s", errScript, c.Command, result.Code, where)
	}
	return true, nil
}

// gone reports whether a call found no process. That is no failure: the driver
// tells of the exit, and the next process starts with the current inputs.
func (n *node) gone(err error) bool {
	if !errors.Is(err, driver.ErrGone) {
		return false
	}
	n.sup.doubt(n.record.Process.Driver, n.record.Process.ID)
	return true
}
