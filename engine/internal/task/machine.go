package task

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// state is where a task stands. It follows from the record, so a crash cannot lose it.
type state string

const (
	down     state = "down"     // no process: it waits to start, or has ended
	starting state = "starting" // its start is stored, and the driver has not confirmed it
	running  state = "running"
	stopping state = "stopping" // its stop is stored, and the process has not ended
)

func (r *record) state() state {
	switch proc := r.Process; {
	case proc == nil:
		return down
	case proc.StartedAt.IsZero():
		return starting
	case proc.Stop != nil:
		return stopping
	}
	return running
}

// machine is all that a task knows of itself.
type machine struct {
	record record
	dirty  bool // the record has changed since it was stored

	memory

	// refused is why this engine starts the task no more, and denied the denial that
	// keeps it from its first start. A reload clears both.
	refused, denied error

	pass progress
}

// memory is what a task knows beyond its record. A crash may lose it.
type memory struct {
	seen     string // the process that this engine has announced
	found    string // the process that was running when this engine first looked
	spared   bool   // it was running before the job files were last loaded
	supplied bool   // it has had all its inputs while this engine ran
	ran      bool   // it has had a process while this engine ran

	// resumed is set from a restart until the new process is ready.
	resumed bool

	// ready is what it last published, if it has.
	ready, described bool

	// unrecorded is a process of the task that the store does not know.
	unrecorded *process

	lackingSince time.Time
	told         string // the last thing said of a wait, so that it is said once
	settleSince  time.Time
	pendingSince time.Time
	splay        float64
	readySince   time.Time
	awaitingTurn bool
	haltedAt     time.Time // the turn whose halt has been told
	diedWith     map[loop.Address]given

	// quickRestarts counts the restarts in a row for a change that came soon after a start.
	quickRestarts int

	rerunAt time.Time // when the start that a change has called for is due

	try resource.Try

	discounted time.Duration // the unseen time that its deadlines allow for already
}

// progress is how far the present pass has come.
type progress struct {
	// status and result are what it will publish.
	status resource.TaskState
	result loop.Result

	// actions are the signals and scripts that it has yet to try, and failures the
	// errors of those that it has.
	actions  []action
	failures []error

	// requests is what operators ask in this pass. undo is the machine as it was before
	// one was granted, until that is stored.
	requests []request
	undo     *machine

	// taking is the upcoming outputs that it lets in, and behind the tasks that others wait for.
	taking []input
	behind []string

	unsettled     []loop.Address // the inputs that it has given up waiting for
	failingChecks []string
	restartWait   loop.Result // what a restart waits for, while other actions go ahead of it
	outOfTime     bool        // the stop took all of kill_timeout
	restartErr    error       // of an external service
	tookTurn      bool
	proof         loop.Result // how the task is faring with a turn that it holds
}

// clone returns a machine that can be changed without changing m.
func (m machine) clone() machine {
	if m.record.Process != nil {
		proc := *m.record.Process
		proc.Given = maps.Clone(proc.Given)
		if e := proc.Environment; e != nil {
			proc.Environment = &environment{e.Marks, slices.Clone(e.Credentials)}
		}
		if proc.Stop != nil {
			proc.Stop = new(*proc.Stop)
		}
		m.record.Process = &proc
	}
	if s := m.record.Service; s != nil {
		m.record.Service = new(*s)
	}
	m.pass.failures, m.pass.status.Owed = slices.Clip(m.pass.failures), slices.Clip(m.pass.status.Owed)
	m.pass.taking, m.pass.behind = slices.Clip(m.pass.taking), slices.Clip(m.pass.behind)
	m.pass.requests = slices.Clone(m.pass.requests)
	return m
}

// reloaded returns the machine as a reload leaves it. Redefined says that the task was edited.
func (m machine) reloaded(redefined bool) machine {
	last := m.pass.status
	m.spared, m.refused, m.denied = m.ran && !last.Ended && !last.Denied, nil, nil
	m.try = resource.Try{}
	if redefined {
		m.record.Backoff.Delay = 0 // the edit may be the cure
	}
	return m
}
