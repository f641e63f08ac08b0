// Package liveness proves that the loop turns, for a watchdog or a health check.
package liveness

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

const address = "pulse"

// ErrStuck says that the loop did not take a pass in time.
var ErrStuck = errors.New("the engine's loop is not turning")

// Pulse is a node that does nothing until it is asked for a beat.
type Pulse struct {
	loop *loop.Loop
	now  func() time.Time

	mu     sync.Mutex
	wanted chan struct{} // shared by all who ask before the next pass
	timed  chan struct{} // closed by the pass that the timer brings
	poking sync.WaitGroup
}

// New returns the pulse of a loop, to which its Spec must be applied.
func New(l *loop.Loop, now func() time.Time) *Pulse { return &Pulse{loop: l, now: now} }

// Spec has no kind, which keeps it out of a status.
func (p *Pulse) Spec() loop.Spec { return loop.Spec{Address: address, Node: p} }

// Beat returns nil once the loop's lock, its queue, a worker and its timer have
// each done their part since the call.
func (p *Pulse) Beat(ctx context.Context) error {
	p.mu.Lock()
	if p.wanted == nil {
		p.wanted = make(chan struct{})
		p.poking.Go(func() { p.loop.Poke(address) }) // its lock may be what is stuck
	}
	beat := p.wanted
	p.mu.Unlock()
	select {
	case <-beat:
		return nil
	case <-ctx.Done():
		return ErrStuck
	}
}

// Reconcile implements [loop.Node].
func (p *Pulse) Reconcile(context.Context, *loop.Pass) loop.Result {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timed != nil {
		close(p.timed)
	}
	if p.timed, p.wanted = p.wanted, nil; p.timed == nil {
		return loop.Result{}
	}
	return loop.Result{WakeAt: p.now()}
}

// Close waits for what Beat started. No Beat may follow it.
func (p *Pulse) Close() error {
	p.poking.Wait()
	return nil
}
