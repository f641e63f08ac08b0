package resource

import "time"

// Pacing is how a world treats the waits that are there to spare tasks, such as a splay,
// a turn in a roll, or another task coming up first.
type Pacing interface {
	// Holds reports whether something that is to wait until due must still do so.
	Holds(now, due time.Time) bool

	// Awaits reports whether a task waits for others to be ready.
	Awaits() bool
}

// Patient is the pacing of a real run.
type Patient struct{}

// Holds implements [Pacing].
func (Patient) Holds(now, due time.Time) bool { return now.Before(due) }

// Awaits implements [Pacing].
func (Patient) Awaits() bool { return true }
