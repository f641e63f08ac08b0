package resource

import (
	"context"
	"sync"
	"time"
)

const (
	// bindTime is how long after its start a task is taken to need to open its ports.
	bindTime = 3 * time.Second

	// Neither side can keep the other waiting for longer than these.
	maxStartWait  = 30 * time.Second
	maxBorrowWait = 10 * time.Second
)

// PortGate keeps the engine's brief use of a port apart from the start of a task that may
// own it. No job says which task that is, so it holds for all. The zero value is ready.
type PortGate struct {
	mu        sync.Mutex
	borrowers int
	starting  int
	lastStart time.Time
}

// Start waits until no port is borrowed. Call done once the task has started or failed to.
func (g *PortGate) Start(ctx context.Context) (done func()) {
	g.locked(func() { g.starting++ })
	g.await(ctx, maxStartWait, func() bool { return g.borrowers == 0 }, func() {})
	return func() { g.locked(func() { g.starting, g.lastStart = g.starting-1, time.Now() }) }
}

// Borrow waits until the tasks that are starting have had the time to open their ports.
// No other starts until giveBack is called.
func (g *PortGate) Borrow(ctx context.Context) (giveBack func()) {
	g.await(ctx, maxBorrowWait, func() bool { return g.starting == 0 && time.Since(g.lastStart) >= bindTime }, func() { g.borrowers++ })
	return func() { g.locked(func() { g.borrowers-- }) }
}

func (g *PortGate) locked(fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	fn()
}

// await calls then, under the same lock as ready, once that holds or the wait is over.
func (g *PortGate) await(ctx context.Context, limit time.Duration, ready func() bool, then func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for since := time.Now(); !ready() && ctx.Err() == nil && time.Since(since) < limit; g.mu.Lock() {
		g.mu.Unlock()
		time.Sleep(20 * time.Millisecond)
	}
	then()
}
