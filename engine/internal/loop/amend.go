package loop

import "slices"

// Amend is Apply for a part of the graph. In one step it takes out the nodes at some
// addresses and puts in specs, which win where an address is in both. No other node runs
// for it, unless it reads one of these.
func (l *Loop) Amend(remove []Address, specs []Spec) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, address := range remove {
		if e := l.entries[address]; e != nil && e.defined() {
			e.removed = true
			l.enqueue(e)
		}
	}
	for _, s := range specs {
		l.place(s)
	}
	l.dispatch()
}

// place has a node take over its address at the next pass there.
func (l *Loop) place(s Spec) *entry {
	e := l.entry(s.Address)
	e.view.Kind, e.next, e.static, e.onDemand, e.removed, e.superseded = s.Kind, s.Node, s.Inputs, false, false, true
	for _, in := range s.Inputs {
		l.link(e, l.entry(in), false)
	}
	l.enqueue(e)
	return e
}

// ObserveCurrent is Observe, but a node that has not run since it was last applied shows
// nothing of the one that it replaces. It wakes this node when it has run.
func ObserveCurrent[T any](p *Pass, address Address) Input[T] {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	e := p.loop.entry(address)
	in := read[T](p, e, true)
	if !e.superseded {
		return in
	}
	if !slices.Contains(e.settling, p.entry) {
		e.settling = append(e.settling, p.entry)
	}
	return Input[T]{Address: address, Defined: true}
}
