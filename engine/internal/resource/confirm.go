package resource

import (
	"strconv"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// ConfirmAddress returns the address of the node of one of the input's Confirms, whose output
// is a [Confirmation].
func (in Input) ConfirmAddress(index int) loop.Address {
	return in.Address + loop.Address("#confirm."+strconv.Itoa(index))
}

// Delivery is the last that a process was told of an input.
type Delivery struct {
	Version Version

	// At is when the action was taken, or the process started.
	At time.Time
}

// Confirmation says whether a port presents one version of a certificate. There is none
// while the task has no process to present it.
type Confirmation struct {
	Of      loop.Address
	Version Version

	Presented bool

	// Owed says that the process has yet to be told of the version. Overdue says that it has
	// been, and that the timeout has passed since.
	Owed, Overdue bool

	// Repeat, if set, is the time of a [Delivery] that has come to nothing and is to be made
	// again. Restart says that a restart takes its place.
	Repeat  time.Time
	Restart bool
}
