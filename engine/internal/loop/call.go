package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ErrWithdrawn answers a call that was given up before its node had turned to it.
var ErrWithdrawn = errors.New("it is busy, and nothing was done")

// Call is a request to a node from outside the graph.
type Call struct {
	// Before runs just before the node's next pass. An error is the call's answer.
	Before func(Node) error

	// After, if set, runs just after that pass, and turns its error into the answer.
	After func(error) error

	// Finally, if set, runs once the pass is published, or the call has come to nothing.
	Finally func()
}

type call struct {
	Call
	err  error
	done chan error
	stop func() bool // ends the watch on its context
}

// Do makes a call to a node, and returns a channel for the answer. If ctx ends before the
// node has turned to the call, it never will.
func (l *Loop) Do(ctx context.Context, address Address, request Call) <-chan error {
	c := &call{Call: request, done: make(chan error, 1), stop: func() bool { return false }}
	l.mu.Lock()
	e := l.entries[address]
	if e == nil || !e.defined() {
		l.mu.Unlock()
		c.conclude(address, true, nil)
		c.answer()
		return c.done
	}
	defer l.mu.Unlock()
	c.stop = context.AfterFunc(ctx, func() {
		l.mu.Lock()
		i := slices.Index(e.calls, c)
		if i >= 0 {
			e.calls = slices.Delete(e.calls, i, i+1)
		}
		l.mu.Unlock()
		if i >= 0 {
			c.err = ErrWithdrawn
			c.answer()
		}
	})
	e.calls = append(e.calls, c)
	l.enqueue(e)
	l.dispatch()
	return c.done
}

func (c *call) conclude(address Address, unknown bool, passErr error) {
	switch {
	case unknown:
		c.err = fmt.Errorf("%w: %s", errUnknown, address)
	case c.err != nil:
	case c.After != nil:
		c.err = c.After(passErr)
	default:
		c.err = passErr
	}
}

// answer is called without the loop's lock.
func (c *call) answer() {
	if c.stop(); c.Finally != nil {
		c.Finally()
	}
	c.done <- c.err
}
