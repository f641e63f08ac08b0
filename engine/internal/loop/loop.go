package loop

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// workers bounds the passes that run at once. Most of a pass is spent in a
	// sync or an RPC, and more passes at once make larger batches in the store.
	workers = 32

	minBackoff = 250 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// errUnknown says that no node has an address.
var errUnknown = errors.New("no such resource")

// Loop is a graph of nodes and the queue that runs them.
type Loop struct {
	now     func() time.Time
	observe func(before, after View)

	mu       sync.Mutex
	entries  map[Address]*entry
	queue    []*entry
	timers   timerHeap
	lastTick time.Time
	nextTick time.Time // when the loop was to look again, or zero
	unseen   time.Duration
	walk     uint64
	revision uint64 // counts the passes that have ended
	active   int
	overdue  int             // calls of Briefly that have given up their worker
	briefAt  time.Time       // when the last call of Briefly returned
	running  context.Context // set while Run is
	rearm    chan struct{}
	finished chan struct{} // nil unless someone waits for the next pass to end
	group    sync.WaitGroup
}

// New returns an empty loop on the given wall clock. It calls observe after
// each pass, before any reader can see the result.
func New(now func() time.Time, observe func(before, after View)) *Loop {
	return &Loop{now: now, observe: observe, entries: map[Address]*entry{}, rearm: make(chan struct{}, 1)}
}

// Apply makes specs the graph, in one step. A node that is replaced keeps its
// output until the new one has run. Nodes made on demand are left to their readers.
func (l *Loop) Apply(specs []Spec) {
	l.mu.Lock()
	defer l.mu.Unlock()
	keep := make(map[*entry]bool, len(specs))
	for _, s := range specs {
		keep[l.place(s)] = true
	}
	for _, e := range l.sorted() {
		if !keep[e] && !e.onDemand && e.defined() {
			e.removed = true
			l.enqueue(e)
		}
	}
	l.dispatch()
}

// Poke asks nodes to look again. It never blocks, and ignores unknown addresses.
func (l *Loop) Poke(addresses ...Address) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range addresses {
		if e := l.entries[a]; e != nil {
			e.pokes++
			l.enqueue(e)
		}
	}
	l.dispatch()
}

// Kind returns the kind of the node at an address, or "" if there is none.
func (l *Loop) Kind(address Address) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[address]; e != nil {
		return e.view.Kind
	}
	return ""
}

// Views returns every node, by address.
func (l *Loop) Views() []View {
	l.mu.Lock()
	views := make([]View, 0, len(l.entries))
	for _, e := range l.entries {
		if e.defined() {
			views = append(views, e.view)
		}
	}
	l.mu.Unlock()
	slices.SortFunc(views, func(a, b View) int { return cmp.Compare(a.Address, b.Address) })
	return views
}

// Run runs nodes in parallel until ctx ends, and returns when the last has.
func (l *Loop) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		l.mu.Lock()
		l.running = ctx
		sleep := l.tick()
		l.nextTick = l.lastTick.Add(sleep)
		timer.Reset(sleep)
		l.dispatch()
		l.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-l.rearm:
		}
	}
	l.mu.Lock()
	l.running = nil
	l.mu.Unlock()
	l.group.Wait()
}

// Drain is Run for a clock that the caller moves. It runs what is due, one node
// at a time and in a repeatable order, and returns when the next is due, or zero.
func (l *Loop) Drain(ctx context.Context) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.tick(); len(l.queue) > 0 && ctx.Err() == nil; l.tick() {
		l.runNext(ctx)
	}
	if len(l.timers) > 0 {
		l.nextTick = l.timers[0].wakeAt
	}
	return l.nextTick
}

func (l *Loop) entry(address Address) *entry {
	e := l.entries[address]
	if e == nil {
		e = &entry{view: View{Address: address}, timerIndex: -1}
		l.entries[address] = e
	}
	return e
}

func (l *Loop) sorted() []*entry {
	all := make([]*entry, 0, len(l.entries))
	for _, e := range l.entries {
		all = append(all, e)
	}
	sortEntries(all)
	return all
}

func sortEntries(s []*entry) {
	slices.SortFunc(s, func(a, b *entry) int { return cmp.Compare(a.view.Address, b.view.Address) })
}

