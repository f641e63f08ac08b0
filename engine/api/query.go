package api

import (
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// EventQuery says which events are wanted.
type EventQuery struct {
	// Address keeps the events of one job, group, task or resource, and of what
	// belongs to it. It is any run of whole parts of an address, or empty for all.
	Address string

	// Types keeps the events of these types. Empty keeps all.
	Types []string

	// Tail is how many past events to begin with. Negative means all that are kept.
	Tail int

	// Follow goes on with new events, through restarts of the engine, until the
	// context ends.
	Follow bool

	// Offline, if set, is told each time that the engine is found not to be running.
	Offline func(error)
}

// Validate reports a type that no event has.
func (q EventQuery) Validate() error {
	for _, name := range q.Types {
		if err := event.Type(name).Check(); err != nil {
			return err
		}
	}
	return nil
}

// LogQuery says which output is wanted.
type LogQuery struct {
	// Address is the ending of the address of a task, an instance, a group or a job.
	Address string

	Stdout, Stderr bool

	// Since leaves out what was written before it.
	Since time.Time

	// Tail is how many of the last lines of each stream to begin with. Negative means all.
	Tail int

	// Follow goes on with new output, through restarts of the task and of the engine,
	// until the context ends.
	Follow bool

	// Offline, if set, is told if the engine is not running.
	Offline func(error)
}

// LogChunk is some output of one stream. It may begin or end within a line.
type LogChunk struct {
	Task   string // empty if the query is for only one
	Stderr bool
	Time   time.Time
	Text   []byte
}

// RenderQuery says which templates to render offline, and from what.
type RenderQuery struct {
	// Template is a destination, or the ending of a template's address. Empty means all.
	Template string

	// Index is the instance of each group. Groups with fewer are left out.
	Index int

	// ValueFiles name YAML or JSON files of values. Values, which override them, are
	// each FUNCTION:NAME=VALUE or FUNCTION:NAME:FIELD=VALUE.
	ValueFiles []string
	Values     []string

	// AllowRead holds folders that templates may read, besides the job file's.
	AllowRead []string

	// ShowSensitive renders with the values of sensitive variables, and not with masks.
	ShowSensitive bool
}
