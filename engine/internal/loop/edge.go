package loop

import (
	"slices"
	"strings"
)

// link records that reader uses input in its current pass.
func (l *Loop) link(reader, input *entry, weak bool) {
	old, known := reader.inputs[input]
	if known && old.pass == reader.passes {
		weak = weak && old.weak
	}
	if reader.inputs == nil {
		reader.inputs = map[*entry]edge{}
	}
	reader.inputs[input] = edge{weak: weak, pass: reader.passes}
	if known {
		return
	}
	if input.readerAt == nil {
		input.readerAt = map[*entry]int{}
	}
	input.readerAt[reader] = len(input.readers)
	input.readers = append(input.readers, reader)
}

// unlinkUnused drops the edges that the pass which just ended did not use.
func (l *Loop) unlinkUnused(reader *entry) {
	var unused []*entry
	for input, edge := range reader.inputs {
		if edge.pass != reader.passes && !slices.Contains(reader.static, input.view.Address) {
			unused = append(unused, input)
		}
	}
	sortEntries(unused)
	for _, input := range unused {
		delete(reader.inputs, input)
		i, last := input.readerAt[reader], len(input.readers)-1
		input.readers[i] = input.readers[last]
		input.readerAt[input.readers[i]] = i
		input.readers[last] = nil
		input.readers = input.readers[:last]
		delete(input.readerAt, reader)
		l.collect(input)
	}
}

// collect lets go of an entry that nothing defines or reads.
func (l *Loop) collect(e *entry) {
	switch {
	case len(e.readers) > 0:
	case e.defined():
		if e.onDemand {
			l.enqueue(e)
		}
	case !e.running:
		delete(l.entries, e.view.Address)
	}
}

// findUpstream returns a path of strong edges from e to an entry that matches,
// starting with e, or nil.
func (l *Loop) findUpstream(e *entry, match func(*entry) bool) []*entry {
	l.walk++
	var visit func(*entry) []*entry
	visit = func(e *entry) []*entry {
		e.visited = l.walk
		if match(e) {
			return []*entry{e}
		}
		// The least address wins, so that the answer does not depend on map order.
		inputs := make([]*entry, 0, len(e.inputs))
		for input, edge := range e.inputs {
			if !edge.weak {
				inputs = append(inputs, input)
			}
		}
		sortEntries(inputs)
		for _, input := range inputs {
			if input.visited == l.walk {
				continue
			}
			if path := visit(input); path != nil {
				return slices.Insert(path, 0, e)
			}
		}
		return nil
	}
	return visit(e)
}

// CycleError says that a read would make a node depend on itself.
type CycleError struct {
	// Path starts and ends with that node.
	Path []Address
}

func (e *CycleError) Error() string {
	return "dependency cycle: " + strings.Join(Strings(e.Path), " needs ")
}
