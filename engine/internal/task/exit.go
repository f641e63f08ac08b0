package task

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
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
		return d.stopped()
	}
	return d.dispatch()
}

func (d *decision) observe(status driver.Status) {
	proc := d.record.Process
	if proc.StartedAt.IsZero() {
		d.confirm(status)
	}
	if d.seen != proc.ID {
		d.seen = proc.ID
		if status.Exit == nil {
			d.spared, d.found = d.spared || !d.ran, proc.ID
			d.emit(event.Event{Type: event.Restored, Form: "restored {label} (pid {pid})", PID: proc.PID})
		}
		d.ran = true
	}
	if status.Exit != nil {
		d.exited(exit{Code: status.Exit.Code, Signal: status.Exit.Signal, At: status.Exit.At})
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
	if d.record.Started {
		d.record.Restarts++
	}
	d.record.Started, d.record.Resume, d.dirty = true, nil, true
}

// adopt makes a process that the store does not know the task's own, if there is one.
func (d *decision) adopt() bool {
	if d.unrecorded == nil {
		return false
	}
	proc := *d.unrecorded
	d.record, d.dirty, d.unrecorded = record{Run: d.record.Run, Process: &proc, Started: !proc.StartedAt.IsZero()}, true, nil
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

	switch s := proc.Stop; {
	case s != nil && s.Purpose == toRestart && d.unwanted().None():
		r.Resume, r.Backoff = s, backoff{}
	case s != nil && s.Purpose == toFail && d.def != nil:
		d.failed(s.why(), 0)
	case s != nil:
		d.emit(event.Event{Type: event.Stopped, Form: "stopped {label}: {cause}", Causes: s.why().List()})
	case proc.BootID != d.bootID && (e.Code < 0 || e.Code > 128 || (d.def != nil && d.def.longLived())):
		// Only a batch task that came to its own end before the reboot has ended for good.
		d.ran = false
		d.emit(event.Event{Type: event.Exited, Reason: event.Rebooted, Form: "{label} ended when the machine did"})
	case d.def == nil || (!d.unwanted().None() && d.def.longLived()):
		d.emit(event.Event{Type: event.Exited, Reason: e.reason(), Form: "{label} {detail}", Detail: e.String()})
	case proc.diedOfOurSignal(e):
		why := event.SignalUnhandled.Because("it does not handle " + proc.Signal)
		r.Resume = new(newStop(toRestart, why, why))
		r.Resume.At = d.now
	case e.Code == 0 && !d.def.longLived():
		r.Ended = true
		d.emit(event.Event{Type: event.Exited, Reason: e.reason(), Form: "{label} {detail}", Detail: e.String()})
	default:
		d.failed(event.Crashed.Because("it "+e.String()), e.At.Sub(proc.StartedAt))
	}
}

func (p *process) diedOfOurSignal(e exit) bool {
	// A shell or a container reports a death by signal as 128 and its number.
	number := slices.Index(strings.Fields(signalsByNumber), strings.TrimPrefix(p.Signal, "SIG")) + 1
	return number > 0 && (e.Signal == p.Signal || e.Code == 128+number) && e.At.Sub(p.SignalledAt).Abs() < ownSignalWindow
}

// signalsByNumber is Linux's signals, from 1.
const signalsByNumber = `HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
	CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`

// failed applies the restart policy to a process that lived for so long.
func (d *decision) failed(why event.Cause, lived time.Duration) {
	t := d.def.Task
	next, retry := d.record.Backoff.after(policy{t.Spec.Restart, t.Job.Type, t.Spec.Lifecycle}, d.now, lived, d.chance.Fraction())
	if !retry || d.phase != Running {
		d.giveUp(why)
		d.emit(event.Event{Type: event.Failed, Form: "{label} failed: {cause}", Causes: why.List()})
		return
	}
	next.Why, next.Reason = why.Text, why.Reason
	d.record.Backoff, d.dirty = next, true
	d.emit(event.Event{Type: event.Exited, Form: "{label} starts again in {wait}: {cause}", Wait: next.Delay.Round(10 * time.Millisecond), Causes: why.List()})
}
