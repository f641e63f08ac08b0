package sim

import (
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// noteLeaving is for just before next becomes the job.
func (w *world) noteLeaving(next *job) {
	w.dismiss(task.WithInstance, func(address string) bool { return w.current().task(address) != nil && next.task(address) == nil })
	for _, t := range w.current().tasks {
		if next.task(t.address) == nil {
			w.left[t.address] = t
		}
	}
}

// leavesWith reports whether an input is of a task that has left the job and still runs.
func (w *world) leavesWith(address string) bool {
	t, left := w.left[string(loop.Address(address).Task())]
	return left && slices.Contains(t.addresses, address) && w.processOf(t.address) != nil
}

func (w *world) checkRemoval(address string) {
	if w.checked(keptUntilGone); w.leavesWith(address) {
		w.violate(keptUntilGone, "the files of %s were removed, and its task still runs", address)
	}
}

// checkLeavingFiles is for an engine that has had the time to recover.
func (w *world) checkLeavingFiles() {
	for _, p := range w.running() {
		for _, address := range w.left[p.task].addresses {
			c := w.slot(address).content
			if w.checked(keptUntilGone); c.expired(w.now) || w.deadLease(c, heldRevoked, heldBehind) != nil {
				w.violate(keptUntilGone, "%s has expired, and its task still runs", address)
			}
		}
	}
}

// remains returns something that is left of a task which is no longer in the job.
func (w *world) remains() (what string) {
	if len(w.left) == 0 {
		return ""
	}
	w.checked(nothingStays)
	var things []string
	keys, err := w.engine.env.Store.Keys("")
	w.must(err)
	for _, key := range keys {
		things = append(things, "the record "+key)
	}
	for _, p := range w.processes {
		things = append(things, "the driver's entry for "+p.task)
	}
	for address, paths := range w.engine.watches {
		if len(paths) > 0 {
			things = append(things, "a watch of "+string(address))
		}
	}
	for address, s := range w.slots {
		if s.content != nil {
			things = append(things, "the file of "+address)
		}
	}
	for _, v := range w.engine.Loop.Views() {
		things = append(things, "the node "+string(v.Address))
	}
	for gone := range maps.Keys(w.left) {
		if in := instanceOf(gone); !slices.ContainsFunc(w.current().tasks, func(t instance) bool { return instanceOf(t.address) == in }) {
			gone = string(in)
		}
		for _, thing := range things {
			if strings.HasSuffix(thing, gone) || strings.Contains(thing, gone+"/") {
				what = max(what, thing+" is still there")
			}
		}
	}
	return what
}
