package task

import (
	"context"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// A task decides nothing while it waits for its driver. So whatever calls for its stop
// must also end the call that would hold that up.

// call is a task's long call to its driver.
type call struct {
	until  Phase
	cancel context.CancelFunc
}

// during returns a context for a task's long call, which ends when a phase begins.
func (s *Supervisor) during(ctx context.Context, address loop.Address, until Phase) (_ context.Context, done func()) {
	c := call{until: until}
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

// scriptedPass is a pass that may run change scripts.
type scriptedPass struct {
	def    *Definition // as last applied, which may be after the pass began
	cancel context.CancelFunc
}

// scriptsOf returns the context of the change scripts in one pass of a task. It is taken
// before the pass reads anything, so that no cause to stop falls between the decision to
// run a script and its start.
func (s *Supervisor) scriptsOf(ctx context.Context, def *Definition) (_ context.Context, done func()) {
	if def == nil || !slices.ContainsFunc(def.Inputs, func(in resource.Input) bool { return in.Change.Mode == jobspec.ModeScript }) {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.scripts == nil {
		s.scripts = map[loop.Address]*scriptedPass{}
	}
	s.scripts[def.Task.Address] = &scriptedPass{def, cancel}
	return ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.scripts, def.Task.Address)
		cancel()
	}
}

// interruptScripts ends the change scripts of the tasks that are to stop, and has those look
// again. They must be able to see the cause by then, or they run their scripts anew.
// It holds mu while it asks which they are.
func (s *Supervisor) interruptScripts(stops func(*Definition) bool) {
	var interrupted []loop.Address
	s.mu.Lock()
	for address, pass := range s.scripts {
		if stops(pass.def) {
			pass.cancel()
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
	s.mu.Lock()
	for _, def := range defs {
		if pass := s.scripts[def.Task.Address]; pass != nil {
			pass.def = def
		}
	}
	s.mu.Unlock()
	s.interruptScripts(s.isLeftBehind)
}

// isLeftBehind reports whether a task's leader has ended, or all the mains that it serves.
// The caller holds mu.
func (s *Supervisor) isLeftBehind(def *Definition) bool {
	isOpen := func(d *Definition) bool { return s.tasks[d.Task.Address] }
	o := def.order
	return (o.leader != nil && !isOpen(o.leader)) || (len(o.serves) > 0 && !slices.ContainsFunc(o.serves, isOpen))
}

// interruptFollowers is for a task that has ended, and may take others with it.
func (s *Supervisor) interruptFollowers(ended loop.Address) {
	instance := ended.Instance()
	s.interruptScripts(func(d *Definition) bool { return s.isLeftBehind(d) && d.Task.Address.Instance() == instance })
}
