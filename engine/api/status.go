package api

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// TaskKind is the Kind of a [Resource] that is a task.
const TaskKind = resource.TaskKind

// State sums up a resource.
type State string

// The states. Running and Exited are for tasks, and Stopped is for those and what they have.
const (
	Pending State = "pending" // it waits for something, and has nothing to offer yet
	Ready   State = "ready"
	Stale   State = "stale" // it cannot be brought up to date, and its last good output stands
	Failed  State = "failed"
	Running State = "running"
	Exited  State = "exited"
	Stopped State = "stopped" // by hand
)

// Status is the state of every resource, by address.
type Status struct {
	Engine    Engine     `json:"engine,omitzero"` // not from the first release
	Resources []Resource `json:"resources"`
}

// Engine is the process that gave a status.
type Engine struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
}

// Resource is the state of one resource. It never holds a secret.
type Resource struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`
	State   State  `json:"state"`

	// Reason is a fixed code for why it is in that state.
	Reason string `json:"reason"`

	IssuedAt  time.Time `json:"issued_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	NextAt    time.Time `json:"next_at,omitzero"` // of its next renewal, step or retry

	// Step is where the rotation of a signer or an issuer stands.
	Step       string   `json:"step,omitempty"`
	WaitingFor []string `json:"waiting_for,omitempty"`
	Error      string   `json:"error,omitempty"`

	// Progress is how far a download has come.
	Progress string `json:"progress,omitempty"`

	// Outside says that it is a signer whose keys another server has. Notes are about such a one, or a download.
	Outside bool     `json:"outside,omitempty"`
	Notes   []string `json:"notes,omitempty"`

	// Socket is set for a spiffe block.
	Socket *Socket `json:"socket,omitempty"`

	// Launches is the latest of a periodic or parameterized job: those that have ended, and then those that run.
	Launches []Launch `json:"launches,omitempty"`

	// The rest is for tasks.
	PID        int       `json:"pid,omitempty"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	Restored   bool      `json:"restored,omitempty"`
	Healthy    bool      `json:"healthy,omitempty"`
	Restarts   int       `json:"restarts,omitempty"`
	Owed       []string  `json:"owed,omitempty"`
	ExitCode   *int      `json:"exit_code,omitempty"`
	ExitSignal string    `json:"exit_signal,omitempty"`

	Stopping bool           `json:"stopping,omitempty"`
	Leaving  bool           `json:"leaving,omitempty"` // its job no longer has it
	Dir      string         `json:"dir,omitempty"`
	Ports    map[string]int `json:"ports,omitempty"` // of the host, by label
}

// Socket is the part of a [Resource] that a task fetches from a socket.
type Socket = resource.Socket

// Stream is one client of a [Socket].
type Stream = resource.Stream

// Credential reports whether a resource is something that was issued, and can be again.
func (r Resource) Credential() bool { return !r.IssuedAt.IsZero() }

// Troubled reports whether a resource is stale or failed, or a task with an error.
func (r Resource) Troubled() bool {
	return r.State == Stale || r.State == Failed || (r.Kind == TaskKind && r.Error != "")
}

// Owner returns the address of the task that the resource is or belongs to, or "",
// and the resource's address as it reads from within that task.
func (r Resource) Owner() (task, name string) {
	address := loop.Address(r.Address)
	if task := address.Task(); task != "" {
		return string(task), address.Below(task)
	}
	return "", r.Address
}

// Within keeps one job, group, task or resource, and what belongs to it. It takes
// any run of whole parts of an address.
func (s Status) Within(address string) Status {
	s.Resources = slices.DeleteFunc(slices.Clone(s.Resources), func(r Resource) bool {
		return !loop.Address(r.Address).Has(address) && !slices.ContainsFunc(r.Launches, func(l Launch) bool { return l.Name == address })
	})
	return s
}

// Node is one live host of a store.
type Node struct {
	Name    string `json:"name"`
	Tasks   int    `json:"tasks"`
	Running int    `json:"running"`

	// Reason is that of its first resource in trouble, or else says whether it lags.
	Reason string `json:"reason"`

	// Troubled counts the resources that are stale or have failed, and Trouble has
	// the addresses of the first ten. TroubleReasons has their reasons, by address.
	Troubled       int               `json:"troubled,omitempty"`
	Trouble        []string          `json:"trouble,omitempty"`
	TroubleReasons map[string]string `json:"trouble_reasons,omitempty"`

	Lags []Lag `json:"lags,omitempty"`
}

// Lag says that a host has yet to follow the rotation of a signer or an issuer.
type Lag struct {
	Address string `json:"address"`
	Reason  string `json:"reason"`

	// Tasks is the first ten that lack the new key. It is empty if the host has not
	// said that it knows of that key.
	Tasks []string `json:"tasks,omitempty"`
}
