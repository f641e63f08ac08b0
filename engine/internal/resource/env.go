// Package resource is what all kinds of resource have in common: the world that
// they act on, the task that they serve, the values that they hand each other,
// and the keeping of an output on disk.
package resource

import (
	"crypto"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Env is the world. Nodes reach nothing except through it, so that a plan can
// run the same nodes against a copy.
type Env struct {
	Now    func() time.Time
	Random *Random
	NewKey func(jobspec.KeyType) (crypto.Signer, error)
	Log    hclog.Logger

	Pacing Pacing

	// PortIsFree reports whether a TCP port of this host can be handed out.
	PortIsFree func(port int) bool
	PortGate   PortGate

	Store  *store.Store
	Shared shared.Store
	Files  taskdir.FS

	// Watch replaces the files whose changes wake the node at address.
	Watch func(address loop.Address, paths ...string)

	// Exec runs a command as a task would run. Nodes call [Task.Runner].
	Exec Exec

	// Publish records an event. Nodes call Emit.
	Publish func(event.Event)

	// Sources says which node answers each kind of query.
	Sources map[query.Kind]Source

	// Run counts the runs on this store. A run lasts until its tasks have all
	// ended, through any number of restarts of the engine.
	Run uint64

	ManyHosts bool   // Shared is not this host's alone
	Node      string // this host's name
	IssuerURL string
	AllowRead []string // folders that templates may read
	DenyRead  []string // what they never may

	// volumes only grows, as what a task has written outlasts its job.
	volumes atomic.Pointer[taskdir.Writable]

	// Host is where else jobs may write. A plan has an Installer of its own, and must
	// write nothing through Host.
	Host      taskdir.Host
	Installer taskdir.Installer

	// SecretRefresh is how often a secret with no lease is read again.
	SecretRefresh time.Duration
}

// Volumes returns the host's folders that tasks have been able to write to.
func (e *Env) Volumes() taskdir.Writable {
	if v := e.volumes.Load(); v != nil {
		return *v
	}
	return nil
}

// AddVolumes adds to them. It is for one caller at a time.
func (e *Env) AddVolumes(more taskdir.Writable) {
	all := slices.Concat(e.Volumes(), more)
	slices.Sort(all)
	e.volumes.Store(new(slices.Compact(all)))
}

// ErrNotAsked is the answer of a world that does not put a question to another server,
// as that of a plan does not. The node that asked takes what it last heard to stand.
var ErrNotAsked = errors.New("not asked")

// SourcePrefix is where the store keeps the last answers of sources, by address.
const SourcePrefix = "source/"

// Source returns the node that answers a query for a task, with a [Value].
// Tasks that would get the same answer get the same address.
type Source func(t *Task, q query.Query) loop.Demand

// Emit records that something happened to a resource.
func (e *Env) Emit(ev event.Event) {
	ev.Time = e.Now()
	e.Publish(ev)
}

// Ask puts a query to its source, which becomes an input of the asking node.
func (e *Env) Ask(p *loop.Pass, t *Task, q query.Query) loop.Input[Value] {
	source := e.Sources[q.Kind]
	if source == nil {
		return loop.Input[Value]{Address: loop.Address(q.String()), Err: errors.New(q.String() + " has no source")}
	}
	return loop.Need[Value](p, source(t, q))
}

// Blocked is the result of a node that cannot go on without an input.
func Blocked[T any](in loop.Input[T]) loop.Result {
	if in.Err != nil {
		return loop.Result{Err: in.Err, Passive: true}
	}
	if len(in.Waiting) > 0 {
		return loop.Result{Waiting: in.Waiting}
	}
	return loop.Result{Waiting: []string{string(in.Address)}}
}

// Denied reports whether an input is, or holds, an answer that its server now refuses to give.
func Denied(in loop.Input[Value]) bool {
	return in.Value != nil && (in.Value.Denied || in.Value.Remote && errors.Is(in.Err, fault.ErrDenied))
}

// Missing returns the result of a node that needs an answer, if the source has
// failed, has not answered, or has no such thing.
func Missing(in loop.Input[Value]) *loop.Result {
	if in.Value != nil && in.Value.Answer.Absent && in.Err == nil {
		return &loop.Result{Waiting: []string{string(in.Address) + " (absent)"}}
	}
	if in.Value == nil || in.Err != nil {
		blocked := Blocked(in)
		return &blocked
	}
	return nil
}

// Elapsed reports whether d has passed since a time. A time in the future means
// that the clock was set back, and counts as long ago.
func Elapsed(now, since time.Time, d time.Duration) bool {
	return now.Before(since.Add(-time.Second)) || !now.Before(since.Add(d))
}
