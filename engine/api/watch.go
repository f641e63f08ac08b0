package api

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Update is how the resources of an engine have changed. The first of a watch has them all.
type Update struct {
	Engine  Engine   `json:"engine"`
	Changed []Detail `json:"changed,omitempty"`
	Removed []string `json:"removed,omitempty"`
}

// Detail is a resource with its place in the graph. It never holds a secret.
type Detail struct {
	Resource
	Place Place `json:"place"`

	// Absent says that a source was reached, and has no such thing.
	Absent bool `json:"absent,omitempty"`

	Facts  []Fact  `json:"facts,omitempty"`
	Inputs []Input `json:"inputs,omitempty"`

	// Version is when its content last changed. Only what a task is given has one, as a
	// source's version is a digest that could confirm a guessed secret.
	Version time.Time `json:"version,omitzero"`

	// Held says that newer content is ready, and waits for its task to take it.
	Held bool `json:"held,omitempty"`

	// Installs are the paths of the host that get a copy.
	Installs []string `json:"installs,omitempty"`

	// External says that it is, or belongs to, a task whose service others start.
	External bool `json:"external,omitempty"`

	// GaveUp says that it is a task that has failed, and is not tried again.
	GaveUp bool `json:"gave_up,omitempty"`
}

// Needs reports whether one of its inputs is of a kind that the whole host shares.
func (d Detail) Needs(kind string) bool {
	return slices.ContainsFunc(d.Inputs, func(in Input) bool { return loop.Address(in.Address).HasKind(kind) })
}

// Place is an address, taken apart. What it does not have is empty.
type Place struct {
	Job    string `json:"job,omitempty"`
	Launch string `json:"launch,omitempty"` // as JOB@LAUNCH
	Group  string `json:"group,omitempty"`
	Index  int    `json:"index,omitempty"`

	// Task is the address of the task that it is or belongs to.
	Task string `json:"task,omitempty"`

	// Name is the last part of the address.
	Name string `json:"name"`

	// Family is the address that all the instances of its group have in common.
	Family string `json:"family"`
}

// PlaceOf takes an address apart.
func PlaceOf(address string) Place {
	a := loop.Address(address)
	parts := a.Parts()
	p := Place{Job: parts.Job, Group: parts.Group, Index: parts.Index, Task: string(a.Task()), Name: address, Family: a.WithoutIndex()}
	if parts.Launch != "" {
		p.Launch = parts.Scope()
	}
	switch p.Task {
	case "":
	case address:
		p.Name = parts.Task
	default:
		p.Name = a.Below(a.Task())
	}
	return p
}

// Fact is something about a resource that anyone may know, such as a certificate's serial.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Input is something that a resource needs.
type Input struct {
	Address string `json:"address"`

	// Change is what a task gets when the input changes, such as "restart" or "signal SIGHUP".
	Change string `json:"change,omitempty"`

	// Given is the version that a task's process has.
	Given time.Time `json:"given,omitzero"`
}
