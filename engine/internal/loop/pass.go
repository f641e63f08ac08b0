package loop

import (
	"context"
	"slices"
	"time"
)

const (
	// renewalHorizon is how close a renewal must be to count as under way.
	renewalHorizon = 150 * time.Millisecond

	// nudgeDelay gathers the nudges of many nodes into one pass.
	nudgeDelay = 20 * time.Millisecond

	// briefCall is how long [Pass.Briefly] holds a worker at most.
	briefCall = 200 * time.Millisecond
)

// Pass is a node's access to the graph during one call of Reconcile. What it
// reads becomes its edges, and what it no longer reads ceases to be.
type Pass struct {
	loop  *Loop
	entry *entry
}

// Input is what a pass saw of another node.
type Input[T any] struct {
	Address Address
	Value   *T // nil while there is no output
	Waiting []string
	Err     error

	// Defined is false if no node has the address, and Passed until it has run.
	Defined, Passed bool

	Advancing bool // as in [Progress]
}

// Read returns a node's output, and makes it an input of this one.
func Read[T any](p *Pass, address Address) Input[T] {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	return read[T](p, p.loop.entry(address), false)
}

// Observe is Read without the order: a change wakes this node, but the other is
// not upstream of it. Nodes may observe each other in a circle.
func Observe[T any](p *Pass, address Address) Input[T] {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	return read[T](p, p.loop.entry(address), true)
}

// Demand describes a node that exists for as long as something reads it.
type Demand struct {
	Address Address
	Kind    string
	New     func() Node // called under the loop's lock, so it only allocates
}

// Need is Read of a node that is made if there is none yet.
func Need[T any](p *Pass, d Demand) Input[T] {
	l := p.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entry(d.Address)
	if e.onDemand && e.running && len(e.readers) == 0 {
		// It would be gone but for a slow pass, and what its output rests on may be.
		e.view.Output, e.passed = nil, false
	}
	if !e.defined() && d.New != nil {
		e.view.Kind, e.next, e.onDemand = d.Kind, d.New(), true
		l.enqueue(e)
		l.dispatch()
	}
	return read[T](p, e, false)
}

func read[T any](p *Pass, e *entry, weak bool) Input[T] {
	l, self := p.loop, p.entry
	if old, known := self.inputs[e]; !weak && (!known || old.weak) {
		if path := l.findUpstream(e, func(e *entry) bool { return e == self }); path != nil {
			l.link(self, e, true)
			cycle := &CycleError{Path: []Address{self.view.Address}}
			for _, step := range path {
				cycle.Path = append(cycle.Path, step.view.Address)
			}
			return Input[T]{Address: e.view.Address, Err: cycle, Defined: true, Passed: true}
		}
	}
	l.link(self, e, weak)
	value, _ := e.view.Output.(*T)
	return Input[T]{
		Address: e.view.Address, Value: value, Waiting: e.view.Waiting, Err: e.view.Err,
		Defined: e.defined(), Passed: e.passed, Advancing: e.view.Progress.Advancing,
	}
}

// Downstream returns every node of the given kind that depends on this one,
// however indirectly. It makes no edge: they must Nudge it when they change.
// One that has not run since an Apply has no value, and wakes this node when it has.
func Downstream[T any](p *Pass, kind string) []Input[T] {
	l := p.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	l.walk++
	var found []Input[T]
	for todo := []*entry{p.entry}; len(todo) > 0; todo = todo[1:] {
		for _, e := range todo[0].readers {
			if e.visited == l.walk || e.inputs[todo[0]].weak {
				continue
			}
			e.visited = l.walk
			todo = append(todo, e)
			if e.view.Kind == kind {
				value, _ := e.view.Output.(*T)
				if e.superseded {
					value = nil
					if !slices.Contains(e.settling, p.entry) {
						e.settling = append(e.settling, p.entry)
					}
				}
				found = append(found, Input[T]{Address: e.view.Address, Value: value, Defined: true, Passed: e.passed})
			}
		}
	}
	return found
}

// All returns every node of the given kind, in no order, with its last output. Like
// Downstream it makes no edge. One that has never run wakes this node when it has.
func All[T any](p *Pass, kind string) []Input[T] {
	l := p.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []Input[T]
	for _, e := range l.entries {
		if e.view.Kind != kind || !e.defined() {
			continue
		}
		if !e.passed && !slices.Contains(e.settling, p.entry) {
			e.settling = append(e.settling, p.entry)
		}
		value, _ := e.view.Output.(*T)
		found = append(found, Input[T]{Address: e.view.Address, Value: value, Defined: true, Passed: e.passed})
	}
	return found
}

