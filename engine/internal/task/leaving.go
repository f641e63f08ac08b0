package task

import (
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Progress reports whether the store has a task as started, and as ended for good, in this run.
func (s *Supervisor) Progress(address loop.Address) (started, ended bool, err error) {
	r, _, err := loadRecord(s.Env.Store, address)
	current := r.Run == s.Env.Run
	return current && r.Started, current && r.Ended, err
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
