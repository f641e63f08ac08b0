package resource

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/plugins/driver"
)

// TaskKind is the kind of a task's node, whose output is a [TaskState].
const TaskKind = "task"

// TaskState is what other nodes know of a task.
type TaskState struct {
	// ProcessID is the driver's ID of the running process, or empty.
	ProcessID string
	PID       int
	StartedAt time.Time

	// Spec is a digest of the definition that it was started from. It is never shown.
	Spec string

	Unknown  bool // it has yet to look for its process, so the rest says nothing
	Restored bool // the process was found running when the engine started
	Spared   bool // it runs on if its job is denied
	Ready    bool // it runs and passes its checks
	Stopping bool // it is being stopped, and should get no new clients

	Behind  bool // its start waits for another task
	Started bool // it has been started, at some time in this run
	Ended   bool // it does not run and will not again
	// Dismissed says that it was stopped by hand, or is Leaving its job. It has Ended once
	// it is down, but may come back.
	Dismissed, Leaving bool

	Completed bool // it has run to its end, and that went well
	Poststop  bool // it is Behind as a poststop task, which is its usual state

	// Rerun is set for a task with rerun.
	Rerun *Rerun

	// Standby says that it has Ended only until one of its inputs changes.
	Standby bool

	// Orders is what it tells the inputs that it defers, by address.
	Orders map[loop.Address]Order

	// RestartDue says that its restart waits only for a turn or for other tasks, and
	// RestartBlocked that it waits for more. Restarting lasts from the stop of one
	// process until the next is ready or has failed.
	RestartDue, RestartBlocked, Restarting bool

	// InTurn says that it has a turn in a rolling restart, and has yet to prove healthy.
	InTurn bool

	Try Try

	Dir   string
	Ports map[string]int // by label

	Denied bool // it does not run, for as long as its job is denied access
	Failed bool

	LastExit *driver.Exit
	Restarts int

	// External says that it stands for a service that others start, and that runs on when the
	// task has Ended. Down says that the service is not running.
	External, Down bool

	// Delivered has what the process was last told of each input that is to be confirmed.
	Delivered map[loop.Address]Delivery

	// Owed lists the actions that are due to the process, for people.
	Owed []string

	// Holds is the marks of what the process has been given. Until HoldsKnown is
	// set, it may hold anything.
	Holds      []Mark
	HoldsKnown bool
}

// MayRun reports whether the task has a process, or has asked for one and has had no answer.
func (s *TaskState) MayRun() bool { return s.ProcessID != "" || s.Spec != "" }

// Try is when a task first had what the last reload brought: it was started on that, or told
// of it. It is zero until then, and before any reload.
type Try struct {
	At time.Time

	// Without lists the inputs that were still being made, if it was down or crashing. Its
	// first start or action with one of them is a new Try.
	Without []loop.Address
}

// Had reports whether there has been a try, and none of inputs was missing from it.
func (t Try) Had(inputs []loop.Address) bool {
	return !t.At.IsZero() && !slices.ContainsFunc(inputs, func(a loop.Address) bool { return slices.Contains(t.Without, a) })
}

// Health is the output of a check.
type Health struct {
	// ProcessID is the process that was probed.
	ProcessID string
	Passing   bool
	Warning   bool // it fails, but only as Consul's warning does

	// Restart, if set, says why check_restart wants that process restarted.
	Restart string
}

// Holders is the tasks downstream of a node, which it asks about its own marks.
// They wake it when their answer may have changed.
type Holders []loop.Input[TaskState]

// HoldersOf returns the holders of the node that p belongs to.
func HoldersOf(p *loop.Pass) Holders { return loop.Downstream[TaskState](p, TaskKind) }

// PastAndPresentHoldersOf adds to HoldersOf the tasks that an edit has taken off the node.
// Their processes keep what they were given until they are told of the edit.
func PastAndPresentHoldersOf(p *loop.Pass) Holders {
	holders, present := HoldersOf(p), map[loop.Address]bool{}
	for _, t := range holders {
		present[t.Address] = true
	}
	for _, t := range loop.All[TaskState](p, TaskKind) {
		switch {
		case present[t.Address]:
		case !t.Passed:
			holders = append(holders, t)
		case t.Value != nil && len(t.Value.Holds) > 0:
			// It can be given nothing more from this node, so what it has named is all.
			t.Value = &TaskState{Holds: t.Value.Holds, HoldsKnown: true}
			holders = append(holders, t)
		}
	}
	return holders
}

// Lacking lists the tasks that trust a subject, but may not have its root id.
func (h Holders) Lacking(subject loop.Address, id string) []loop.Address {
	return h.where(func(marks []Mark) bool { return lacks(marks, Mark{subject, Trusts, id}) })
}

// Using lists the tasks that may still use a subject's key or lease id.
func (h Holders) Using(subject loop.Address, id string) []loop.Address {
	return h.where(func(marks []Mark) bool { return MayUse(marks, subject, id) })
}

func (h Holders) where(match func([]Mark) bool) []loop.Address {
	var addresses []loop.Address
	for _, t := range h {
		if t.Value == nil || !t.Value.HoldsKnown || match(t.Value.Holds) {
			addresses = append(addresses, t.Address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// Rotator is a node that `reconcile rotate` can ask to renew in its next pass.
type Rotator interface {
	Rotate(revoke bool) error
}
