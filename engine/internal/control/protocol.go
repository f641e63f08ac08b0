// Package control is the socket through which commands reach a running engine:
// JSON over HTTP, in a folder that only the engine's user can enter. The kernel is
// also asked who each caller is, in case that folder's mode is changed.
package control

import (
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

const (
	socketName = "engine.sock"

	// version starts every path. A call that changes meaning gets a new one.
	version = "/v1/"

	maxRequest = 64 << 20

	// An engine that sets heartbeatHeader sends an empty frame at heartbeatEvery, for as
	// long as a call takes. A caller gives up after maxSilence without one. So only the
	// engine decides that a command has taken too long, and it knows what it has done.
	heartbeatHeader = "Reconcile-Heartbeat"
	heartbeatEvery  = 2 * time.Second
	maxSilence      = 15 * time.Second
)

// Method is one call, with the types of its request and of each of its replies.
type Method[Request, Reply any] string

// frame is one line of a response. The last has Done set.
type frame[Reply any] struct {
	Reply *Reply `json:"reply,omitempty"`
	Error string `json:"error,omitempty"`
	Done  bool   `json:"done,omitempty"`
}

// The calls. A new binary makes them to an old engine, so their fields may be added
// to but not changed.
const (
	Status   Method[None, api.Status]               = "status"
	Nodes    Method[None, []api.Node]               = "nodes"
	Stop     Method[None, None]                     = "stop"
	Reload   Method[ReloadRequest, ReloadReply]     = "reload"
	Variable Method[VariableRequest, VariableReply] = "variable"
	Backup   Method[None, BackupReply]              = "backup"
	Bundle   Method[string, api.Bundle]             = "bundle"
	Issue    Method[api.IssueRequest, api.Issued]   = "issue"

	// An old engine ignores a field that it does not know. So what it must not take for
	// less, such as the stop of one task for the stop of all, is a call of its own.
	Command       Method[api.Command, api.Outcome]   = "command"
	Dispatch      Method[api.Dispatch, api.Outcome]  = "dispatch"
	GC            Method[GCRequest, []api.Garbage]   = "gc"
	ReloadAndWait Method[ReloadRequest, ReloadReply] = "reload-and-wait"

	// Watch sends every resource, and from then on those that change.
	Watch Method[None, api.Update] = "watch"

	events Method[eventsRequest, []event.Entry] = "events"

	// fork sends a copy of the store. A plan is made by the caller, so that it costs
	// the engine nothing more and reads the job files as the caller sees them.
	fork Method[forkRequest, forkReply] = "fork"
)

// Actions is the calls by which the first release gives a [api.Command] to one resource.
var Actions = map[api.Verb]Method[ActionRequest, string]{api.Rotate: "rotate", api.Restart: "restart", api.Signal: "signal"}

// None is a request or a reply that has nothing to say.
type None struct{}

// ReloadRequest asks for the job files to be applied again.
type ReloadRequest struct {
	Prune bool `json:"prune,omitempty"`
}

// ReloadReply has the files' diagnostics as text, and why they were refused if they were.
// During a wait, more replies follow that have only an Outcome.
type ReloadReply struct {
	Diagnostics string `json:"diagnostics,omitempty"`
	Refusal     string `json:"refusal,omitempty"`

	Changes []api.Change `json:"changes,omitempty"`
	Outcome *api.Outcome `json:"outcome,omitempty"`
}

// GCRequest asks for what is left of removed tasks to be deleted, or only listed.
type GCRequest struct {
	DryRun bool `json:"dry_run,omitempty"`
}

// ActionRequest names a resource by an ending of its address. The reply is the whole of it.
type ActionRequest struct {
	Address string `json:"address"`
	Revoke  bool   `json:"revoke,omitempty"`
	Signal  string `json:"signal,omitempty"`
}

// VariableVerb is what a [VariableRequest] does.
type VariableVerb string

// The verbs.
const (
	PutVariable    VariableVerb = "put"
	GetVariable    VariableVerb = "get"
	ListVariables  VariableVerb = "list"
	DeleteVariable VariableVerb = "delete"
)

// VariableRequest reads or writes the variable at a path, or lists those below it.
type VariableRequest struct {
	Verb  VariableVerb      `json:"verb"`
	Path  string            `json:"path"`
	Items map[string]string `json:"items,omitempty"`
}

// VariableReply says whether a write changed anything, or has what was read.
type VariableReply struct {
	Changed   bool           `json:"changed,omitempty"`
	Variables []api.Variable `json:"variables,omitempty"`
}

// BackupReply is a sealed file, and the keys of the entries in it.
type BackupReply struct {
	File []byte   `json:"file"`
	Keys []string `json:"keys"`
}
