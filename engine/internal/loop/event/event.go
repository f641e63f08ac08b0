// Package event says what happened and why. It owns the record of one event,
// and the bounded history of them.
package event

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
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
	Installed Type = "installed"
	Removed   Type = "removed"
	Rotation  Type = "rotation" // one step of a signer's or an issuer's
	Signed    Type = "signed"   // a certificate that belongs to no task
	Waiting   Type = "waiting"
	Warning   Type = "warning"
	Failed    Type = "failed"
	Recovered Type = "recovered"
)

// What happens to tasks.
const (
	Started         Type = "started"
	Restored        Type = "restored"
	Restarted       Type = "restarted"
	Signalled       Type = "signalled"
	Scripted        Type = "scripted"
	ServiceReloaded Type = "reloaded"
	Stopped         Type = "stopped"
	Exited          Type = "exited"
	Ready           Type = "ready"
)

// What happens to the launches of a periodic or parameterized job.
const (
	Launched Type = "launched"
	Finished Type = "finished"
)

// Engine is the type of what happens to the engine itself, such as a reload.
const Engine Type = "engine"

var types = []Type{
	Created, Renewed, Updated, Repaired, Installed, Removed, Rotation, Signed, Waiting, Warning, Failed, Recovered,
	Started, Restored, Restarted, Signalled, Scripted, ServiceReloaded, Stopped, Exited, Ready, Launched, Finished, Engine,
}

// Check returns an error that lists the types, unless t is one.
func (t Type) Check() error {
	if slices.Contains(types, t) {
		return nil
	}
	names := make([]string, len(types))
	for i, known := range types {
		names[i] = string(known)
	}
	return fmt.Errorf("no event has the type %q; the types are %s", t, strings.Join(names, ", "))
}

// Event is one thing that happened. It never holds a secret. Programs go by its type,
// reason and fields. Its sentence is made from them by [Event.Record], for people.
type Event struct {
	Time    time.Time
	Address loop.Address
	Type    Type

	// Reason may be left out where it is that of the first cause, of Err, or the usual
	// one for the type.
	Reason Reason

	// Causes is the chain of what led to this, nearest first.
	Causes []Cause

	// Form is the sentence, with the name of a field in braces where that belongs, as
	// "signalled {label} with {signal}". It is a constant. If it ends in ": {cause}",
	// that gives the nearest cause, and is left out if there is none.
	Form string

	// Direct, if set, is what {cause} gives where several causes are equally near.
	Direct []Cause

	Label   string // the shortest ending of the address that people need
	Verb    string
	PID     int
	Signal  string
	Command string
	Detail  string
	Err     error
	Wait    time.Duration

	// Delay is how long an action was owed before it was taken.
	Delay time.Duration
}

// usualReasons has the reason of each type that needs no other.
var usualReasons = map[Type]Reason{
	Created: New, Renewed: Due, Updated: InputChanged, Repaired: FileAltered, Removed: NotNeeded, Rotation: Due,
	Waiting: InputMissing, Recovered: ErrorCleared, Started: NotRunning, Restored: FoundRunning, Ready: ChecksPassed,
}

// Why returns the event's reason.
func (e Event) Why() Reason {
	switch {
	case e.Reason != "":
		return e.Reason
	case len(e.Causes) > 0:
		return e.Causes[0].Reason
	case e.Err != nil:
		return ReasonOf(e.Err)
	}
	return cmp.Or(usualReasons[e.Type], Unrecorded)
}

const causeSuffix = ": {cause}"

// Headline returns the event's sentence without its cause.
func (e Event) Headline() string {
	var failure string
	if e.Err != nil {
		failure = e.Err.Error()
	}
	// One pass, so that a field which holds braces stays text.
	return strings.NewReplacer(
		"{address}", string(e.Address), "{label}", e.Label, "{verb}", e.Verb, "{pid}", strconv.Itoa(e.PID), "{signal}", e.Signal,
		"{command}", e.Command, "{detail}", e.Detail, "{error}", failure, "{wait}", e.Wait.String(),
	).Replace(strings.TrimSuffix(e.Form, causeSuffix))
}

// Record is an event as it is shown and kept.
type Record struct {
	Time    time.Time    `json:"time"`
	Address loop.Address `json:"address,omitempty"`
	Type    Type         `json:"type"`
	Reason  Reason       `json:"reason,omitempty"`

	// Message is one line that reads on its own.
	Message string `json:"message"`

	// Causes is the chain of what led to this, nearest first. Quoted says that Message
	// ends with the first of them.
	Causes []string `json:"causes,omitempty"`
	Quoted bool     `json:"quoted,omitempty"`

	// CauseAddresses has the resource of each cause, or "" where it is none.
	CauseAddresses []loop.Address `json:"cause_addresses,omitempty"`

	Delay time.Duration `json:"delay_ns,omitempty"`
}

// Record puts the event in words.
func (e Event) Record() Record {
	r := Record{Time: e.Time, Address: e.Address, Type: e.Type, Reason: e.Why(), Message: e.Headline(), Causes: Texts(e.Causes), Delay: e.Delay}
	r.CauseAddresses = Addresses(e.Causes)
	direct := e.Direct
	if direct == nil {
		direct = e.Causes[:min(1, len(e.Causes))]
	}
	if strings.HasSuffix(e.Form, causeSuffix) && len(direct) > 0 {
		r.Message += ": " + strings.Join(Texts(direct), ", ")
		r.Quoted = len(e.Causes) > 0 && direct[len(direct)-1].Text == e.Causes[0].Text
	}
	return r
}
