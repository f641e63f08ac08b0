// Package launches decides when a periodic job is due, and keeps how the launches of a
// periodic or parameterized job have ended. It does no I/O.
package launches

import (
	"slices"
	"time"
)

// kept is how many finished launches of a job keep their result, folders and logs.
const kept = 10

// History is what is stored of a job between its launches. It is never changed in place.
type History struct {
	// Through is the time up to which the ticks of Schedule have been dealt with.
	Schedule string    `json:"schedule,omitempty"`
	Through  time.Time `json:"through,omitzero"`

	// Stopped is set while the job is stopped by hand.
	Stopped bool `json:"stopped,omitempty"`

	Finished []Result `json:"finished,omitempty"` // in the order in which they ended
}

// Outcome is how a launch has ended.
type Outcome string

// The outcomes. A launch that has none still runs.
const (
	Completed Outcome = "completed"
	Failed    Outcome = "failed"
	Stopped   Outcome = "stopped"
)

// Result is one launch, and what came of it.
type Result struct {
	ID        string    `json:"id"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	Outcome   Outcome   `json:"outcome,omitempty"`

	// Failure says which task failed and how. ExitCode and ExitSignal are that task's.
	Failure    string `json:"failure,omitempty"`
	ExitCode   int    `json:"exit_code,omitempty"`
	ExitSignal string `json:"exit_signal,omitempty"`
}

// With returns the history with one more result. The oldest go, except the last failure:
// in a job that runs often, its logs would be gone before anyone had looked.
func (h History) With(r Result) History {
	all := append(slices.Clone(h.Finished), r)
	older, recent := all[:max(0, len(all)-kept)], all[max(0, len(all)-kept):]
	if h.Finished = recent; !slices.ContainsFunc(recent, Result.failed) {
		for _, r := range slices.Backward(older) {
			if r.failed() {
				h.Finished = append([]Result{r}, recent...)
				break
			}
		}
	}
	return h
}

func (r Result) failed() bool { return r.Outcome == Failed }

// Has reports whether a launch is among the finished ones.
func (h History) Has(id string) bool {
	return slices.ContainsFunc(h.Finished, func(r Result) bool { return r.ID == id })
}

// State is the output of the node that launches a job.
type State struct {
	Periodic, Stopped bool

	// Launches is those that have finished, and then those that run.
	Launches []Result
}
