package task

import (
	"context"
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/plugins/driver"
)

// cachedStatus is a driver's last word on a process.
type cachedStatus struct {
	address loop.Address
	driver  string
	status  driver.Status
	err     error
	current bool
	changes int
}

// look returns a process's status, and asks its driver only if it may have changed. That of an
// external service always may have: a restart would start one that was stopped a moment ago.
func (s *Supervisor) look(ctx context.Context, address loop.Address, p *process) (driver.Status, error) {
	return s.cache(address, p.ref, p.External, func() (driver.Status, error) {
		return s.Driver(p.Driver).Recover(ctx, p.ID, p.Handle)
	})
}

// cache keeps the answer of a call to a driver, unless news came during the call.
func (s *Supervisor) cache(address loop.Address, p ref, force bool, call func() (driver.Status, error)) (driver.Status, error) {
	s.mu.Lock()
	seen := s.processes[p.ID]
	if seen == nil {
		if s.processes == nil {
			s.processes = map[string]*cachedStatus{}
		}
		seen = &cachedStatus{address: address, driver: p.Driver}
		s.processes[p.ID] = seen
	}
	before := *seen
	s.mu.Unlock()
	if before.current && !force {
		return before.status, before.err
	}

	status, err := call()
	s.mu.Lock()
	defer s.mu.Unlock()
	seen.status, seen.err = status, err
	seen.current = seen.changes == before.changes && (err == nil || errors.Is(err, driver.ErrGone))
	return status, err
}

// known reports whether look would answer without a call.
func (s *Supervisor) known(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.processes[id] != nil && s.processes[id].current
}

func (s *Supervisor) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.processes, id)
}

// Changed has a process looked at again, or with no ID all of a driver's.
func (s *Supervisor) Changed(driverName, id string) {
	if addresses := s.invalidate(driverName, id); len(addresses) > 0 {
		s.Loop.Poke(addresses...)
	}
}

func (s *Supervisor) invalidate(driverName, id string) (addresses []loop.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	mark := func(seen *cachedStatus) {
		if seen != nil && seen.driver == driverName {
			seen.current = false
			seen.changes++
			addresses = append(addresses, seen.address)
		}
	}
	if id != "" {
		mark(s.processes[id])
		return addresses
	}
	for _, seen := range s.processes {
		mark(seen)
	}
	slices.Sort(addresses)
	return addresses
}
