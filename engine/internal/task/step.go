package task

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// facts is all that a task is told of the world in one pass.
type facts struct {
	now    time.Time
	def    *Definition // nil for a task that has left the job
	label  string
	inputs []input

	phase       Phase
	bootID      string
	otherDenied bool // another task of its job is denied
	stopped     stopRules
	requests    []request

	// unseen is all the time in which the engine was paused, or the machine slept.
	unseen time.Duration

	pacing resource.Pacing
	chance chance
	graph
}

// input is one of the task's inputs, as it is now.
type input struct {
	*resource.Input
	current loop.Input[resource.Value]

	ports confirmation
	again bool // it is owed although it was given
}

// graph is the other nodes. They are looked up only when needed, as each one that is
// read wakes the task whenever it changes.
type graph interface {
	peer(loop.Address) resource.TaskState
	health(loop.Address) *resource.Health
	value(loop.Address) loop.Input[resource.Value]

	// busy reports whether another task is in a pass, and wakes this one after it.
	busy(loop.Address) bool

	// portHolders lists the tasks that have a process with a host port.
	portHolders(port int) []loop.Address

	// settled reports whether all that is upstream of the task has come to rest.
	settled() bool

	// settledAt is the same for another node, and that node itself.
	settledAt(loop.Address) bool
}

// chance is a seeded source of IDs and delays.
type chance interface {
	UUID() string
	Fraction() float64
}

// command is something for the node to do. All but rest and vanish have an [outcome].
type command interface{ command() }

type (
	// inspect asks the driver about the process.
	inspect struct{ afterStop bool }

	// forget stores the record, and has the driver clear up after the last process.
	forget struct{ of ref }

	// storeStart stores a new process, so that it is known before it can exist.
	storeStart struct{}

	// launch has the driver start the process.
	launch struct{}

	// storeStop stores the decision to stop the process.
	storeStop struct{ restarts bool }

	// storeRequest stores a start or a restart that was asked for by hand.
	storeRequest struct{ restarts bool }

	// terminate has the driver stop the process.
	terminate struct {
		signal  string
		timeout time.Duration
	}

	signal struct {
		name   string
		byHand bool
	}
	script struct{ jobspec.Command }

	// takeTurn asks for a turn in a rolling restart, or with held set keeps one.
	takeTurn struct {
		claim roll.Claim
		held  bool
	}
	releaseTurn struct{ claim roll.Claim }

	// leaveQueue ends the wait for a turn.
	leaveQueue struct{}

	// rest ends the pass. vanish does too, and removes the last trace of the task.
	rest   struct{}
	vanish struct{}
)

func (inspect) command()      {}
func (forget) command()       {}
func (storeStart) command()   {}
func (launch) command()       {}
func (storeStop) command()    {}
func (storeRequest) command() {}
func (terminate) command()    {}
func (signal) command()       {}
func (script) command()       {}
func (takeTurn) command()     {}
func (releaseTurn) command()  {}
func (leaveQueue) command()   {}
func (rest) command()         {}
func (vanish) command()       {}

// outcome is what came of a command. The zero value begins a pass.
type outcome struct {
	of           command
	began, ended time.Time
	unseen       time.Duration // of the time between
	err          error

	status driver.Status // of inspect and launch
	done   bool          // the signal was sent, the script ran, or the turn was had
}

// decision is one step as it is worked out.
type decision struct {
	machine
	facts
	events []event.Event
}

// step decides what a task does next. It changes none of its arguments, and does no I/O.
func step(m machine, f facts, last outcome) (machine, command, []event.Event) {
	d := &decision{machine: m.clone(), facts: f}
	next := d.after(last)
	return d.machine, next, d.events
}

func (d *decision) after(o outcome) command {
	switch c := o.of.(type) {
	case inspect:
		return d.inspected(c, o)
	case forget:
		return d.forgotten(o)
	case storeStart:
		return d.startStored(o)
	case launch:
		return d.launched(o)
	case storeStop:
		return d.stopStored(o)
	case storeRequest:
		return d.requestStored(o)
	case terminate:
		return d.terminated(o)
	case signal:
		return d.signalled(c, o)
	case script, reloadService:
		return d.acted(o)
	case restartService:
		return d.serviceRestarted(o)
	case takeTurn:
		return d.turnAnswered(c, o)
	case releaseTurn:
		return d.turnReleased(o)
	case leaveQueue:
		return d.finish(loop.Result{})
	}
	d.pass = progress{requests: slices.Clone(d.requests)}
	d.discountUnseen()
	d.noteWrites()
	if d.def != nil {
		d.noteDismissal()
	}
	if d.record.Process != nil || d.adopt() {
		return inspect{}
	}
	return d.takeRequests()
}

