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

// Progress reports whether the store has a task as started, and as ended for good, in this run.
func (s *Supervisor) Progress(address loop.Address) (started, ended bool, err error) {
	r, _, err := loadRecord(s.Env.Store, address)
	current := r.Run == s.Env.Run
	return current && r.Started, current && r.Ended, err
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
