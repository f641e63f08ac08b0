// Package liveness proves that the loop turns, for a watchdog or a health check.
package liveness

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

const address = "heartbeat"

// errStuck says that the loop did not take a pass in time.
var errStuck = errors.New("the engine's loop is not turning")

// Heartbeat is a node that does nothing until it is asked for a beat.
type Heartbeat struct {
	loop *loop.Loop
	now  func() time.Time

	mu     sync.Mutex
	wanted chan struct{} // shared by all who ask before the next pass
	timed  chan struct{} // closed by the pass that the timer brings
	poking sync.WaitGroup
}

// New returns the heartbeat of a loop, to which its Spec must be applied.
func New(l *loop.Loop, now func() time.Time) *Heartbeat { return &Heartbeat{loop: l, now: now} }

// Spec has no kind, which keeps it out of a status.
func (h *Heartbeat) Spec() loop.Spec { return loop.Spec{Address: address, Node: h} }

// Beat returns nil once the loop's lock, its queue, a worker and its timer have
// each done their part since the call.
func (h *Heartbeat) Beat(ctx context.Context) error {
	h.mu.Lock()
	if h.wanted == nil {
		h.wanted = make(chan struct{})
		h.poking.Go(func() { h.loop.Poke(address) }) // its lock may be what is stuck
	}
	beat := h.wanted
	h.mu.Unlock()
	select {
	case <-beat:
		return nil
	case <-ctx.Done():
		return errStuck
	}
}

// Reconcile implements [loop.Node].
func (h *Heartbeat) Reconcile(context.Context, *loop.Pass) loop.Result {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timed != nil {
		close(h.timed)
	}
	if h.timed, h.wanted = h.wanted, nil; h.timed == nil {
		return loop.Result{}
	}
	return loop.Result{WakeAt: h.now()}
}

// Close waits for what Beat started. No Beat may follow it.
func (h *Heartbeat) Close() error {
	h.poking.Wait()
	return nil
}
