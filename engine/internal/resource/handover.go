package resource

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

// Handover is how an input and its task agree on when a new output reaches the disk. The
// input keeps the output that it has, and announces the next as Upcoming. It commits that
// when the task's [Order] names it. Neither side stores an offer, as each follows from what
// they do store.
type Handover struct {
	Upcoming *Upcoming

	// Revertible says that it has the output which its order calls Good, and that all the
	// credentials in that are still the current ones.
	Revertible bool

	// Origins is what it reads, at the far end. It is left out where no rerun needs it.
	Origins []Origin
}

// Upcoming is an output that is ready, and is not yet in the store or on disk.
type Upcoming struct {
	// ID is a digest of its content. It is never shown.
	ID  Version
	Why []event.Cause

	// Edited says that the job made it differ, and Changed which origins did.
	Edited  bool
	Changed []Origin
}

// Order is what a task tells one of its inputs.
type Order struct {
	// Take is the ID of the upcoming output that it is to commit.
	Take Version

	// Good is the version that it is to keep a copy of, and with Revert to commit again.
	Good   Version
	Revert bool
}

// Defers reports whether a template with a change_mode waits for the task's order.
func (t *Task) Defers(change jobspec.ChangeMode) bool {
	return t.AfterRerun || (t.Rolls && change.Mode == jobspec.ModeRestart)
}

// Origin is one thing that changes for all who read it, such as a variable.
type Origin struct {
	Name string

	// State is set for one that tasks read apart, and so may see at different times. It is
	// equal where they have seen the same, and is never shown.
	State Version
}

// UnknownOrigin stands for a source that has yet to answer, and so may be any.
var UnknownOrigin Origin

// Rerun is how far a task with rerun has come.
type Rerun struct {
	Succeeded bool // it has ended well at some time
	CaughtUp  bool // it has, on its present definition and inputs

	// Origins is what makes it run again. Until OriginsKnown is set, anything may.
	Origins      []Origin
	OriginsKnown bool
}

// Reads reports whether a change to one of origins may reach the task.
func (r Rerun) Reads(origins []Origin) bool {
	return !r.OriginsKnown || r.hasAny(origins, func(_, _ Origin) bool { return true })
}

// RanOn reports whether the task has ended well, and saw the origins as they are given.
func (r Rerun) RanOn(origins []Origin) bool {
	return r.CaughtUp && !r.hasAny(origins, func(a, b Origin) bool { return a.State != b.State })
}

func (r Rerun) hasAny(origins []Origin, match func(a, b Origin) bool) bool {
	return slices.ContainsFunc(origins, func(a Origin) bool {
		return slices.ContainsFunc(r.Origins, func(b Origin) bool { return a.Name == b.Name && match(a, b) })
	})
}
