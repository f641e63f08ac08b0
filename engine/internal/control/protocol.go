// Package control is the socket through which commands reach a running engine:
// JSON over HTTP, in a folder that only the engine's user can enter. The kernel is
// also asked who each caller is, in case that folder's mode is changed.
package control

import (
	"errors"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

const (
	socketName = "engine.sock"

	// version starts every path. A call that changes meaning gets a new one.
	version = "/v1/"

	maxRequest = 64 << 20
)

// errCutOff says that a connection ended before its call did.
var errCutOff = errors.New("the engine went away")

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
	Rotate   Method[ActionRequest, string]          = "rotate"
	Restart  Method[ActionRequest, string]          = "restart"
	Signal   Method[ActionRequest, string]          = "signal"
	Variable Method[VariableRequest, VariableReply] = "variable"
	Backup   Method[None, BackupReply]              = "backup"

	events Method[eventsRequest, []event.Entry] = "events"

	// fork sends a copy of the store. A plan is made by the caller, so that it costs
	// the engine nothing more and reads the job files as the caller sees them.
	fork Method[forkRequest, forkReply] = "fork"
)

// None is a request or a reply that has nothing to say.
type None struct{}

// ReloadRequest asks for the job files to be applied again.
type ReloadRequest struct {
	Prune bool `json:"prune,omitempty"`
}

// ReloadReply has the files' diagnostics as text, and why they were refused if they were.
type ReloadReply struct {
	Diagnostics string `json:"diagnostics,omitempty"`
	Refusal     string `json:"refusal,omitempty"`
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
