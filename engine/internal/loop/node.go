// Package loop runs a graph of level-triggered nodes. It owns the queue, the
// one timer and the edges, and knows no kind of node by name.
//
// A node never runs twice at once. It runs again when something that it read
// changes, when it is poked, or at the time that it asked for.
package loop

import (
	"context"
	"slices"
	"time"
)

// Node is one resource.
type Node interface {
	// Reconcile brings the resource up to date with its inputs. It does not wait
	// for them: it says what it lacks and returns.
	Reconcile(ctx context.Context, p *Pass) Result
}

// Heir is a [Node] that carries memory over from the node that it replaces.
type Heir interface {
	Inherit(previous Node)
}

// Dropper is a [Node] with something to let go of when it leaves the graph.
// It is not called when the loop merely stops.
type Dropper interface {
	Drop(ctx context.Context)
}

// Output is a pointer to an immutable value. Returning the same pointer again
// is how a node says that nothing changed.
type Output any

// Spec places a node in the graph.
type Spec struct {
	Address Address
	Kind    string
	Node    Node

	// Inputs are the edges that are known before the node has run.
	Inputs []Address
}

// Result is the outcome of one pass, and stands until the next.
type Result struct {
	// Output replaces the node's output. Nil keeps the last one, unless Withdraw is set.
	Output   Output
	Withdraw bool

	// Waiting says what the node lacks.
	Waiting []string

	// Err is reported, and retried with capped back-off. A Passive one is neither:
	// it has been told already, as an input's error has, and stands until the node
	// is woken.
	Err     error
	Passive bool

	// WakeAt asks for another pass. Renewal says that the output will change then,
	// so that a reader about to act on another change may as well wait for it.
	WakeAt  time.Time
	Renewal bool

	// RetryAt, if set, replaces the back-off for Err.
	RetryAt time.Time

	Progress Progress

	// Gone takes the node out of the graph.
	Gone bool

	// Published, if set, is called once other nodes can read this result.
	Published func()
}

// Progress tells of long work, such as a download.
type Progress struct {
	// Text is for people. A change in it wakes no reader.
	Text string

	// Advancing says that the work is getting on, so that waiting for it is no fault.
	Advancing bool
}

// WakeBy brings WakeAt forward to t, unless t is zero.
func (r *Result) WakeBy(t time.Time) {
	if !t.IsZero() && (r.WakeAt.IsZero() || t.Before(r.WakeAt)) {
		r.WakeAt = t
	}
}

// View is a node as others see it.
type View struct {
	Address Address
	Kind    string
	Output  Output
	Waiting []string
	Err     error
	Passive bool
	NextAt  time.Time

	Progress Progress
}

func (v View) sameAs(o View) bool {
	return v.Output == o.Output && slices.Equal(v.Waiting, o.Waiting) && SameError(v.Err, o.Err) && v.Progress.Advancing == o.Progress.Advancing
}

// SameError reports whether two errors would read the same.
func SameError(a, b error) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return a.Error() == b.Error()
}

// entry is a node's place in the loop. An entry with no node stands for an
// address that is read but not defined.
type entry struct {
	view   View
	node   Node
	next   Node // takes over at the start of the next pass
	static []Address

	onDemand bool // lives for as long as it has readers
	removed  bool // dropped at the start of the next pass

	queued, running, dirty bool
	passed                 bool
	superseded             bool // its output is from before the last Apply
	failures               int
	renewal                bool
	wakeAt                 time.Time
	timerIndex             int // position in the heap, or -1

	inputs   map[*entry]edge
	readers  []*entry // in the order that they came, so that runs replay
	readerAt map[*entry]int
	settling []*entry // to queue when this entry's pass ends
	nudges   []Address
	calls    []*call
	cancel   []context.CancelFunc
	passes   uint64
	pokes    uint64
	revision uint64 // the loop's, when its last pass ended
	visited  uint64
}

// edge runs from a reader to its input.
type edge struct {
	weak bool   // wakes the reader, but orders nothing
	pass uint64 // the reader's last pass that used it
}

func (e *entry) defined() bool { return e.node != nil || e.next != nil }