// discountUnseen puts off the task's deadlines by any time that the engine did not see.
func (d *decision) discountUnseen() {
	gap := d.unseen - d.discounted
	if d.discounted = d.unseen; gap <= 0 || !d.described {
		return
	}
	for _, since := range []*time.Time{&d.lackingSince, &d.readySince, &d.record.TurnAt} {
		if !since.IsZero() && !since.Equal(d.haltedAt) {
			*since = resource.Earliest(since.Add(gap), d.now)
		}
	}
}

// dispatch does the one thing that the task's state calls for. What changes the
// process takes a pass of its own, so that others see each state on the way.
func (d *decision) dispatch() command {
	d.checkDenial()
	switch d.record.state() {
	case down:
		return d.whileDown()
	case starting:
		return d.whileStarting()
	case stopping:
		return d.whileStopping()
	default:
		return d.whileRunning()
	}
}

// conclude ends the state's part in a pass. What holds in any state follows.
func (d *decision) conclude(result loop.Result) command {
	for _, trouble := range []loop.Result{d.checkEnvironment(), d.checkCrashLoop()} {
		if result.WakeBy(trouble.WakeAt); result.Err == nil && trouble.Err != nil {
			result.Err, result.Passive = trouble.Err, true
		}
	}
	d.pass.result = result
	return d.tendTurn()
}

// fail is conclude with an error that is retried.
func (d *decision) fail(err error) command { return d.conclude(loop.Result{Err: err}) }

// wakeAt is conclude with another pass to come.
func (d *decision) wakeAt(t time.Time) command { return d.conclude(loop.Result{WakeAt: t}) }

// finish adds what there is to say of the task's turn, and ends the pass.
func (d *decision) finish(turn loop.Result) command {
	result := &d.pass.result
	// A halted roll says why the task is down, and more.
	if result.WakeBy(turn.WakeAt); result.Err == nil || (result.Passive && turn.Err != nil) {
		result.Err, result.Passive = turn.Err, turn.Passive
	}
	d.answer(cmp.Or(result.Err, errors.New("it is not running")), anyRequest)
	d.describe()
	if r := &d.record; d.def == nil && r.Process == nil && (r.Leftover == nil || d.pass.status.Ended) && result.Err == nil {
		return vanish{}
	}
	return rest{}
}

// describe completes the task's status.
func (d *decision) describe() {
	s, r := &d.pass.status, &d.record
	s.Started, s.Restarts = r.Started, r.Restarts
	if r.LastExit != nil {
		s.LastExit = r.LastExit.public()
	}
	if proc := r.Process; proc != nil {
		s.Spec = proc.Spec
		if !proc.StartedAt.IsZero() {
			s.ProcessID, s.PID, s.StartedAt, s.Stopping = proc.ID, proc.PID, proc.StartedAt, proc.Stop != nil
		}
	}
	s.Restored = r.Process != nil && r.Process.ID == d.found
	s.Spared, s.Try = d.spared, d.try
	s.Ready = s.Ready && s.ProcessID != "" && !s.Stopping
	d.resumed = d.resumed && s.ProcessID != "" && !s.Ready && !s.Stopping
	s.Restarting = d.resumed || r.Resume != nil || (s.Stopping && r.Process.Stop.Purpose == toRestart)
	s.RestartDue = (s.RestartDue || (r.Process != nil && r.Process.Asked != 0 && !s.RestartBlocked)) && !s.Stopping
	s.Completed, s.InTurn = r.Ended && r.Failure == "", r.Turn != nil
	if s.Leaving = d.def == nil || d.def.Leaving != NotDismissed; d.def != nil {
		s.Dir, s.Ports = d.def.Task.Dir.Path, d.def.Task.Instance.Ports
	}
	s.External = r.Service != nil && r.Service.Config != "" && !s.Leaving
	s.Orders, s.Rerun = d.orders(), d.describeRerun()
	s.Holds, s.HoldsKnown = d.holdings()
	s.Holds = resource.MergeMarks(s.Holds, d.stillPresented())
	d.describeDeliveries()
	d.ready, d.described = s.Ready, true
}

func (d *decision) emit(e event.Event) { d.events = append(d.events, e) }

// tell emits an event, unless it is the one that was last told.
func (d *decision) tell(e event.Event) {
	if d.told != e.Headline() {
		d.told = e.Headline()
		d.emit(e)
	}
}
