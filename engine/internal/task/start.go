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
)

// quietWait is how long a task waits for its inputs before it says so.
const quietWait = time.Second

// whileDown decides whether a task with no process gets one.
func (d *decision) whileDown() command {
	if d.record.Leftover != nil {
		return forget{*d.record.Leftover}
	}
	return d.considerStart()
}

func (d *decision) forgotten(o outcome) command {
	if o.err == nil {
		// Forgetting twice does no harm, so this is not worth a write of its own.
		d.record.Leftover = nil
	} else if d.phase == Running {
		return d.fail(fmt.Errorf("clearing up after the last process: %w", o.err))
	}
	return d.considerStart()
}

func (d *decision) considerStart() command {
	r := &d.record
	if d.def != nil && r.Ended && ((r.Failure != "" && r.FailedSpec != d.def.digest()) || d.mainRunsAgain()) {
		d.revive()
	}
	if d.def != nil {
		d.noteMains()
		d.revertAfterFailure()
		d.rerunIfDue()
	}
	switch {
	case d.def == nil || (d.pass.status.Dismissed && !d.def.isPoststop()):
		d.dirty, r.Resume = d.dirty || r.Resume != nil, nil
		return d.end(nil)
	case r.Failure != "":
		return d.end(d.gaveUp(cmp.Or(r.FailedFor, event.Unrecorded).Because(r.Failure).Err()))
	case d.refused != nil:
		return d.end(d.gaveUp(d.refused))
	case !r.Ended && d.heldByDenial():
		return d.whileDenied()
	case r.Ended || !d.unwanted().None():
		return d.end(nil)
	}

	behind, err := d.gates()
	if err != nil {
		d.tell(event.Event{Type: event.Failed, Form: "{label} failed: {error}", Err: err})
		return d.end(err)
	}
	behind = append(behind, d.portsTaken()...)
	if lacking := d.lackingToStart(); len(lacking) > 0 {
		d.settleSince = time.Time{} // what is downstream of them gets its time once they come
		return d.awaitInputs(lacking, len(behind) == 0 && !slices.ContainsFunc(lacking, func(in input) bool { return in.current.Advancing }))
	}
	d.lackingSince = time.Time{}
	if d.pass.status.Behind = len(behind) > 0; d.pass.status.Behind {
		d.pass.status.Poststop = d.def.isPoststop()
		return d.conclude(loop.Result{Waiting: behind})
	}
	if next := d.awaitFiles(); next != nil {
		return next
	}
	return d.startInTime()
}

// startInTime starts a task that has all it needs, once its delays are over.
func (d *decision) startInTime() command {
	r := &d.record
	if d.pacing.Holds(d.now, d.rerunAt) {
		return d.wakeAt(d.rerunAt)
	}
	if until := r.Backoff.At.Add(r.Backoff.Delay); !resource.Elapsed(d.now, r.Backoff.At, r.Backoff.Delay) && !d.changedSinceDeath() {
		return d.conclude(loop.Result{WakeAt: until, Err: cmp.Or(r.Backoff.Reason, event.Unrecorded).Because(r.Backoff.Why).Err(), Passive: true})
	}
	if until := d.settle(time.Time{}); !until.IsZero() {
		return d.wakeAt(until)
	}
	return d.start()
}

func (d *decision) end(failure error) command {
	d.pass.status.Ended, d.pass.status.Failed = true, failure != nil
	if d.def == nil {
		return d.conclude(loop.Result{})
	}
	if r := &d.record; r.Last != nil && d.def.longLived() {
		r.Last, d.dirty = nil, true // it takes every file from now on
	}
	if r := &d.record; r.Started && !r.Released && slices.ContainsFunc(d.inputs, func(in input) bool { return in.current.Value == nil || len(in.current.Value.Marks) > 0 }) {
		r.Released, d.dirty = true, true
	}
	return d.conclude(loop.Result{Err: failure, Passive: true})
}

// lacking lists the inputs that a process could not start on. A task that crashed
// may go on with the last good ones, but the first start of a run needs current ones.
func (d *decision) lacking(needCurrent bool) []input {
	return slices.DeleteFunc(slices.Clone(d.inputs), func(in input) bool {
		v := in.current.Value
		return v != nil && !v.Revoked && !v.Expired(d.now) && (!needCurrent || !v.Outdated) && (!v.Denied || d.supplied || !d.needsCurrent())
	})
}

