package task

// standby is whether the engine waits for tasks that have yet to be launched.
type standby struct{ wanted, counted bool }

// StandBy says whether more tasks may come. If so, [Supervisor.Idle] stays open until the
// engine is told to stop, or all jobs are denied.
func (s *Supervisor) StandBy(wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.standby.wanted = wanted
	s.updateStandby()
}

// StandsBy reports whether tasks may still be launched.
func (s *Supervisor) StandsBy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.standby.counted
}

func (s *Supervisor) updateStandby() {
	was := s.standby.counted
	switch s.standby.counted = s.standby.wanted && s.phase == Running && s.deniedAll == nil; {
	case s.standby.counted && !was:
		s.countOpen(+1)
	case was && !s.standby.counted:
		s.countOpen(-1)
	}
}
