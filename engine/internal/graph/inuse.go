package graph

import (
	"errors"
	"maps"
	"path"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// idlePrefix is where the store keeps the names of a job's groups whose count is 0. Such a
// group comes back to its folders, but has no task to say so.
const idlePrefix = "idle/"

// noteIdleGroups brings those records up to date for the jobs in scope.
func (c *compiler) noteIdleGroups() error {
	stale, err := loadIdleGroups(c.env.Store)
	if err != nil {
		return err
	}
	for _, job := range c.jobs.List {
		var idle []string
		for _, group := range job.Groups {
			if group.Count == 0 {
				idle = append(idle, group.Name)
			}
		}
		if len(idle) == 0 {
			continue
		}
		if !slices.Equal(idle, stale[job.Name]) {
			c.writes = append(c.writes, store.Write{Key: idlePrefix + job.Name, Record: idle})
		}
		delete(stale, job.Name)
	}
	for _, job := range slices.Sorted(maps.Keys(stale)) {
		if c.inScope(job) {
			c.writes = append(c.writes, store.Write{Key: idlePrefix + job})
		}
	}
	return nil
}

// loadIdleGroups returns them by job. A job whose record is damaged has nil.
func loadIdleGroups(s *store.Store) (map[string][]string, error) {
	jobs, err := s.Addresses(idlePrefix)
	if err != nil {
		return nil, err
	}
	idle := map[string][]string{}
	for _, job := range jobs {
		var groups []string
		if _, err := s.Get(idlePrefix+string(job), &groups); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		idle[string(job)] = groups
	}
	return idle, nil
}

// InUse returns a test for the jobs, launches, instances and tasks whose folders must stay.
// It goes by the store, so it also knows the jobs that the last run left alone. Others is
// the tasks that may have a process of which the store does not know.
func InUse(s *store.Store, others []loop.Address) (func(loop.Address) bool, error) {
	summaries, err := summary.Load(s)
	if err != nil {
		return nil, err
	}
	used, whole := map[loop.Address]bool{}, map[string]bool{}
	use := func(addresses ...loop.Address) {
		for _, a := range addresses {
			for name := string(a); name != "." && name != "/"; name = path.Dir(name) {
				used[loop.Address(name)] = true
			}
		}
	}
	use(others...)
	for address := range summaries {
		use(address.Task())
	}
	// In this order, as a launch that ends meanwhile moves from the one to the other.
	running, err := s.Addresses(launchPrefix)
	if err != nil {
		return nil, err
	}
	for _, name := range running {
		whole[string(name)] = true
	}
	jobs, err := s.Addresses(historyPrefix)
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		var h launches.History
		if _, err := s.Get(historyPrefix+string(job), &h); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		for _, r := range h.Finished {
			whole[loop.LaunchName(string(job), r.ID)] = true
		}
	}
	for _, prefix := range []string{task.RecordPrefix, resource.OutputPrefix, allocPrefix, leavingPrefix} {
		addresses, err := s.Addresses(prefix)
		if err != nil {
			return nil, err
		}
		use(addresses...)
	}
	idle, err := loadIdleGroups(s)
	if err != nil {
		return nil, err
	}
	for job, groups := range idle {
		used[loop.Address(job)], whole[job] = true, groups == nil
		for _, group := range groups {
			whole[loop.InstanceAddress(job, group, 0).Group()] = true
		}
	}
	return func(a loop.Address) bool {
		return used[a] || whole[string(a)] || whole[a.Parts().Scope()] || whole[a.Group()]
	}, nil
}
