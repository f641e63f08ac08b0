package task

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// noteActionTried records a signal, a script or a restart as a [resource.Try]. The process was up
// until then, so what follows is the action's doing, even if more of the change is to come.
func (d *decision) noteActionTried() {
	if !d.def.Initial && (d.try.At.IsZero() || d.try.Without != nil) {
		d.try = resource.Try{At: d.now}
	}
}

// noteStartTried does the same for a start. After a crash, that may well be on the old files.
func (d *decision) noteStartTried(restart bool) {
	if d.def.Initial || d.record.Process.Spec != d.def.digest() {
		return
	}
	if restart {
		d.noteActionTried()
		return
	}
	if len(d.upcomingForRestart())+len(d.upcomingWhere(false)) > 0 {
		return
	}
	next := resource.Try{At: d.now}
	for _, in := range d.inputs {
		if v := in.current.Value; (v != nil && v.Outdated) || slices.Contains(d.pass.unsettled, in.Address) {
			next.Without = append(next.Without, in.Address)
		}
	}
	if d.try.At.IsZero() || slices.ContainsFunc(d.try.Without, func(a loop.Address) bool { return !slices.Contains(next.Without, a) }) {
		d.try = next
	}
}

// unsettledInputs lists the inputs that are at work, or have changed since this pass read them.
func (d *decision) unsettledInputs() (addresses []loop.Address) {
	for _, in := range d.inputs {
		if !d.settledAt(in.Address) || d.value(in.Address).Value != in.current.Value {
			addresses = append(addresses, in.Address)
		}
	}
	return addresses
}
