package task

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Driver is a connection to a driver plugin.
type Driver interface {
	Start(ctx context.Context, task driver.Task) (driver.Status, error)
	Recover(ctx context.Context, id string, handle []byte) (driver.Status, error)
	Signal(ctx context.Context, id, signal string) error
	Script(ctx context.Context, id string, argv []string, timeout time.Duration) (driver.ScriptResult, error)
	Stop(ctx context.Context, id, signal string, timeout time.Duration) error
	Forget(ctx context.Context, id string) error
}

// Phase is what the engine wants of all its tasks. It only moves forward.
type Phase int

// The phases.
const (
	Running  Phase = iota
	Stopping       // stop every task, in order
	Killing        // stop every task now
)

// Supervisor is what the tasks of one engine share.
type Supervisor struct {
	Env    *resource.Env
	Driver func(name string) Driver
	Turns  *roll.Turns
	BootID string

	ProcessFiles ProcessFiles

	Loop *loop.Loop

	ports portIndex

	// What Survey found, which does not change after it.
	runsUnrecorded map[loop.Address]bool // tasks that run though the store does not know it
	lost           map[loop.Address]bool // tasks whose process has gone, and nobody knows how
	live           map[loop.Address]bool // instances in which something runs

	editingRules sync.Mutex // held while stopped is replaced, and taken before mu

	mu        sync.Mutex
	phase     Phase
	processes map[string]*cachedStatus // by ID
	tasks     map[loop.Address]bool    // by address: whether it has yet to end
	open      int
	idle      chan struct{}
	calls     map[loop.Address]call // by address

	unrecorded []ProcessFile
	stopped    stopRules

	asked          map[loop.Address]int // restarts that a task has yet to answer
	awaitingAnswer map[loop.Address][]loop.Address

	denials   map[string]map[loop.Address]error // by job and task
	deniedAll error
}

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

// Advance moves every task on to a later phase.
func (s *Supervisor) Advance(to Phase) {
	s.mu.Lock()
	if to <= s.phase {
		s.mu.Unlock()
		return
	}
	s.phase = to
	addresses := s.reopen()
	for _, c := range s.calls {
		if to >= c.until {
			c.cancel()
		}
	}
	s.mu.Unlock()
	s.Loop.Poke(addresses...)
}

// reopen counts every task as not ended until it has looked again, and lists them.
func (s *Supervisor) reopen() []loop.Address {
	addresses := slices.Sorted(maps.Keys(s.tasks))
	for _, address := range addresses {
		s.setOpen(address, true)
	}
	return addresses
}

// Phase returns the present phase.
func (s *Supervisor) Phase() Phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.phase
}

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

func (s *Supervisor) report(address loop.Address, open, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.setOpen(address, open); gone {
		delete(s.tasks, address)
	}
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

// Known lists the tasks that have a node, or a process that the store does not know.
func (s *Supervisor) Known() []loop.Address {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := slices.Collect(maps.Keys(s.tasks))
	for _, f := range s.unrecorded {
		known = append(known, f.Address)
	}
	slices.Sort(known)
	return slices.Compact(known)
}
