package task

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/plugins/driver"
)

// ownSignalWindow is how long after our signal a death is put down to it.
const ownSignalWindow = 10 * time.Second

// beginStop stores the decision to stop, and leaves the stop to the next pass. A
// restart that cannot be stored is not begun, as its start could not be either.
func (n *node) beginStop(p *pass, s stop) loop.Result {
	n.restartByHand = false
	if err := n.roomToStart(s); err != nil {
		return loop.Result{Err: err}
	}
	s.At = p.now
	n.record.Process.Stop, n.dirty = &s, true
	if err := n.save(); err != nil && s.Purpose != toEnd {
		n.record.Process.Stop = nil
		return loop.Result{Err: err}
	}
	return loop.Result{WakeAt: p.now}
}

// roomToStart tries a write ahead of a restart. The store has free pages of its own,
// so it may take the decision on a disk that will not take the driver's record.
func (n *node) roomToStart(s stop) error {
	if s.Purpose == toEnd {
		return nil
	}
	t := n.def.Task
	_, remove, err := n.env.Files.Stage(t.Dir, t.Secret("secrets/room", make([]byte, 16<<10)))
	if err != nil {
		return fmt.Errorf("not restarted, as it might not start again: %w", err)
	}
	remove()
	return nil
}

func (n *node) whileStopping(p *pass) loop.Result {
	proc := n.record.Process
	signal, timeout := proc.KillSignal, proc.KillTimeout
	if n.def != nil {
		spec := n.def.Task.Spec
		signal, timeout = spec.KillSignal, spec.KillTimeout
		if due := proc.Stop.At.Add(spec.ShutdownDelay); !resource.Elapsed(p.now, proc.Stop.At, spec.ShutdownDelay) && p.phase != Killing && n.env.Pacing.Holds(p.now, due) {
			return loop.Result{WakeAt: due}
		}
	}
	var err error
	p.Blocking(func() {
		ctx, done := n.sup.until(p.ctx, Killing, n.address)
		defer done()
		if ctx.Err() == nil {
			err = n.driver(proc.Driver).Stop(ctx, proc.ID, signal, timeout)
		}
		if ctx.Err() != nil && p.ctx.Err() == nil {
			err = n.driver(proc.Driver).Stop(p.ctx, proc.ID, "SIGKILL", 0)
		}
	})
	n.sup.doubt(proc.Driver, proc.ID)
	if err == nil || errors.Is(err, driver.ErrGone) {
		err = n.observe(p)
	}
	if err == nil && n.record.Process != nil {
		err = errors.New("the driver says that it still runs")
	}
	if err != nil {
		return loop.Result{Err: fmt.Errorf("stopping: %w", err)}
	}
	// The inputs may have moved on while it stopped.
	return loop.Result{WakeAt: p.now}
}

// lost handles a process of which its driver has no record.
func (n *node) lost(p *pass) {
	n.ran = n.ran || n.record.Process.BootID == n.sup.BootID
	n.exited(p, exit{Code: -1, At: p.now})
}

// exited records the end of the process, and decides what follows from it.
func (n *node) exited(p *pass, e exit) {
	proc, r := n.record.Process, &n.record
	n.dropProcess()
	r.LastExit, n.diedWith = &e, proc.Given

	switch s := proc.Stop; {
	case s != nil && s.Purpose == toRestart && n.unwanted(p).None():
		r.Resume, r.Backoff = s, backoff{}
	case s != nil && s.Purpose == toFail && n.def != nil:
		n.failed(p, s.why(), 0)
	case s != nil:
		n.emit(event.Event{Type: event.Stopped, Form: "stopped {label}: {cause}", Causes: s.why().List()})
	case proc.BootID != n.sup.BootID && (e.Code < 0 || e.Code > 128 || (n.def != nil && n.def.longLived())):
		// Only a batch task that came to its own end before the reboot has ended for good.
		n.ran = false
		n.emit(event.Event{Type: event.Exited, Reason: event.Rebooted, Form: "{label} ended when the machine did"})
	case n.def == nil || (!n.unwanted(p).None() && n.def.longLived()):
		n.emit(event.Event{Type: event.Exited, Reason: e.reason(), Form: "{label} {detail}", Detail: e.String()})
	case proc.diedOfOurSignal(e):
		why := event.SignalUnhandled.Because("it does not handle " + proc.Signal)
		r.Resume = new(newStop(toRestart, why, why))
		r.Resume.At = p.now
	case e.Code == 0 && !n.def.longLived():
		r.Ended = true
		n.emit(event.Event{Type: event.Exited, Reason: e.reason(), Form: "{label} {detail}", Detail: e.String()})
	default:
		n.failed(p, event.Crashed.Because("it "+e.String()), e.At.Sub(proc.StartedAt))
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
func (n *node) failed(p *pass, why event.Cause, lived time.Duration) {
	t := n.def.Task
	next, retry := n.record.Backoff.after(policy{t.Spec.Restart, t.Job.Type, t.Spec.Lifecycle}, p.now, lived, n.env.Random.Fraction())
	if !retry || p.phase != Running {
		n.giveUp(why)
		n.emit(event.Event{Type: event.Failed, Form: "{label} failed: {cause}", Causes: why.List()})
		return
	}
	next.Why, next.Reason = why.Text, why.Reason
	n.record.Backoff, n.dirty = next, true
	n.emit(event.Event{Type: event.Exited, Form: "{label} starts again in {wait}: {cause}", Wait: next.Delay.Round(10 * time.Millisecond), Causes: why.List()})
}