// Defined reports whether any node has an address. It makes no edge.
func Defined(p *Pass, address Address) bool {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	e := p.loop.entries[address]
	return e != nil && e.defined()
}

// Busy reports whether another node is in a pass, and so may be doing what its output
// does not show yet. If it is, this node runs again when that pass has ended.
func (p *Pass) Busy(address Address) bool {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	e := p.loop.entries[address]
	if e == nil || !e.running {
		return false
	}
	if !slices.Contains(e.settling, p.entry) {
		e.settling = append(e.settling, p.entry)
	}
	return true
}

// Pokes counts the calls of [Loop.Poke] for this node. While it stays the same, nothing
// outside the graph has reported a change.
func (p *Pass) Pokes() uint64 {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	return p.entry.pokes
}

// Nudge pokes a node shortly after this pass has published its result.
func (p *Pass) Nudge(address Address) {
	l := p.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	p.entry.nudges = append(p.entry.nudges, address)
}

// nudge delivers the nudges of a pass that has ended.
func (l *Loop) nudge(from *entry) {
	for _, address := range from.nudges {
		at := l.now().Add(nudgeDelay)
		if e := l.entries[address]; e != nil && e.defined() && (e.wakeAt.IsZero() || at.Before(e.wakeAt)) {
			l.setTimer(e, at)
		}
	}
	from.nudges = nil
}

// Settled reports whether what this pass has read is still current, with nothing
// upstream queued, running or about to renew. If not, the node will run again.
func (p *Pass) Settled() bool {
	l, self := p.loop, p.entry
	l.mu.Lock()
	defer l.mu.Unlock()
	if self.dirty {
		return false
	}
	horizon := l.now().Add(renewalHorizon)
	path := l.findUpstream(self, func(e *entry) bool {
		return e != self && (e.queued || e.running || (e.renewal && e.view.NextAt.Before(horizon)))
	})
	if path == nil {
		return true
	}
	busy := path[len(path)-1]
	busy.settling = append(busy.settling, self)
	return false
}

// SettledAt reports whether another node's output is current: neither it nor anything
// upstream of it has a pass to come. If not, this node will run again. Read the output after.
func (p *Pass) SettledAt(address Address) bool {
	l, self := p.loop, p.entry
	l.mu.Lock()
	defer l.mu.Unlock()
	path := l.findUpstream(l.entry(address), func(e *entry) bool { return e != self && (e.queued || e.running) })
	if path == nil {
		return true
	}
	if busy := path[len(path)-1]; !slices.Contains(busy.settling, self) {
		busy.settling = append(busy.settling, self)
	}
	return false
}

// Blocking runs fn, which waits on something outside, without holding a worker.
func (p *Pass) Blocking(fn func()) {
	l := p.loop
	l.mu.Lock()
	l.active--
	l.dispatch()
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		l.active++
		l.mu.Unlock()
	}()
	fn()
}

// Overtaken reports whether the node has been replaced, or has got a call, since the pass
// began. Another pass then follows this one.
func (p *Pass) Overtaken() bool {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	return p.entry.next != nil || len(p.entry.calls) > 0
}

// Briefly is Blocking for a call that usually returns at once, and that thousands of nodes may
// make together. It keeps its worker for a moment, so that they wait in the queue and not as
// goroutines which compete with everything else.
func (p *Pass) Briefly(fn func()) {
	l := p.loop
	l.mu.Lock()
	patience := briefCall
	if l.overdue > 0 && time.Since(l.briefAt) > briefCall {
		patience = 0 // none is returning
	}
	l.mu.Unlock()

	freed := make(chan struct{})
	timer := time.AfterFunc(patience, func() {
		defer close(freed)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.active--
		l.overdue++
		l.dispatch()
	})
	fn()
	late := !timer.Stop()
	if late {
		<-freed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.briefAt = time.Now(); late {
		l.active++
		l.overdue--
	}
}

// Go runs fn in the background until the node leaves the graph, is applied again or
// the loop stops. Calling poke has the node run again. It is for use under Run only.
func (p *Pass) Go(ctx context.Context, fn func(ctx context.Context, poke func())) {
	l := p.loop
	ctx, cancel := context.WithCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	address := p.entry.view.Address
	p.entry.cancel = append(p.entry.cancel, cancel)
	l.group.Go(func() { fn(ctx, func() { l.Poke(address) }) })
}
