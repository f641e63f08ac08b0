package acme

import (
	"context"
	"slices"
	"sync"
)

// maxOrders is the burst of new nonces that Let's Encrypt allows. Each order takes one.
const maxOrders = 10

// queue bounds the orders under way, and runs those with a name in common one after the
// other. A CA may give such orders one challenge, and the first to end would take away
// the proof that the other needs.
type queue struct {
	mu      sync.Mutex
	running int
	names   map[string]bool
	left    chan struct{} // closed when an order leaves
}

func (q *queue) enter(ctx context.Context, names []string) (leave func(), err error) {
	for wait := q.try(names); wait != nil; wait = q.try(names) {
		select {
		case <-wait:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, name := range names {
			delete(q.names, name)
		}
		close(q.left)
		q.running, q.left = q.running-1, make(chan struct{})
	}, nil
}

// try lets an order in and returns nil, or returns what to wait for.
func (q *queue) try(names []string) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.names == nil {
		q.names, q.left = map[string]bool{}, make(chan struct{})
	}
	if q.running == maxOrders || slices.ContainsFunc(names, func(name string) bool { return q.names[name] }) {
		return q.left
	}
	q.running++
	for _, name := range names {
		q.names[name] = true
	}
	return nil
}
