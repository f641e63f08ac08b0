package task

import (
	"maps"
	"slices"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Expect counts tasks as not ended until they have said otherwise.
func (s *Supervisor) Expect(addresses []loop.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, address := range addresses {
		s.setOpen(address, true)
	}
}

// Idle returns a channel that is closed while no task has yet to end.
func (s *Supervisor) Idle() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		s.idle = make(chan struct{})
		close(s.idle)
	}
	return s.idle
}

// KeepBusy keeps [Supervisor.Idle] open until done is first called. It is for the clearing
// up that follows the end of a task.
func (s *Supervisor) KeepBusy() (done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.countOpen(+1)
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.countOpen(-1)
	})
}

// report records whether a task has yet to end, or has gone altogether.
// It returns whether the task counted as open until now, and no longer does.
func (s *Supervisor) report(address loop.Address, open, gone bool) (closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed = s.tasks[address] && !open
	if s.setOpen(address, open); gone {
		delete(s.tasks, address)
	}
	return closed
}

func (s *Supervisor) setOpen(address loop.Address, open bool) {
	if s.tasks == nil {
		s.tasks = map[loop.Address]bool{}
	}
	was := s.tasks[address]
	s.tasks[address] = open
	switch {
	case open && !was:
		s.countOpen(+1)
	case was && !open:
		s.countOpen(-1)
	}
}

func (s *Supervisor) countOpen(by int) {
	if s.open == 0 {
		s.idle = make(chan struct{})
	}
	if s.open += by; s.open == 0 {
		close(s.idle)
	}
}

// reopen counts every task as not ended until it has looked again, and lists them.
func (s *Supervisor) reopen() []loop.Address {
	defer s.updateStandby()
	addresses := slices.Sorted(maps.Keys(s.tasks))
	for _, address := range addresses {
		s.setOpen(address, true)
	}
	return addresses
}
