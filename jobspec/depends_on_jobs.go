package jobspec

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

var ruleUnknownJob = NewRule("unknown-job", "Unknown job")

// foreignDependency is a depends_on that names a task of another job.
type foreignDependency struct {
	from *vertex
	on   TaskRef
	at   hcl.Range
}

// parseTaskAddress reads JOB/GROUP/TASK. No name holds a slash.
func parseTaskAddress(name string) (ref TaskRef, ok bool) {
	parts := strings.SplitN(name, "/", 4)
	if len(parts) != 3 || slices.Contains(parts, "") {
		return ref, false
	}
	return TaskRef{Job: parts[0], Group: parts[1], Task: parts[2]}, true
}

// checkOrderOfJobs resolves the depends_on that cross jobs, and reports the cycles that they
// close. Unless the jobs are complete, one that is missing may be in another file.
func checkOrderOfJobs(jobs []*Job, complete bool, r *report) {
	if !slices.ContainsFunc(jobs, func(job *Job) bool { return len(job.order.foreign) > 0 }) {
		return
	}
	byName := map[string]*Job{}
	for _, job := range jobs {
		byName[job.Name] = job
	}
	var all []*vertex
	for _, job := range jobs {
		for _, dep := range job.order.foreign {
			if other := byName[dep.on.Job]; other != nil {
				dep.link(other, r)
			} else if complete {
				r.refusef(dep.at, ruleUnknownJob, "None of the files has a job %q. Name its file too.%s", dep.on.Job, r.suggest(dep.on.Job, maps.Keys(byName)))
			}
		}
		for _, v := range job.order.all {
			if v.visited = false; v.name != "" {
				v.name = TaskRef{job.Name, v.task.source.group.Name, v.task.Name}.String()
			}
		}
		// A cycle within one job has been reported.
		if !job.order.cyclic {
			all = append(all, job.order.all...)
			continue
		}
		for _, v := range job.order.all {
			v.visited = true
		}
	}
	for _, v := range all {
		r.findCycle(v)
	}
}

func (dep foreignDependency) link(job *Job, r *report) {
	if job.RunsInLaunches() {
		r.errorf(dep.at, ruleDependencyNeverRuns, "The job %q is periodic or parameterized, so no other job can wait for its tasks.", job.Name)
		return
	}
	to := job.order.tasks[TaskRef{Group: dep.on.Group, Task: dep.on.Task}]
	if to == nil {
		var names []string
		for ref := range job.order.tasks {
			names = append(names, TaskRef{job.Name, ref.Group, ref.Task}.String())
		}
		if !job.order.partial {
			r.errorf(dep.at, ruleUnknownTask, "The job %q has no task %q in a group %q.%s", job.Name, dep.on.Task, dep.on.Group, r.suggest(dep.on.String(), slices.Values(names)))
		}
		return
	}
	dep.from.edges = append(dep.from.edges, edge{to, "depends_on", dep.at})
	r.checkDependency(job.Type, dep.from.task, to.task, dep.at)
}
