// Package consul is the source for Consul's keys and services. Each query has one
// node, however many read it, which follows it with blocking queries and keeps its
// last answer through outages and restarts. An [Agent] registers services there.
package consul

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const (
	kind = "consul"

	// firstPoll keeps readers waiting for a first answer that is on its way.
	firstPoll = 100 * time.Millisecond
)

// Server is all that the nodes reach of Consul.
type Server interface {
	// Watch has w told of each answer and each failure until ctx ends, and returns at
	// once. What it does in the background belongs to the node whose pass is p.
	Watch(ctx context.Context, p *loop.Pass, w Watch)
}

// Watch is a query to follow.
type Watch struct {
	Query query.Query
	Seen  uint64 // the index of the last answer that is known, or zero

	// Report never blocks, and may be called from within [Server.Watch]. After an error
	// the last answer stands. With [resource.ErrNotAsked] that is no failure.
	Report func(_ query.Answer, index uint64, _ error)
}

// Source returns the [resource.Source] of every kind of Consul query. It contacts
// nothing until one of its nodes runs.
func Source(env *resource.Env, server Server, wake func(...loop.Address)) resource.Source {
	return func(_ *resource.Task, q query.Query) loop.Demand {
		address := loop.NewAddress(string(q.Kind), subject(q))
		return loop.Demand{Address: address, Kind: kind, New: func() loop.Node {
			return &node{env: env, server: server, wake: wake, address: address, query: q}
		}}
	}
}

// subject is what a query asks about, as a template would write it.
func subject(q query.Query) string {
	if q.Alias != "" {
		return q.Alias
	}
	s := q.Path
	if q.Tag != "" {
		s = q.Tag + "." + s
	}
	if q.Datacenter != "" {
		s += "@" + q.Datacenter
	}
	if q.Near != "" {
		s += "~" + q.Near
	}
	return s
}

// describe names a query for people, as "key app/port".
func describe(q query.Query) string {
	return strings.TrimSpace(strings.TrimPrefix(string(q.Kind), kind+".") + " " + subject(q))
}

// record is the stored answer to a query.
type record struct {
	resource.Value
	Index uint64 `json:"index,omitempty"` // Consul's, when it first gave this answer
}

type node struct {
	env     *resource.Env
	server  Server
	wake    func(...loop.Address)
	address loop.Address
	query   query.Query

	stop   context.CancelFunc // ends the watch, once there is one
	output *resource.Value
	stored resource.Version
	index  uint64 // of output

	// These are the last word of the watch.
	mu     sync.Mutex
	latest *record
	failed error
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	if n.stop == nil {
		if err := n.load(); err != nil {
			return loop.Result{Err: err}
		}
		ctx, n.stop = context.WithCancel(ctx)
		n.server.Watch(ctx, p, Watch{n.query, n.index, n.report})
	}
	n.mu.Lock()
	latest, failed := n.latest, n.failed
	n.mu.Unlock()

	result := loop.Result{Err: failed}
	switch {
	case latest != nil:
		if n.output == nil || n.output.Version != latest.Version {
			n.output, n.index = &latest.Value, latest.Index
		}
		if err := n.save(); failed == nil {
			result.Err = err
		}
	case errors.Is(failed, resource.ErrNotAsked):
		if result.Err = nil; n.output == nil {
			n.output = &resource.Value{Unknown: true}
		}
	case failed == nil:
		result.WakeAt, result.Renewal = n.env.Now().Add(firstPoll), true
	}
	if n.output != nil {
		result.Output = n.output
	}
	return result
}

// load reads the last answer. A damaged one is as good as none: Consul has another.
func (n *node) load() error {
	var r record
	found, err := n.env.Store.Get(resource.SourcePrefix+string(n.address), &r)
	if r.Remote = true; found {
		n.output, n.stored, n.index = &r.Value, r.Version, r.Index
	}
	if errors.Is(err, store.ErrDamaged) {
		return nil
	}
	return err
}

func (n *node) save() error {
	if n.stored == n.output.Version {
		return nil
	}
	err := n.env.Store.Put(resource.SourcePrefix+string(n.address), record{*n.output, n.index})
	if err == nil {
		n.stored = n.output.Version
	}
	return err
}

func (n *node) report(answer query.Answer, index uint64, err error) {
	var value *record
	if err == nil {
		value = &record{*n.valueOf(answer), index}
	}
	n.mu.Lock()
	changed := !loop.SameError(err, n.failed)
	if n.failed = err; value != nil && (n.latest == nil || n.latest.Version != value.Version) {
		n.latest, changed = value, true
	}
	n.mu.Unlock()
	if changed {
		n.wake(n.address)
	}
}

// valueOf versions an answer by its content. Consul's index also moves for what
// no template can see, and goes back when a snapshot is restored.
func (n *node) valueOf(answer query.Answer) *resource.Value {
	encoded, _ := json.Marshal(answer) // it is strings and numbers
	value := &resource.Value{Version: resource.VersionOf(encoded), Chain: event.ChainOf(event.Changed("Consul " + describe(n.query))), Remote: true}
	if value.Answer = answer; answer.Absent {
		value.Version = resource.AbsentVersion
	}
	return value
}

// Drop implements [loop.Dropper].
func (n *node) Drop(context.Context) {
	if n.stop != nil {
		n.stop()
	}
	_ = n.env.Store.Delete(resource.SourcePrefix + string(n.address)) // a later sweep does it otherwise
}