func (d *decision) needsCurrent() bool { return !d.record.Started || d.record.Released }

// lackingToStart is lacking for the next start. An external service runs on what is on disk
// in any case. Once it has had its files, one that cannot be made must not keep the others from it.
func (d *decision) lackingToStart() []input {
	if !d.def.External {
		return d.lacking(d.needsCurrent())
	}
	known := d.record.Service.Config != ""
	return slices.DeleteFunc(d.lacking(false), func(in input) bool { return known && !in.InEnv && in.current.Passed })
}

func (d *decision) awaitInputs(lacking []input, timed bool) command {
	var result loop.Result
	for _, in := range lacking {
		result.Waiting = append(result.Waiting, string(in.Address))
	}
	if !timed {
		// What it waits for is on its way, or may well be made by the task that goes before it.
		d.lackingSince = time.Time{}
		return d.conclude(result)
	}
	if d.lackingSince.IsZero() || d.now.Before(d.lackingSince) {
		d.lackingSince = d.now
	}
	what, timeout := d.describeLacking(lacking), d.def.Task.Spec.InputTimeout
	if waited := d.now.Sub(d.lackingSince); waited < timeout {
		if result.WakeAt = d.lackingSince.Add(timeout); waited < quietWait {
			result.WakeBy(d.lackingSince.Add(quietWait))
		} else {
			d.tell(event.Event{Type: event.Waiting, Form: "{label} waits for {detail}", Detail: what})
		}
		return d.conclude(result)
	}

	err := event.InputMissing.Wrap(fmt.Errorf("after %s it still lacks %s", timeout, what))
	d.tell(event.Event{Type: event.Failed, Form: "{label} cannot start: {error}", Err: err})
	if d.def.Task.Job.Type == jobspec.Batch || d.windingDown(d.def) {
		d.giveUp(event.CauseOf(err))
		return d.end(err)
	}
	result.Err, result.Passive = err, true
	return d.conclude(result)
}

// maxLackingNamed keeps the message of a task with very many inputs readable.
const maxLackingNamed = 10

