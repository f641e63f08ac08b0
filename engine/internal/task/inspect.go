package task

import (
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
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

// OneShot reports whether a task is meant to end by itself.
func OneShot(job *jobspec.Job, spec *jobspec.Task) bool {
	return !longLived(&resource.Task{Job: job, Spec: spec})
}
