package api

import (
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// LaunchesKind is the Kind of the [Resource] that stands for a periodic or parameterized job.
const LaunchesKind = loop.LaunchesKind

// Launch is one run of a periodic or parameterized job.
type Launch struct {
	// Name is JOB@LAUNCH, with which the addresses of its tasks start.
	Name string `json:"name"`

	// Result is Completed, Unhealthy or Down, and is empty while it runs.
	Result    Result    `json:"result,omitempty"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`

	// Error says which task failed and how. ExitStatus is that task's, as a shell gives it.
	Error      string `json:"error,omitempty"`
	ExitStatus int    `json:"exit_status,omitempty"`
}

// Dispatch asks for a launch of a periodic or parameterized job.
type Dispatch struct {
	Job     string            `json:"job"`
	Meta    map[string]string `json:"meta,omitempty"`
	Payload []byte            `json:"payload,omitempty"`

	// Wait has the call go on until the launch has ended.
	Wait bool `json:"wait,omitempty"`
}
