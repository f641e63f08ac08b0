package graph

import (
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

// WithKeyedUUIDs returns the jobs with each replaced by its like in keyed, whose UUIDs
// depend on the installation's secret. A file that the first release was running is the
// exception, until it is edited or the run ends: its tasks hold the old UUIDs, and all that
// shares one with them must agree. [Graph.Apply] stores which files those are.
func (j Jobs) WithKeyedUUIDs(keyed []*jobspec.Job, s *store.Store) (Jobs, error) {
	digest := func(job *jobspec.Job) string { return s.Digest("uuid seed", job.Seed[:]) }
	var run runRecord
	found, err := s.Get(runKey, &run)
	switch {
	case err != nil && !errors.Is(err, store.ErrDamaged):
		return Jobs{}, err
	case err != nil, !found, run.Ended:
		run.KeptSeeds = nil
	case !run.KeysUUIDs:
		instances, err := s.Addresses(allocPrefix)
		if err != nil {
			return Jobs{}, err
		}
		for _, job := range j.List {
			if slices.ContainsFunc(instances, func(a loop.Address) bool { return a.Job() == job.Name }) {
				run.KeptSeeds = append(run.KeptSeeds, digest(job))
			}
		}
	}

	unkeyed := j.List
	j.List, j.keptSeeds = slices.Clone(keyed), nil
	for _, job := range unkeyed {
		if seed := digest(job); slices.Contains(run.KeptSeeds, seed) {
			// A job's name may be made from a UUID, but its place in the files is fixed.
			if i := slices.IndexFunc(keyed, func(k *jobspec.Job) bool { return k.Range == job.Range }); i >= 0 {
				j.List[i], j.keptSeeds = job, append(j.keptSeeds, seed)
			}
		}
	}
	j.keptSeeds = slices.Compact(j.keptSeeds)
	return j, nil
}

// asFirstReleased returns a [resource.Task.AsFirstReleased] for one instance of spec.
func asFirstReleased(t *resource.Task, spec *jobspec.Task) func() *jobspec.Task {
	return func() *jobspec.Task {
		instance := t.Instance
		instance.FirstRelease = true
		resolved, diags := spec.Resolve(instance)
		if diags.HasErrors() {
			return nil
		}
		return resolved
	}
}
