package task

import (
	"errors"
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// beginStop is the one way to stop a process, whatever the cause. It waits for the tasks
// that go first, has the decision stored, and leaves the rest to the next pass.
func (d *decision) beginStop(s stop) command {
	if ahead := d.aheadInStopping(s.Purpose); len(ahead) > 0 {
		d.pass.status.Ready = d.ready
		return d.conclude(loop.Result{Waiting: ahead})
	}
	s.At = d.now
	d.record.Process.Stop = &s
	return storeStop{restarts: s.Purpose != toEnd}
}

// stopStored gives up a restart that cannot be stored, as its start could not be either.
func (d *decision) stopStored(o outcome) command {
	if proc := d.record.Process; o.err != nil && proc.Stop.Purpose != toEnd {
		proc.Stop, d.pass.status.RestartDue, d.pass.status.RestartBlocked = nil, false, true
		return d.fail(o.err)
	}
	return d.wakeAt(d.now)
}

func (d *decision) whileStopping() command {
	proc := d.record.Process
	if d.def == nil {
		return terminate{proc.KillSignal, proc.KillTimeout}
	}
	spec := d.def.Task.Spec
	due := proc.Stop.At.Add(spec.ShutdownDelay)
	// A process that fails its checks has no clients left to lose.
	if proc.Stop.Reason != event.CheckFailed && !resource.Elapsed(d.now, proc.Stop.At, spec.ShutdownDelay) && d.phase != Killing && d.pacing.Holds(d.now, due) {
		return d.wakeAt(due)
	}
	if d.restartsService() {
		return d.restartServiceOnNewFiles()
	}
	return terminate{spec.KillSignal, spec.KillTimeout}
}

func (d *decision) terminated(o outcome) command {
	if o.err != nil && !errors.Is(o.err, driver.ErrGone) {
		return d.fail(fmt.Errorf("stopping: %w", o.err))
	}
	if c := o.of.(terminate); o.err == nil && c.timeout > 0 && o.ended.Sub(o.began)-o.unseen >= c.timeout {
		d.pass.outOfTime = true
	}
	return inspect{afterStop: true}
}

func (d *decision) afterStop() command {
	if d.record.Process != nil {
		return d.fail(errors.New("stopping: the driver says that it still runs"))
	}
	// The inputs may have moved on while it stopped.
	return d.wakeAt(d.now)
}

// noteForcedKill tells of a process that outlasted its kill_timeout, or whose children did.
func (d *decision) noteForcedKill(proc *process, e exit) {
	signal, timeout := proc.KillSignal, proc.KillTimeout
	if d.def != nil {
		signal, timeout = d.def.Task.Spec.KillSignal, d.def.Task.Spec.KillTimeout
	}
	killed := (e.Signal == "SIGKILL" || e.Code == 128+jobspec.SignalNumber("SIGKILL")) && e.At.Sub(proc.Stop.At) >= timeout
	if (killed || d.pass.outOfTime) && signal != "SIGKILL" && d.phase != Killing {
		d.emit(event.Event{
			Type: event.Warning, Reason: event.KillTimeout, Wait: timeout,
			Form: "killed {label}: it had not stopped within its kill_timeout of {wait}",
		})
	}
}
