package task

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// noteTry records a [resource.Try], if the process has just had one. Acted says that it was
// signalled, scripted or restarted, and not just started after being down.
func (d *decision) noteTry(acted bool) {
	proc, b := d.record.Process, d.record.Backoff
	if d.def.Initial || proc.Spec != d.def.digest() {
		return
	}
	next := resource.Try{At: d.now}
	// What follows an action on a sound process is that action's doing, even if more of the
	// change is to come. One that has crashed of late may well crash again on its old files,
	// though after a restart that is no longer known.
	if sound := acted && (b.Streak == 0 || resource.Elapsed(d.now, proc.StartedAt, b.provenAt())); !sound {
		if len(d.upcomingForRestart())+len(d.upcomingWhere(false)) > 0 {
			return
		}
		next.Without = d.inputsInTheMaking()
	}
	if d.try.At.IsZero() || slices.ContainsFunc(d.try.Without, func(a loop.Address) bool { return !slices.Contains(next.Without, a) }) {
		d.try = next
	}
}

func (d *decision) inputsInTheMaking() (addresses []loop.Address) {
	for _, in := range d.inputs {
		if v := in.current.Value; (v != nil && v.Outdated) || slices.Contains(d.pass.unsettled, in.Address) {
			addresses = append(addresses, in.Address)
		}
	}
	return addresses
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
