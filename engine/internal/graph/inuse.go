package graph

import (
	"errors"
	"path"

	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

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
	return func(a loop.Address) bool { return used[a] || whole[string(a)] || whole[a.Parts().Scope()] }, nil
}
