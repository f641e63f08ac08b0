package task

import (
	"context"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// call is a task's long call to its driver.
type call struct {
	until  Phase
	cancel context.CancelFunc
}

// until returns a context for a task's long call, which the given phase ends.
func (s *Supervisor) until(ctx context.Context, phase Phase, address loop.Address) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls == nil {
		s.calls = map[loop.Address]call{}
	}
	if s.calls[address] = (call{phase, cancel}); s.phase >= phase {
		cancel()
	}
	return ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.calls, address)
		cancel()
	}
}
