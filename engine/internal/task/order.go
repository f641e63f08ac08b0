package task

import (
	"cmp"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

// milestone is what a task waits for another to reach.
type milestone int

const (
	ready     milestone = iota // it runs and passes its checks
	completed                  // it ended well
	started
	ended
)

type gate struct {
	*Definition
	until milestone
}

// order is a task's place among the others.
type order struct {
	startAfter []gate
	stopAfter  []*Definition

	// The task is stopped when its leader has ended, or all of the mains that it serves.
	leader *Definition
	serves []*Definition

	// cleanups are the poststop tasks, which must not be at work when it starts again.
	cleanups []*Definition

	// formerMains are the main tasks that have left the job of a poststop task.
	formerMains []*Definition

	// reruns are the tasks with rerun among startAfter. For a task that has rerun itself,
	// mains are the main tasks of its instance.
	reruns, mains []*Definition
}

// Arrange works out the order of all the tasks, those that are leaving their job
// last. They stop in the reverse of the order in which they start, except that a leader
// goes first and a sidecar outlasts the tasks that it serves. The tasks of a launch may also
// depend on those that are arranged already, which are left as they are.
func Arrange(defs []*Definition, arranged ...*Definition) {
	instances := map[loop.Address][]*Definition{}
	named := map[jobspec.TaskRef][]*Definition{}
	for _, d := range slices.Concat(defs, arranged) {
		t := d.Task
		in, name := t.Address.Instance(), jobspec.TaskRef{Job: d.scope(), Group: t.Group.Name, Task: t.Spec.Name}
		instances[in], named[name] = append(instances[in], d), append(named[name], d)
	}
	for _, d := range defs {
		t := d.Task
		siblings := instances[t.Address.Instance()]
		for _, other := range siblings {
			if other != d {
				d.placeBeside(other)
			}
		}
		for _, ref := range t.Spec.DependsOn {
			ref.Job = cmp.Or(ref.Job, d.scope())
			targets := named[ref]
			if ref.Job == d.scope() && ref.Group == t.Group.Name {
				targets = slices.DeleteFunc(slices.Clone(siblings), func(o *Definition) bool { return o.Task.Spec.Name != ref.Task })
			}
			for _, other := range targets {
				d.follow(other)
			}
		}
	}
	// These give way to the order of starts: to outlast a task that waits for this one
	// to stop would stop neither.
	for _, d := range defs {
		for _, other := range instances[d.Task.Address.Instance()] {
			outlasts := (d.lifecycle().Sidecar && other.lifecycle().Hook == jobspec.Main) || (other.Task.Spec.Leader && !d.isPoststop())
			if outlasts && !slices.Contains(d.order.stopAfter, other) && !other.stopsAfter(d, map[*Definition]bool{}) {
				d.order.stopAfter = append(d.order.stopAfter, other)
			}
		}
	}
}

func (d *Definition) scope() string                { return d.Task.Address.Parts().Scope() }
func (d *Definition) lifecycle() jobspec.Lifecycle { return d.Task.Spec.Lifecycle }
func (d *Definition) isPoststop() bool             { return d.lifecycle().Hook == jobspec.Poststop }

// isHook reports whether the task runs once, before or after the main tasks.
func (d *Definition) isHook() bool {
	return d.lifecycle().Hook != jobspec.Main && !d.lifecycle().Sidecar
}

// endsWith reports whether the task is stopped because other has ended, and so comes back with it.
func (d *Definition) endsWith(other *Definition) bool {
	return d.order.leader == other || slices.Contains(d.order.serves, other)
}

// ignores reports whether other is leaving a job in which d stays. Nothing but the
// order of stops, which ends with the poststop tasks, joins the two.
func (d *Definition) ignores(other *Definition) bool {
	return other.Leaving != NotDismissed && d.Leaving == NotDismissed
}

func (d *Definition) placeBeside(other *Definition) {
	mine, theirs := d.lifecycle(), other.lifecycle()
	if mine.Hook == jobspec.Main && theirs.Hook == jobspec.Prestart {
		d.follow(other)
	}
	if other.isPoststop() && !d.isPoststop() {
		d.order.cleanups = append(d.order.cleanups, other)
	}
	if d.ignores(other) {
		if d.isPoststop() && theirs.Hook == jobspec.Main {
			d.order.formerMains = append(d.order.formerMains, other)
		}
		return
	}
	if other.Task.Spec.Leader && mine.Hook != jobspec.Poststop {
		d.order.leader = other
	}
	if d.reruns() && theirs.Hook == jobspec.Main {
		d.order.mains = append(d.order.mains, other)
	}
	if mine.Sidecar && theirs.Hook == jobspec.Main {
		d.order.serves = append(d.order.serves, other)
	}
	switch {
	case mine.Hook == jobspec.Poststart && theirs.Hook == jobspec.Main:
		d.order.startAfter = append(d.order.startAfter, gate{other, started})
	case mine.Hook == jobspec.Poststop && (theirs.Hook == jobspec.Main || theirs.Sidecar):
		d.order.startAfter = append(d.order.startAfter, gate{other, ended})
	}
}

func (d *Definition) follow(other *Definition) {
	g := gate{other, completed}
	if other.longLived() {
		g.until = ready
	}
	if !d.ignores(other) {
		d.order.startAfter = append(d.order.startAfter, g)
		if other.reruns() {
			d.order.reruns, d.Task.AfterRerun = append(d.order.reruns, other), true
		}
	}
	if d.Task.Instance.Launch != nil && other.scope() != d.scope() {
		return // launches come and go, and no other job waits for one to stop
	}
	// An edit may have turned the order round since d was in the job.
	if !d.isPoststop() && (d.Leaving == NotDismissed || !d.stopsAfter(other, map[*Definition]bool{})) {
		other.order.stopAfter = append(other.order.stopAfter, d)
	}
}

// stopsAfter reports whether d is other, or waits for it to stop however indirectly.
func (d *Definition) stopsAfter(other *Definition, seen map[*Definition]bool) bool {
	if d == other || seen[d] {
		return d == other
	}
	seen[d] = true
	return slices.ContainsFunc(d.order.stopAfter, func(ahead *Definition) bool { return ahead.stopsAfter(other, seen) })
}

func (d *Definition) sharesInstance(other *Definition) bool {
	return d.Task.Address.Instance() == other.Task.Address.Instance()
}

// staysWith reports whether a task is one that d's job has in d's instance.
func (d *Definition) staysWith(task loop.Address) bool {
	return slices.ContainsFunc(d.Task.Group.Tasks, func(t *jobspec.Task) bool { return d.Task.Address.TaskNamed(t.Name) == task })
}