// describeLacking puts the inputs that have failed first, as the others may only wait for them.
func (d *decision) describeLacking(lacking []input) string {
	var failed, waiting []string
	for _, in := range lacking {
		if reason := d.def.Task.Shorten(in.Address) + whyLacking(in, d.now); in.current.Err != nil {
			failed = append(failed, reason)
		} else {
			waiting = append(waiting, reason)
		}
	}
	reasons := slices.Concat(failed, waiting)
	if more := len(reasons) - maxLackingNamed; more > 0 {
		reasons = append(reasons[:maxLackingNamed], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(reasons, "; ")
}

func whyLacking(in input, now time.Time) string {
	switch c := in.current; {
	case c.Err != nil:
		return ": " + c.Err.Error()
	case len(c.Waiting) > 0:
		return ", which needs " + strings.Join(c.Waiting, ", ")
	case c.Value != nil && c.Value.Expired(now):
		return ", which has expired"
	}
	return ""
}

// changedSinceDeath reports whether an input that would have restarted the last
// process has changed. That may be the cure, so it waits for no back-off.
func (d *decision) changedSinceDeath() bool {
	return d.diedWith != nil && slices.ContainsFunc(d.inputs, func(in input) bool {
		return in.Change.Mode == jobspec.ModeRestart && in.current.Value != nil && d.diedWith[in.Address].Version != in.current.Value.Version
	})
}

func (d *decision) start() command {
	spec := d.def.Task.Spec
	proc := &process{
		ref:  ref{Driver: spec.Driver, ID: d.chance.UUID()},
		Spec: d.def.digest(), BootID: d.bootID, KillSignal: spec.KillSignal, KillTimeout: spec.KillTimeout,
	}
	proc.Ports = d.def.hostPorts()
	if d.def.External {
		d.takeUp(proc)
	} else {
		proc.give(d.inputs)
	}
	proc.addToEnvironment(d.inputs)
	if d.record.Untried && !proc.External {
		d.record.Backoff = backoff{} // a crash just as it took the new files was on the old
	}
	d.record.Process, d.record.Untried, d.dirty = proc, d.record.Untried && proc.External, true
	return storeStart{}
}

func (d *decision) startStored(o outcome) command {
	if o.err != nil {
		d.record.Process = nil
		return d.fail(o.err)
	}
	return launch{}
}

// whileStarting deals with a start that the driver knows nothing of. An earlier
// request may still be on its way, so the same ID is asked for again: whichever
// arrives first, there is one process. No request outlives a reboot.
func (d *decision) whileStarting() command {
	proc := d.record.Process
	if !d.unwanted().None() || proc.BootID != d.bootID || proc.Spec != d.def.digest() || len(d.lackingToStart()) > 0 {
		d.dropProcess()
		return d.whileDown()
	}
	if back, unknown := d.instanceIsBack(); back {
		d.dropProcess()
		return d.whileDown()
	} else if len(unknown) > 0 {
		return d.conclude(loop.Result{Waiting: unknown})
	}
	if until := d.settle(time.Time{}); !until.IsZero() {
		return d.wakeAt(until)
	}
	d.dirty = proc.addToEnvironment(d.inputs) || d.dirty
	return launch{}
}

func (d *decision) launched(o outcome) command {
	if refused, ok := errors.AsType[refusal](o.err); ok {
		return d.refuse(refused.error)
	} else if o.err != nil {
		return d.fail(o.err)
	}
	proc, resume, status := d.record.Process, d.record.Resume, o.status
	if !proc.External && !status.StartedAt.Before(o.began) && !status.StartedAt.After(d.now) {
		// It reads its files after this, whichever request started it. Its environment
		// may be that of an earlier one. A start in the future predates a clock change.
		proc.give(slices.DeleteFunc(slices.Clone(d.inputs), func(in input) bool { return in.InEnv }))
	}
	d.confirm(status)
	d.noteTry(resume != nil)
	d.seen, d.ran, d.told, d.diedWith, d.resumed = proc.ID, true, "", nil, resume != nil
	d.pendingSince, d.readySince = time.Time{}, time.Time{}
	e := proc.announce(event.Event{Type: event.Started, Form: "started {label} (pid {pid})", PID: proc.PID})
	if resume != nil {
		e.Type, e.Form, e.Delay = event.Restarted, "restarted {label} (pid {pid}): {cause}", d.now.Sub(cmp.Or(resume.OwedAt, resume.At))
		e.Reason, e.Direct, e.Causes = resume.why().Reason, resume.why().List(), event.At(event.Join(resume.Causes, resume.Reasons), resume.Addresses...)
	}
	if d.emit(e); proc.External {
		d.follow(status)
	}
	return d.wakeAt(d.now)
}

// refuse handles a start that can only fail again as things stand. Its program may be
// on a disk that is not mounted yet, or in the middle of being replaced, so the restart
// policy decides. If that gives up on a task that never ran, a reload tries again.
func (d *decision) refuse(cause error) command {
	err := event.StartRefused.Wrap(fmt.Errorf("it could not be started: %w", cause))
	var tried process
	tried.give(present(d.inputs))
	d.noteTry(d.record.Resume != nil)
	d.dropProcess()
	d.record.Resume, d.diedWith = nil, tried.Given // so that only a further change cuts the back-off short
	if d.failed(event.CauseOf(err), 0); d.record.Failure != "" && !d.ran {
		d.revive()
		d.refused = err
	}
	return d.wakeAt(d.now)
}

func (d *decision) dropProcess() {
	left := d.record.Process.ref
	d.record.Last = d.lastStartOf(d.record.Process)
	d.record.Process, d.record.Leftover, d.dirty = nil, &left, true
}

// revive lets a task that has ended start afresh.
func (d *decision) revive() {
	r := &d.record
	r.Ended, r.EndedIn, r.Failure, r.FailedFor, r.FailedSpec, r.Backoff = false, "", "", "", "", backoff{}
	d.refused, d.dirty = nil, true
}

// gaveUp adds to a task's last failure what to do about it.
func (d *decision) gaveUp(failure error) error {
	if d.def.Task.Instance.Launch != nil {
		return failure // its launch ends with it
	}
	return fmt.Errorf("%w; it has given up, and `reconcile start %s` tries again", failure, d.label)
}

func (d *decision) giveUp(why event.Cause) {
	r := &d.record
	r.Ended, r.Failure, r.FailedFor, r.FailedSpec, d.dirty = true, why.Text, why.Reason, d.def.digest(), true
}
