package task

import (
	"errors"
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/plugins/driver"
)

// beginStop has the decision to stop stored, and leaves the stop to the next pass.
func (d *decision) beginStop(s stop) command {
	s.At = d.now
	d.record.Process.Stop, d.restartByHand = &s, false
	return storeStop{restarts: s.Purpose != toEnd}
}

// stopStored gives up a restart that cannot be stored, as its start could not be either.
func (d *decision) stopStored(o outcome) command {
	if proc := d.record.Process; o.err != nil && proc.Stop.Purpose != toEnd {
		proc.Stop = nil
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
	if !resource.Elapsed(d.now, proc.Stop.At, spec.ShutdownDelay) && d.phase != Killing && d.pacing.Holds(d.now, due) {
		return d.wakeAt(due)
	}
	return terminate{spec.KillSignal, spec.KillTimeout}
}

func (d *decision) terminated(o outcome) command {
	if o.err != nil && !errors.Is(o.err, driver.ErrGone) {
		return d.fail(fmt.Errorf("stopping: %w", o.err))
	}
	return inspect{afterStop: true}
}

func (d *decision) stopped() command {
	if d.record.Process != nil {
		return d.fail(errors.New("stopping: the driver says that it still runs"))
	}
	// The inputs may have moved on while it stopped.
	return d.wakeAt(d.now)
}
