package jobspec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// TaskRef names a task. Job is empty for one of the same job.
type TaskRef struct {
	Job, Group, Task string
}

// String spells the reference as depends_on does.
func (r TaskRef) String() string {
	if r.Job == "" {
		return r.Group + "." + r.Task
	}
	return r.Job + "/" + r.Group + "/" + r.Task
}

// jobOrder is which of a job's tasks wait for which.
type jobOrder struct {
	tasks   map[TaskRef]*vertex
	all     []*vertex // with the stages
	foreign []foreignDependency

	partial, cyclic bool
}

// vertex is a task, or a stage of a group's lifecycle. Stages keep the number
// of edges linear: every main task waits for one stage, not for each prestart task.
type vertex struct {
	name    string // empty for a stage
	task    *Task
	edges   []edge
	onPath  bool
	visited bool
}

// edge says that a vertex waits for another.
type edge struct {
	to     *vertex
	reason string
	at     hcl.Range
}

var ruleDependencyNeverRuns = NewRule("dependency-never-runs", "Dependency never runs")

// order resolves depends_on, and reports tasks that would wait for one another.
func (l *loader) order(job *Job, partial bool) {
	vertices := map[TaskRef]*vertex{}
	job.order = jobOrder{tasks: vertices, partial: partial}
	for _, g := range job.Groups {
		for _, t := range g.Tasks {
			vertices[TaskRef{Group: g.Name, Task: t.Name}] = &vertex{name: g.Name + "." + t.Name, task: t}
		}
	}
	var all, stages []*vertex
	for _, g := range job.Groups {
		prestart, main := new(vertex), new(vertex)
		stages = append(stages, prestart, main)
		for _, t := range g.Tasks {
			v, n := vertices[TaskRef{Group: g.Name, Task: t.Name}], t.source.node
			all = append(all, v)
			for i, name := range n.words("depends_on") {
				at := n.itemAt("depends_on", i)
				ref, found := findTask(vertices, g.Name, name)
				if address, ok := parseTaskAddress(name); ok && address.Job == job.Name {
					ref = TaskRef{Group: address.Group, Task: address.Task}
					found = vertices[ref] != nil
				} else if ok {
					ref, found = address, true
				}
				switch {
				case found && slices.Contains(t.DependsOn, ref):
				case ref.Job != "":
					t.DependsOn, job.order.foreign = append(t.DependsOn, ref), append(job.order.foreign, foreignDependency{v, ref, at})
				case !found && !partial:
					l.errorf(at, ruleUnknownTask, "The job has no task %q. Write TASK for one of this group, GROUP.TASK for one of this job, or JOB/GROUP/TASK.%s", name, l.suggestTask(vertices, g.Name, name))
				case found:
					t.DependsOn = append(t.DependsOn, ref)
					v.edges = append(v.edges, edge{vertices[ref], "depends_on", at})
					l.checkDependency(job.Type, t, vertices[ref].task, at)
				}
			}
			switch hook := t.Lifecycle.Hook; hook {
			case Prestart:
				prestart.edges = append(prestart.edges, edge{v, "a prestart task", n.block("lifecycle").rng})
			case Main:
				v.edges = append(v.edges, edge{to: prestart})
				main.edges = append(main.edges, edge{to: v})
			default:
				v.edges = append(v.edges, edge{main, "as a " + string(hook) + " task", n.block("lifecycle").rng})
			}
		}
	}
	for _, v := range all {
		job.order.cyclic = l.findCycle(v) || job.order.cyclic
	}
	job.order.all = slices.Concat(all, stages)
}

// findTask allows for dots in the names of groups and tasks.
func findTask(tasks map[TaskRef]*vertex, group, name string) (TaskRef, bool) {
	ref := TaskRef{Group: group, Task: name}
	for i := 0; tasks[ref] == nil && i < min(len(name), maxNameBytes+1); i++ {
		if name[i] == '.' {
			ref = TaskRef{Group: name[:i], Task: name[i+1:]}
		}
	}
	return ref, tasks[ref] != nil
}

func (l *loader) suggestTask(tasks map[TaskRef]*vertex, group, name string) string {
	if l.full() || l.compared > maxComparisons {
		return ""
	}
	var candidates, elsewhere []string
	for ref := range maps.Keys(tasks) {
		if candidates = append(candidates, tasks[ref].name); ref.Group == group {
			candidates = append(candidates, ref.Task)
		} else if ref.Task == name {
			elsewhere = append(elsewhere, tasks[ref].name)
		}
	}
	if len(elsewhere) > 0 {
		return didYouMean(slices.Min(elsewhere))
	}
	return l.suggest(name, slices.Values(candidates))
}

// step is a vertex on the path of the search, and how many of its edges have been taken.
type step struct {
	from  *vertex
	taken int
}

// findCycle searches depth first, and reports the first cycle that it meets.
func (r *report) findCycle(start *vertex) (reported bool) {
	if start.visited {
		return false
	}
	start.visited, start.onPath = true, true
	for path := []step{{from: start}}; len(path) > 0; {
		top := &path[len(path)-1]
		if top.taken == len(top.from.edges) {
			top.from.onPath, path = false, path[:len(path)-1]
			continue
		}
		next := top.from.edges[top.taken].to
		top.taken++
		if next.onPath && !reported {
			reported = true
			r.reportCycle(path[slices.IndexFunc(path, func(s step) bool { return s.from == next }):])
		} else if !next.visited {
			next.visited, next.onPath = true, true
			path = append(path, step{from: next})
		}
	}
	return reported
}

func (r *report) reportCycle(cycle []step) {
	var lines []string
	var first hcl.Range
	for i, s := range cycle {
		if s.from.name == "" {
			continue
		}
		e := s.from.edges[s.taken-1]
		to := e.to
		if to.name == "" {
			stage := cycle[(i+1)%len(cycle)]
			onward := stage.from.edges[stage.taken-1]
			if to = onward.to; e.reason == "" {
				e = onward
			}
		}
		if lines == nil {
			first = e.at
		}
		lines = append(lines, fmt.Sprintf("%s waits for %s (%s, %s)", s.from.name, to.name, e.reason, place(e.at)))
	}
	r.errorf(first, RuleDependencyCycle, "None of these tasks could start: %s.", strings.Join(lines, "; "))
}
