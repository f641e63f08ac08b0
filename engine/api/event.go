package api

import "time"

// Event is one thing that happened. It never holds a secret.
type Event struct {
	Time    time.Time `json:"time"`
	Address string    `json:"address,omitempty"` // empty for the engine itself

	// Type is one word, such as "renewed", "signalled" or "failed". Later releases
	// may add more.
	Type string `json:"type"`

	// Reason is a fixed code for why it happened.
	Reason string `json:"reason"`

	// Message is one line that reads on its own.
	Message string `json:"message"`

	// Causes is the chain of what led to this, nearest first.
	Causes []string `json:"causes,omitempty"`

	// CauseAddresses has the resource of each of Causes, or "" where it is none.
	CauseAddresses []string `json:"-"`

	// Quoted says that Message ends with the first of Causes.
	Quoted bool `json:"-"`
}

// Output is one line that a task wrote.
type Output struct {
	Task   string // the shortest address that people need
	Stderr bool
	Text   []byte
}
