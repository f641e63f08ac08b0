package task

import (
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Stored is a process as the store last knew it.
type Stored struct {
	Address loop.Address
	BootID  string
	PID     int

	External bool

	// StartedAt is zero if the driver never confirmed the start.
	StartedAt time.Time
}

// StoredProcesses returns the process of each task that has one, by ID.
func StoredProcesses(s *store.Store) (map[string]Stored, error) {
	keys, err := s.Keys(RecordPrefix)
	if err != nil {
		return nil, err
	}
	processes := map[string]Stored{}
	for _, key := range keys {
		address := loop.Address(strings.TrimPrefix(key, RecordPrefix))
		r, _, err := loadRecord(s, address)
		if err != nil {
			return nil, err
		}
		if p := r.Process; p != nil {
			processes[p.ID] = Stored{address, p.BootID, p.PID, p.External, p.StartedAt}
		}
	}
	return processes, nil
}

// Progress is how far a task has come in this run. Starting says that a start is under way.
type Progress struct{ Starting, Started, Ended bool }

// Progress returns what the store has of a task, which may be ahead of what it has published.
func (s *Supervisor) Progress(address loop.Address) (Progress, error) {
	r, _, err := loadRecord(s.Env.Store, address)
	if r.Run != s.Env.Run {
		return Progress{}, err
	}
	return Progress{Starting: r.state() == starting, Started: r.Started, Ended: r.Ended}, err
}

// Given returns the version of each input that a task's process has, as far as the store knows.
func Given(s *store.Store, address loop.Address) map[loop.Address]resource.Version {
	versions := map[loop.Address]resource.Version{}
	if r, _, err := loadRecord(s, address); err == nil && r.Process != nil {
		for input, had := range r.Process.Given {
			versions[input] = had.Version
		}
	}
	return versions
}

// LatestRun returns the highest run that any task has been part of.
func LatestRun(s *store.Store) (uint64, error) {
	keys, err := s.Keys(RecordPrefix)
	var latest uint64
	for _, key := range keys {
		var r record
		if _, err := s.Get(key, &r); err == nil {
			latest = max(latest, r.Run)
		}
	}
	return latest, err
}
