package task

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// noteTry records that the process has just been started or told of a change. That is no
// [resource.Try] while its definition is old, or it has new files to take.
func (d *decision) noteTry() {
	if d.def.Initial || d.record.Process.Spec != d.def.digest() || len(d.upcomingForRestart())+len(d.upcomingWhere(false)) > 0 {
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
