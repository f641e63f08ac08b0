// Package event says what happened and why. It owns the record of one event,
// and the bounded history of them.
package event

import (
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Type is what happened.
type Type string

// What happens to resources.
const (
	Created   Type = "created"
	Renewed   Type = "renewed"
	Updated   Type = "updated"
	Repaired  Type = "repaired"
	Removed   Type = "removed"
	Rotation  Type = "rotation" // one step of a signer's or an issuer's
	Waiting   Type = "waiting"
	Warning   Type = "warning"
	Failed    Type = "failed"
	Recovered Type = "recovered"
)

// What happens to tasks.
const (
	Started   Type = "started"
	Restored  Type = "restored"
	Restarted Type = "restarted"
	Signalled Type = "signalled"
	Scripted  Type = "scripted"
	Stopped   Type = "stopped"
	Exited    Type = "exited"
	Ready     Type = "ready"
)

// Engine is the type of what happens to the engine itself, such as a reload.
const Engine Type = "engine"

var types = []Type{
	Created, Renewed, Updated, Repaired, Removed, Rotation, Waiting, Warning, Failed, Recovered,
	Started, Restored, Restarted, Signalled, Scripted, Stopped, Exited, Ready, Engine,
}

// Check returns an error that lists the types, unless t is one.
func (t Type) Check() error {
	if slices.Contains(types, t) {
		return nil
	}
	return fmt.Errorf("no event has the type %q; the types are %s", t, types)
}

// Event is one thing that happened. It never holds a secret.
type Event struct {
	Time    time.Time    `json:"time"`
	Address loop.Address `json:"address,omitempty"`
	Type    Type         `json:"type"`

	// Message is one line that reads on its own.
	Message string `json:"message"`

	// Causes is the chain of what led to this, nearest first.
	Causes []string `json:"causes,omitempty"`

	// Delay is how long an action was owed before it was taken.
	Delay time.Duration `json:"delay_ns,omitempty"`
}
