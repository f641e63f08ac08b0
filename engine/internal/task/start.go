package task

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// quietWait is how long a task waits for its inputs before it says so.
const quietWait = time.Second

// whileDown decides whether a task with no process gets one.
func (n *node) whileDown(p *pass) loop.Result {
	r := &n.record
	n.signalByHand = nil
	if err := n.clearLeftover(p); err != nil && p.phase == Running {
		return loop.Result{Err: err}
	}
	if n.def != nil && (n.restartByHand || (r.Failure != "" && r.FailedSpec != n.def.digest())) {
		r.Ended, r.Failure, r.FailedSpec, r.Backoff = false, "", "", backoff{}
		n.refused, n.restartByHand, n.dirty = nil, false, true
	}
	switch {
	case r.Failure != "":
		return n.end(p, cmp.Or(r.FailedFor, event.Unrecorded).Because(r.Failure).Err())
	case n.refused != nil:
		return n.end(p, n.refused)
	case !r.Ended && n.heldByDenial(p):
		return n.whileDenied(p)
	case r.Ended || !n.unwanted(p).None():
		return n.end(p, nil)
	}

	var behind []string
	if r.Resume == nil {
		var err error
		if behind, err = n.gates(p); err != nil {
			n.tell(event.Event{Type: event.Failed, Form: "{label} failed: {error}", Err: err})
			return n.end(p, err)
		}
	}
	if lacking := n.lacking(p, !n.record.Started); len(lacking) > 0 {
		return n.awaitInputs(p, lacking, len(behind) == 0)
	}
	n.lackingSince = time.Time{}
	if p.state.Behind = len(behind) > 0; p.state.Behind {
		return loop.Result{Waiting: behind}
	}
	if until := r.Backoff.At.Add(r.Backoff.Delay); !resource.Elapsed(p.now, r.Backoff.At, r.Backoff.Delay) && !n.changedSinceDeath(p) {
		return loop.Result{WakeAt: until, Err: cmp.Or(r.Backoff.Reason, event.Unrecorded).Because(r.Backoff.Why).Err(), Passive: true}
	}
	if until := n.settle(p, time.Time{}); !until.IsZero() {
		return loop.Result{WakeAt: until}
	}
	return n.start(p)
}

func (n *node) end(p *pass, failure error) loop.Result {
	p.state.Ended, p.state.Failed = true, failure != nil
	if n.def == nil {
		return loop.Result{}
	}
	return loop.Result{Err: failure, Passive: true}
}

// clearLeftover has the driver end whatever the last process left, once its exit
// is safe in the store.
func (n *node) clearLeftover(p *pass) error {
	left := n.record.Leftover
	if left == nil {
		return nil
	}
	err := n.save()
	if err == nil || p.phase != Running {
		p.Blocking(func() { err = n.driver(left.Driver).Forget(p.ctx, left.ID) })
	}
	if err == nil {
		err = n.sup.ProcessFiles.remove(left.ID)
	}
	if err != nil {
		return fmt.Errorf("clearing up after the last process: %w", err)
	}
	// Forgetting twice does no harm, so this is not worth a write of its own.
	n.record.Leftover = nil
	return nil
}

// lacking lists the inputs that a process could not start on. A task that crashed
// may go on with the last good ones, but the first start of a run needs current ones.
func (n *node) lacking(p *pass, needCurrent bool) []input {
	return slices.DeleteFunc(slices.Clone(p.inputs), func(in input) bool {
		v := in.current.Value
		return v != nil && !v.Expired(p.now) && (!needCurrent || !v.Outdated)
	})
}

func (n *node) awaitInputs(p *pass, lacking []input, timed bool) loop.Result {
	var result loop.Result
	var reasons []string
	for _, in := range lacking {
		result.Waiting = append(result.Waiting, string(in.Address))
		reasons = append(reasons, n.def.Task.Shorten(in.Address)+whyLacking(p, in))
	}
	if !timed {
		// What it waits for may well be made by the task that goes before it.
		n.lackingSince = time.Time{}
		return result
	}
	if n.lackingSince.IsZero() || p.now.Before(n.lackingSince) {
		n.lackingSince = p.now
	}
	what, timeout := strings.Join(reasons, "; "), n.def.Task.Spec.InputTimeout
	if waited := p.now.Sub(n.lackingSince); waited < timeout {
		if result.WakeAt = n.lackingSince.Add(timeout); waited < quietWait {
			result.WakeBy(n.lackingSince.Add(quietWait))
		} else {
			n.tell(event.Event{Type: event.Waiting, Form: "{label} waits for {detail}", Detail: what})
		}
		return result
	}

	err := event.InputMissing.Wrap(fmt.Errorf("after %s it still lacks %s", timeout, what))
	n.tell(event.Event{Type: event.Failed, Form: "{label} cannot start: {error}", Err: err})
	if n.def.Task.Job.Type == jobspec.Batch || p.phase != Running {
		n.giveUp(event.CauseOf(err))
		return n.end(p, err)
	}
	result.Err, result.Passive = err, true
	return result
}

