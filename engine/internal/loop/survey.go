package loop

import "slices"

// Wired is a node with its edges.
type Wired struct {
	View

	// Inputs are the nodes that it needs, in order of address. A node that has no
	// kind is left out, and its own inputs stand in for it.
	Inputs []Address

	// Revision grows with each pass of the node.
	Revision uint64
}

// Survey returns the nodes that have a kind and those that have none, in no order, and a
// channel that is closed when one with a kind has ended another pass.
func (l *Loop) Survey() (all []Wired, kindless []View, passed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all = make([]Wired, 0, len(l.entries))
	for _, e := range l.entries {
		switch {
		case !e.defined():
		case e.view.Kind == "":
			kindless = append(kindless, e.view)
		default:
			l.walk++
			inputs := l.appendInputs(nil, e)
			slices.Sort(inputs)
			all = append(all, Wired{View: e.view, Inputs: inputs, Revision: e.revision})
		}
	}
	if l.finished == nil {
		l.finished = make(chan struct{})
	}
	return all, kindless, l.finished
}

func (l *Loop) appendInputs(inputs []Address, e *entry) []Address {
	e.visited = l.walk
	for input, edge := range e.inputs {
		switch {
		case edge.weak || input.visited == l.walk || !input.defined():
		case input.view.Kind == "":
			inputs = l.appendInputs(inputs, input)
		default:
			input.visited, inputs = l.walk, append(inputs, input.view.Address)
		}
	}
	return inputs
}

// announce tells those who survey the loop that a pass has ended.
func (l *Loop) announce(e *entry) {
	l.revision++
	if e.revision = l.revision; l.finished != nil && e.view.Kind != "" {
		close(l.finished)
		l.finished = nil
	}
}
