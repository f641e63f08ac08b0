package task

import (
	"context"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// A task decides nothing while it waits for its driver. So whatever calls for its stop
// must also end the call that would hold that up.

// call is a task's long call to its driver.
type call struct {
	until  Phase
	script *Definition // set if it runs a change script of that task
	cancel context.CancelFunc
}

// during returns a context for a task's long call, which the call's phase ends.
func (s *Supervisor) during(ctx context.Context, address loop.Address, c call) (_ context.Context, done func()) {
	ctx, c.cancel = context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls == nil {
		s.calls = map[loop.Address]call{}
	}
	if s.calls[address] = c; s.phase >= c.until {
		c.cancel()
	}
	return ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.calls, address)
		c.cancel()
	}
}

// interruptScripts ends the change scripts of the tasks that are to stop, and has those look
// again. It holds mu while it asks which they are.
func (s *Supervisor) interruptScripts(stops func(*Definition) bool) {
	var interrupted []loop.Address
	s.mu.Lock()
	for address, c := range s.calls {
		if c.script != nil && stops(c.script) {
			c.cancel()
			interrupted = append(interrupted, address)
		}
	}
	s.mu.Unlock()
	slices.Sort(interrupted)
	s.Loop.Poke(interrupted...)
}

// Applied is told of all the tasks once the loop has their new nodes.
func (s *Supervisor) Applied(defs []*Definition) {
	s.interruptScripts(func(was *Definition) bool {
		return was.Leaving == NotDismissed && !slices.ContainsFunc(defs, func(d *Definition) bool {
			return d.Task.Address == was.Task.Address && d.Leaving == NotDismissed
		})
	})
}

// interruptFollowers is for a task that has just ended, and may take others with it.
func (s *Supervisor) interruptFollowers(ended loop.Address) {
	isEnded := func(d *Definition) bool { return d != nil && d.Task.Address == ended }
	isOpen := func(d *Definition) bool { return s.tasks[d.Task.Address] }
	s.interruptScripts(func(d *Definition) bool {
		return isEnded(d.order.leader) || (slices.ContainsFunc(d.order.serves, isEnded) && !slices.ContainsFunc(d.order.serves, isOpen))
	})
}