func whyLacking(p *pass, in input) string {
	switch c := in.current; {
	case c.Err != nil:
		return ": " + c.Err.Error()
	case len(c.Waiting) > 0:
		return ", which needs " + strings.Join(c.Waiting, ", ")
	case c.Value != nil && c.Value.Expired(p.now):
		return ", which has expired"
	}
	return ""
}

// changedSinceDeath reports whether an input that would have restarted the last
// process has changed. That may be the cure, so it waits for no back-off.
func (n *node) changedSinceDeath(p *pass) bool {
	return n.diedWith != nil && slices.ContainsFunc(p.inputs, func(in input) bool {
		return in.Change.Mode == jobspec.ModeRestart && n.diedWith[in.Address].Version != in.current.Value.Version
	})
}

func (n *node) start(p *pass) loop.Result {
	spec := n.def.Task.Spec
	proc := &process{
		ref:  ref{Driver: spec.Driver, ID: n.env.Random.UUID()},
		Spec: n.def.digest(), BootID: n.sup.BootID, KillSignal: spec.KillSignal, KillTimeout: spec.KillTimeout,
	}
	proc.give(p.inputs)
	proc.addToEnvironment(p.inputs)
	n.record.Process, n.dirty = proc, true
	if err := n.save(); err != nil {
		n.record.Process = nil
		return loop.Result{Err: err}
	}
	return n.launch(p)
}

// whileUnconfirmed deals with a start that the driver knows nothing of. An earlier
// request may still be on its way, so the same ID is asked for again: whichever
// arrives first, there is one process. No request outlives a reboot.
func (n *node) whileUnconfirmed(p *pass) loop.Result {
	proc := n.record.Process
	if !n.unwanted(p).None() || proc.BootID != n.sup.BootID || proc.Spec != n.def.digest() || len(n.lacking(p, !n.record.Started)) > 0 {
		n.dropProcess()
		return n.whileDown(p)
	}
	if until := n.settle(p, time.Time{}); !until.IsZero() {
		return loop.Result{WakeAt: until}
	}
	return n.launch(p)
}

func (n *node) launch(p *pass) loop.Result {
	proc, resume := n.record.Process, n.record.Resume
	request, err := n.def.request(proc.ID, p.inputs)
	if err != nil {
		return n.refuse(p, err)
	}
	n.dirty = proc.addToEnvironment(p.inputs) || n.dirty
	if err := errors.Join(n.save(), n.sup.ProcessFiles.put(n.def, proc)); err != nil {
		return loop.Result{Err: err}
	}
	var status driver.Status
	asked := n.env.Now()
	p.Blocking(func() {
		if err = n.admit(p, n.driver(proc.Driver), request); err != nil {
			return
		}
		status, err = n.sup.sight(n.address, proc.ref, true, func() (driver.Status, error) {
			return n.driver(proc.Driver).Start(p.ctx, request)
		})
	})
	p.now = n.env.Now()
	if errors.Is(err, driver.ErrFatal) || errors.Is(err, driver.ErrUnsupported) {
		return n.refuse(p, redact(err, p.inputs, request.Config, n.def.Config))
	} else if err != nil {
		return loop.Result{Err: fmt.Errorf("starting: %w", redact(err, p.inputs, request.Config, n.def.Config))}
	}

	if !status.StartedAt.Before(asked) && !status.StartedAt.After(p.now) {
		// It reads its files after this, whichever request started it. Its environment
		// may be that of an earlier one. A start in the future predates a clock change.
		proc.give(slices.DeleteFunc(slices.Clone(p.inputs), func(in input) bool { return in.InEnv }))
	}
	n.confirm(p, status)
	n.seen, n.ran, n.told, n.diedWith = proc.ID, true, "", nil
	n.owedSince, n.readySince = time.Time{}, time.Time{}
	e := event.Event{Type: event.Started, Form: "started {label} (pid {pid})", PID: proc.PID}
	if resume != nil {
		e.Type, e.Form, e.Delay = event.Restarted, "restarted {label} (pid {pid}): {cause}", p.now.Sub(cmp.Or(resume.OwedAt, resume.At))
		e.Reason, e.Direct, e.Causes = resume.why().Reason, resume.why().List(), event.Join(resume.Causes, resume.Reasons)
	}
	n.emit(e)
	return loop.Result{WakeAt: p.now}
}

// refuse handles a start that can only fail again as things stand. A task that has
// run may be in the middle of having its program replaced, so its policy decides.
func (n *node) refuse(p *pass, cause error) loop.Result {
	err := event.StartRefused.Wrap(fmt.Errorf("it could not be started: %w", cause))
	n.dropProcess()
	n.record.Resume = nil
	if n.ran {
		n.failed(p, event.CauseOf(err), 0)
	} else {
		n.refused = err
		n.emit(event.Event{Type: event.Failed, Form: "{label} failed: {error}", Err: err})
	}
	return loop.Result{WakeAt: p.now}
}

func (n *node) dropProcess() {
	left := n.record.Process.ref
	n.sup.forget(left.ID)
	n.record.Process, n.record.Leftover, n.dirty = nil, &left, true
}

func (n *node) giveUp(why event.Cause) {
	r := &n.record
	r.Ended, r.Failure, r.FailedFor, r.FailedSpec, n.dirty = true, why.Text, why.Reason, n.def.digest(), true
}
