package task

import (
	"errors"
	"fmt"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// ownSignalWindow is how long after our signal a death is put down to it.
const ownSignalWindow = 10 * time.Second

// inspected brings the record in line with what the driver says of the process.
func (d *decision) inspected(c inspect, o outcome) command {
	proc := d.record.Process
	switch {
	case errors.Is(o.err, driver.ErrGone) && d.adopt():
		return c
	case errors.Is(o.err, driver.ErrGone):
		if !proc.StartedAt.IsZero() {
			d.lost()
		}
	case o.err != nil:
		err := fmt.Errorf("asking driver %s about the process: %w", proc.Driver, o.err)
		if c.afterStop {
			err = fmt.Errorf("stopping: %w", err)
		}
		return d.fail(err)
	default:
		d.observe(o.status)
	}
	if c.afterStop {
		return d.afterStop()
	}
	return d.takeRequests()
}

func (d *decision) observe(status driver.Status) {
	proc := d.record.Process
	if proc.StartedAt.IsZero() {
		d.confirm(status)
	}
	if proc.External {
		d.follow(status)
	}
	if d.seen != proc.ID {
		d.seen = proc.ID
		if status.Exit == nil {
			d.spared, d.found = d.spared || !d.ran, proc.ID
			if proc.Ports == nil && d.def != nil && proc.Spec == d.def.digest() {
				proc.Ports = d.def.hostPorts()
			}
			d.emit(proc.announce(event.Event{Type: event.Restored, Form: "restored {label} (pid {pid})", PID: proc.PID}))
		}
		d.ran = true
	}
	if status.Exit != nil {
		d.exited(exit{Code: status.Exit.Code, Signal: status.Exit.Signal, At: status.Exit.At, OutOfMemory: status.Exit.OutOfMemory})
	}
}

// confirm records that the driver has the process.
func (d *decision) confirm(status driver.Status) {
	proc := d.record.Process
	proc.Handle, proc.PID, proc.StartedAt = status.Handle, status.PID, status.StartedAt
	if proc.StartedAt.IsZero() {
		proc.StartedAt = d.now
	}
	if proc.Spec == "" && d.def != nil {
		// Its record was damaged. Restarting on a guess would be the greater harm.
		proc.Spec, proc.BootID = d.def.digest(), d.bootID
	}
	if d.record.Started && (!proc.External || d.record.Resume != nil) {
		d.record.Restarts++
	}
	d.record.Started, d.record.Released, d.record.Resume, d.dirty = true, false, nil, true
}

// adopt makes a process that the store does not know the task's own, if there is one.
func (d *decision) adopt() bool {
	if d.unrecorded == nil {
		return false
	}
	proc := *d.unrecorded
	d.record, d.dirty, d.unrecorded = record{Run: d.record.Run, Dismissed: d.record.Dismissed, Service: d.record.Service, Process: &proc, Started: !proc.StartedAt.IsZero()}, true, nil
	d.emit(event.Event{Type: event.Warning, Reason: event.UnknownToStore, Form: "the store is older than the last start of {label}; taking over its process"})
	return true
}

// lost handles a process of which its driver has no record.
func (d *decision) lost() {
	d.ran = d.ran || d.record.Process.BootID == d.bootID
	d.exited(exit{Code: -1, At: d.now})
}

// exited records the end of the process, and decides what follows from it.
func (d *decision) exited(e exit) {
	proc, r := d.record.Process, &d.record
	d.dropProcess()
	r.LastExit, d.diedWith = &e, proc.Given

	if proc.External && d.letGo(proc) {
		return
	}
	if proc.Stop != nil && !proc.External {
		d.noteForcedKill(proc, e)
	}

	switch s := proc.Stop; {
	case s != nil && s.Purpose == toRestart && d.unwanted().None():
		r.Resume, r.Backoff = s, backoff{}
		if d.quickRestarts++; s.Reason != event.InputChanged {
			d.quickRestarts = 0
		}
	case s != nil && s.Purpose == toFail && d.unwanted().None():
		d.failed(s.why(), 0)
	case s != nil:
		d.emit(event.Event{Type: event.Stopped, Form: "stopped {label}: {cause}", Causes: s.why().List()})
	case proc.BootID != d.bootID && (e.Code < 0 || e.Code > 128 || (d.def != nil && d.def.longLived())):
		// Only a batch task that came to its own end before the reboot has ended for good.
		d.ran = false
		d.emit(event.Event{Type: event.Exited, Reason: event.Rebooted, Form: "{label} ended when the machine did"})
	case d.def == nil || (!d.unwanted().None() && d.def.longLived()):
		d.emit(event.Event{Type: event.Exited, Reason: e.reason(), Form: "{label} {detail}", Detail: e.String()})
	case proc.diedOfOurSignal(e) && !d.def.isPoststop():
		why := event.SignalUnhandled.Because("it does not handle " + proc.Signal)
		r.Resume = new(newStop(toRestart, why, why))
		r.Resume.At = d.now
	case e.Code == 0 && !d.def.longLived():
		r.Ended, r.EndedIn, r.Succeeded = true, proc.BootID, true
		d.emit(event.Event{Type: event.Exited, Reason: e.reason(), Form: "{label} {detail}", Detail: e.String()})
	case e.lost() && !d.def.longLived() && (d.def.Task.Job.Type == jobspec.Batch || d.def.isPoststop()):
		// It may well have done its work, which is not for us to have done twice.
		d.stopTrying(event.StatusLost.Because("it ended while its driver was down, so its exit status is lost"))
	default:
		d.failed(e.failure(), e.At.Sub(proc.StartedAt))
	}
}

func (p *process) diedOfOurSignal(e exit) bool {
	// A shell or a container reports a death by signal as 128 and its number.
	number := jobspec.SignalNumber(p.Signal)
	return number > 0 && (e.Signal == p.Signal || e.Code == 128+number) && e.At.Sub(p.SignalledAt).Abs() < ownSignalWindow
}

// failed applies the restart policy to a process that lived for so long.
func (d *decision) failed(why event.Cause, lived time.Duration) {
	// It is stored, and may be shown when the job has other sensitive values.
	why.Text = d.def.Task.Job.Sensitive.Hide(why.Text)
	next, retry := d.record.Backoff.after(d.def.policy(), d.now, lived, d.chance.Fraction())
	switch winding := d.windingDown(d.def); {
	case retry && winding && d.phase != Running && !d.def.isPoststop():
		// It does not give up: if the engine dies before it has stopped, the run goes on.
		d.record.Backoff, d.refused, d.dirty = backoff{}, why.Err(), true
		d.tellFailed(why)
		return
	case !retry || winding:
		d.stopTrying(why)
		return
	}
	next.Why, next.Reason = why.Text, why.Reason
	d.record.Backoff, d.dirty = next, true
	d.emit(event.Event{Type: event.Exited, Form: "{label} starts again in {wait}: {cause}", Wait: next.Delay.Round(10 * time.Millisecond), Causes: why.List()})
}

func (d *decision) stopTrying(why event.Cause) {
	d.giveUp(why)
	d.tellFailed(why)
}

func (d *decision) tellFailed(why event.Cause) {
	d.emit(event.Event{Type: event.Failed, Form: "{label} failed: {cause}", Causes: why.List()})
}

// checkCrashLoop keeps a task that fails again and again in trouble while it is briefly up.
func (d *decision) checkCrashLoop() loop.Result {
	b, proc := &d.record.Backoff, d.record.Process
	if b.Streak < 2 || proc == nil {
		return loop.Result{}
	}
	age := b.provenAt()
	if d.record.state() == running && resource.Elapsed(d.now, proc.StartedAt, age) {
		b.Streak, b.Lived, d.dirty = 0, 0, true
		return loop.Result{}
	}
	result := loop.Result{Err: event.CrashLoop.Wrap(fmt.Errorf("it has failed %d times in a row; last time %s", b.Streak, b.Why))}
	if d.record.state() == running {
		result.WakeAt = proc.StartedAt.Add(age)
	}
	return result
}