func (l *Loop) enqueue(e *entry) {
	switch {
	case e.running:
		e.dirty = true
	case !e.queued && e.defined():
		e.queued = true
		l.queue = append(l.queue, e)
	}
}

// dispatch starts workers for what is queued. Workers end with the queue, so an
// idle loop holds one goroutine.
func (l *Loop) dispatch() {
	ctx := l.running
	if ctx == nil {
		return
	}
	for n := min(len(l.queue), workers-l.active); n > 0; n-- {
		l.active++
		l.group.Go(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			for len(l.queue) > 0 && l.active <= workers && ctx.Err() == nil {
				l.runNext(ctx)
				if len(l.queue) > 1 {
					l.dispatch()
				}
			}
			l.active--
		})
	}
}

// runNext gives the head of the queue its pass. The lock is released meanwhile.
func (l *Loop) runNext(ctx context.Context) {
	e := l.queue[0]
	l.queue[0] = nil
	l.queue = l.queue[1:]
	e.queued, e.running = false, true
	e.passes++
	l.setTimer(e, time.Time{})

	previous, before, calls := e.node, e.view, e.calls
	removed := e.removed || (e.onDemand && len(e.readers) == 0)
	replaced := e.next != nil
	if replaced {
		e.node, e.next = e.next, nil
	}
	node := e.node
	if removed {
		// From here on, a new reader gets a new node.
		e.node, e.removed = nil, false
	}
	if replaced || removed {
		e.stopBackground()
	}
	e.calls = nil
	l.mu.Unlock()

	if heir, ok := node.(Heir); ok && replaced && previous != nil {
		heir.Inherit(previous)
	}
	result := Result{Gone: true}
	if !removed {
		for _, c := range calls {
			c.err = c.Before(node)
		}
		result = node.Reconcile(ctx, &Pass{loop: l, entry: e})
	}
	if d, ok := node.(Dropper); ok && result.Gone {
		d.Drop(ctx)
	}
	for _, c := range calls {
		c.conclude(before.Address, removed, result.Err)
	}
	after := before.with(result)
	if ctx.Err() == nil {
		l.observe(before, after)
	}

	l.mu.Lock()
	l.finish(e, after, result)
	if len(calls) > 0 || result.Published != nil {
		l.mu.Unlock()
		defer l.mu.Lock()
	}
	if result.Published != nil {
		result.Published()
	}
	for _, c := range calls {
		c.answer()
	}
}

func (v View) with(r Result) View {
	if r.Output != nil || r.Withdraw || r.Gone {
		v.Output = r.Output
	}
	v.Waiting, v.Err, v.Passive, v.Progress = r.Waiting, r.Err, r.Passive, r.Progress
	return v
}

// finish publishes a result and queues its readers under one lock, so that at no
// moment does a change in flight look like a graph at rest.
func (l *Loop) finish(e *entry, after View, r Result) {
	if r.Err != nil && !r.Passive {
		r.WakeBy(cmp.Or(r.RetryAt, l.now().Add(min(minBackoff<<min(e.failures, 10), maxBackoff))))
		r.Renewal = false
		e.failures++
	} else {
		e.failures = 0
	}
	changed := !e.view.sameAs(after) || !e.passed || r.Gone
	after.Kind, after.NextAt = e.view.Kind, r.WakeAt
	e.view, e.renewal, e.running, e.passed = after, r.Renewal, false, !r.Gone
	e.superseded = e.next != nil
	l.announce(e)

	if r.Gone {
		e.node = nil
		e.stopBackground()
		if e.next == nil {
			// What it read on its way out must not keep it, nor be kept for it.
			e.static = nil
			e.passes++
		}
		l.setTimer(e, time.Time{})
	} else {
		// A delayed poke may have set the timer during the pass.
		r.WakeBy(e.wakeAt)
		l.setTimer(e, r.WakeAt)
	}
	l.unlinkUnused(e)
	l.nudge(e)
	if changed {
		for _, reader := range e.readers {
			l.enqueue(reader)
		}
	}
	for _, reader := range e.settling {
		l.enqueue(reader)
	}
	e.settling = nil
	if e.dirty {
		e.dirty = false
		l.enqueue(e)
	}
	l.collect(e)
}

func (e *entry) stopBackground() {
	for _, cancel := range e.cancel {
		cancel()
	}
	e.cancel = nil
}
