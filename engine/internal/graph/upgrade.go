package graph

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// asFirstReleased returns a [resource.Task.AsFirstReleased] for one instance of spec.
func (j Jobs) asFirstReleased(t *resource.Task, spec *jobspec.Task) func() *jobspec.Task {
	return func() *jobspec.Task {
		spec := spec
		if j.Unkeyed != nil {
			group := j.Unkeyed[slices.Index(j.List, t.Job)].Groups
			g, i := slices.Index(t.Job.Groups, t.Group), slices.Index(t.Group.Tasks, spec)
			if g >= len(group) || i >= len(group[g].Tasks) {
				return nil // the job's shape depends on a UUID
			}
			spec = group[g].Tasks[i]
		}
		instance := t.Instance
		instance.FirstRelease = true
		resolved, diags := spec.Resolve(instance)
		if diags.HasErrors() {
			return nil
		}
		return resolved
	}
}
