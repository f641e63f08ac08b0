package plan

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// maxFollowed is the most instances that a group may have and a timeline still follow each.
const maxFollowed = 4

// sample is the counts, by JOB/GROUP, of the groups whose instance 0 stands for all.
type sample map[string]int

// thin cuts each large group down to its instance 0, as the cost of a timeline
// grows with the instances and they differ in little but their jitter. They reach
// others only through lists of services, which a restart that takes no time leaves alone.
func (t *Trial) thin() (sample, error) {
	s, jobs := sample{}, t.jobs
	jobs.List = nil
	for _, whole := range t.jobs.List {
		job := *whole
		job.Groups = slices.Clone(job.Groups)
		for i, group := range job.Groups {
			if group.Count > maxFollowed {
				one := *group
				s[loop.InstanceAddress(job.Name, group.Name, 0).Group()], one.Count, job.Groups[i] = group.Count, 1, &one
			}
		}
		jobs.List = append(jobs.List, &job)
	}
	if len(s) == 0 {
		return s, nil
	}
	if err := t.graph.Apply(jobs, t.prune, t.noteLeaving); err != nil {
		return nil, err
	}
	return s, nil
}

// instances returns how many instances a resource stands for, or 0 if only for
// itself. It reports false for one that was cut.
func (s sample) instances(address loop.Address) (n int, followed bool) {
	n = s[address.Group()]
	return n, n == 0 || address.Parts().Index == 0
}
