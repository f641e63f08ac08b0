package task

import (
	"context"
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
	standby   standby
	idle      chan struct{}
	calls     map[loop.Address]call          // by address
	scripts   map[loop.Address]*scriptedPass // of the tasks that are in a pass

	unrecorded []ProcessFile
	stopped    stopRules

	asked          map[loop.Address]int // restarts that a task has yet to answer
	awaitingAnswer map[loop.Address][]loop.Address

	denials   map[string]map[loop.Address]error // by job and task
	deniedAll error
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

// Phase returns the present phase.
func (s *Supervisor) Phase() Phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.phase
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
