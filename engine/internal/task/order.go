package task

import (
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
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
	address loop.Address
	until   milestone
}

// order is a task's place among the others of its job.
type order struct {
	startAfter []gate
	stopAfter  []loop.Address

	// The task is stopped when its leader has ended, or all of the mains that it serves.
	leader loop.Address
	serves []loop.Address
}

// Arrange works out the order of all the tasks of one job. They stop in the
// reverse of the order in which they start, except that a sidecar outlasts the
// tasks that it serves.
func Arrange(defs []*Definition) {
	type instance struct {
		group string
		index int
	}
	instances := map[instance][]*Definition{}
	named := map[jobspec.TaskRef][]*Definition{}
	for _, d := range defs {
		t := d.Task
		in, name := instance{t.Group.Name, t.Instance.Index}, jobspec.TaskRef{Group: t.Group.Name, Task: t.Spec.Name}
		instances[in], named[name] = append(instances[in], d), append(named[name], d)
	}
	for _, d := range defs {
		t := d.Task
		siblings := instances[instance{t.Group.Name, t.Instance.Index}]
		for _, other := range siblings {
			if other != d {
				d.placeBeside(other)
			}
		}
		for _, ref := range t.Spec.DependsOn {
			targets := named[ref]
			if ref.Group == t.Group.Name {
				targets = slices.DeleteFunc(slices.Clone(siblings), func(o *Definition) bool { return o.Task.Spec.Name != ref.Task })
			}
			for _, other := range targets {
				d.follow(other)
			}
		}
	}
}

func (d *Definition) placeBeside(other *Definition) {
	mine, theirs, address := d.Task.Spec.Lifecycle, other.Task.Spec.Lifecycle, other.Task.Address
	if other.Task.Spec.Leader && mine.Hook != jobspec.Poststop {
		d.order.leader = address
	}
	if mine.Sidecar && theirs.Hook == jobspec.Main {
		d.order.serves = append(d.order.serves, address)
	}
	switch {
	case mine.Hook == jobspec.Main && theirs.Hook == jobspec.Prestart:
		d.follow(other)
	case mine.Hook == jobspec.Poststart && theirs.Hook == jobspec.Main:
		d.order.startAfter = append(d.order.startAfter, gate{address, started})
		// Outlasting a task that waits for this one to stop would stop neither.
		if mine.Sidecar && len(d.Task.Spec.DependsOn) == 0 && len(other.Task.Spec.DependsOn) == 0 {
			d.order.stopAfter = append(d.order.stopAfter, address)
		}
	case mine.Hook == jobspec.Poststop && theirs.Hook == jobspec.Main:
		d.order.startAfter = append(d.order.startAfter, gate{address, ended})
	}
}

func (d *Definition) follow(other *Definition) {
	g := gate{other.Task.Address, completed}
	if other.longLived() {
		g.until = ready
	}
	d.order.startAfter = append(d.order.startAfter, g)
	if d.Task.Spec.Lifecycle.Hook != jobspec.Poststop {
		other.order.stopAfter = append(other.order.stopAfter, d.Task.Address)
	}
}

// gates lists the tasks that this one cannot start ahead of. It returns an error
// if one of them will never get there.
func (d *decision) gates() (waiting []string, err error) {
	for _, g := range d.def.order.startAfter {
		s := d.peer(g.address)
		switch {
		case g.until != ended && !d.pacing.Awaits():
		case g.until == ready && s.Ready, g.until == started && s.Started, g.until == ended && s.Ended:
		case g.until == completed && s.Ended && !s.Failed:
		case s.Ended:
			return nil, event.DependencyEnded.Wrap(fmt.Errorf("it cannot start, as %s has ended and never was ready", g.address))
		default:
			waiting = append(waiting, string(g.address))
		}
	}
	return waiting, nil
}

// unwanted says why the task should not run any more, if that is so.
func (d *decision) unwanted() event.Cause {
	if d.def == nil {
		return event.NotInJob
	}
	if d.heldByDenial() {
		return jobDenied
	}
	o := d.def.order
	if d.def.Task.Spec.Lifecycle.Hook == jobspec.Poststop && (d.phase == Running || d.phase == Stopping) {
		// It cleans up after the mains, so it runs on the way out if any of them ran.
		idle := !slices.ContainsFunc(o.startAfter, func(g gate) bool {
			s := d.peer(g.address)
			return g.until == ended && (s.Started || !s.Ended)
		})
		if idle && len(o.startAfter) > 0 {
			return event.NotNeeded.Because("no main task ran")
		}
		return event.Cause{}
	}
	switch {
	case d.phase != Running:
		return event.EngineStopping.Because("the engine is stopping")
	case o.leader != "" && d.peer(o.leader).Ended:
		return event.DependencyEnded.Because("its leader ended")
	case len(o.serves) > 0 && !slices.ContainsFunc(o.serves, func(a loop.Address) bool { return !d.peer(a).Ended }):
		return event.DependencyEnded.Because("its main tasks ended")
	}
	return event.Cause{}
}

// aheadInStopping lists the tasks that must be down before this one is stopped.
func (d *decision) aheadInStopping() []string {
	if d.def == nil || d.phase == Killing {
		return nil
	}
	var ahead []string
	for _, address := range d.def.order.stopAfter {
		s := d.peer(address)
		// While the engine runs on, only one that is on its way out is worth waiting for.
		leaving := d.phase == Stopping || (d.jobIsDenied() && !s.Spared) || s.Stopping
		if s.ProcessID != "" && leaving {
			ahead = append(ahead, string(address))
		}
	}
	return ahead
}
