package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// rotate is `reconcile rotate`.
func (w *world) rotate(address string, revoke bool) {
	if w.engine == nil {
		return
	}
	w.logf("* rotate %s, revoking: %t", address, revoke)
	w.engine.Loop.Do(context.Background(), loop.Address(address), loop.Call{Before: func(n loop.Node) error {
		rotator, ok := n.(resource.Rotator)
		if !ok {
			return errors.New("it has left the job")
		}
		w.rotated(address, revoke)
		return rotator.Rotate(revoke)
	}})
}

// restartByHand is `reconcile restart`.
func (w *world) restartByHand(address string) {
	if w.engine != nil {
		w.logf("* restart %s", address)
		w.askedToStop(address)
		w.engine.Tasks.Ask(context.Background(), task.Request{Verb: task.Restart}, loop.Address(address))
	}
}

// selected lists the tasks of the job that a command is about.
func (w *world) selected(s task.Selector) (tasks []loop.Address) {
	for _, t := range w.current().tasks {
		if s.Selects(loop.Address(t.address)) {
			tasks = append(tasks, loop.Address(t.address))
		}
	}
	return tasks
}

// restartAll is `reconcile restart` of all that runs of a job, a group or an instance.
func (w *world) restartAll(s task.Selector) {
	if w.engine == nil {
		return
	}
	tasks := slices.DeleteFunc(w.selected(s), func(a loop.Address) bool { return w.processOf(string(a)) == nil || w.spec(string(a)).runsOnce() })
	if len(tasks) == 0 {
		return
	}
	w.logf("* restart %s", tasks)
	verb := task.Restart
	if tasks[0].Instance() != tasks[len(tasks)-1].Instance() {
		verb = task.Roll
	}
	w.noteRestart(tasks)
	w.engine.Tasks.Ask(context.Background(), task.Request{Verb: verb}, tasks...)
}

// stopByHand is `reconcile stop ADDRESS`.
func (w *world) stopByHand(s task.Selector) { w.setStopped(s, true) }

// startByHand is `reconcile start`.
func (w *world) startByHand(s task.Selector) {
	if !w.setStopped(s, false) {
		return
	}
	failed := slices.DeleteFunc(w.selected(s), func(a loop.Address) bool { return w.spec(string(a)).part != leader })
	w.engine.Tasks.Ask(context.Background(), task.Request{Verb: task.Start}, failed...)
}

// setStopped reports whether the engine has accepted the command.
func (w *world) setStopped(s task.Selector, stopped bool) bool {
	if w.engine == nil || len(w.selected(s)) == 0 {
		return false
	}
	w.logf("* %+v is stopped by hand: %t", s, stopped)
	before := w.writes.records
	err := w.engine.Tasks.SetStopped(s, stopped)
	if err == nil || w.writes.records > before {
		w.noteStopped(s, stopped)
	}
	return err == nil
}

// forgetStopped ends a reload, as in a run: a stop by hand goes with the last task that it selects.
func (w *world) forgetStopped(staying []*task.Definition) {
	before := w.writes.records
	if err := w.engine.Tasks.ForgetStopped(staying, func(string) bool { return true }); err == nil || w.writes.records > before {
		w.stoppedByHand = slices.DeleteFunc(w.stoppedByHand, func(s handStop) bool { return len(w.selected(s.Selector)) == 0 })
	}
}

func (w *world) beginStop() {
	w.logf("* stop")
	w.stopping = true
	w.dismiss(task.WithInstance, func(string) bool { return true })
	w.engine.Tasks.Advance(task.Stopping)
}

// stop is `reconcile stop`. A crash may cut it short.
func (w *world) stop() {
	e := w.engine
	if e == nil {
		return
	}
	began := w.tick()
	w.beginStop()
	idle := func() bool {
		select {
		case <-e.Tasks.Idle():
			return true
		default:
			return e.dead()
		}
	}
	ended := w.until(time.Minute, idle)
	if !ended && max(w.paused, w.disturbed) > began {
		ended = w.until(time.Minute, idle) // trouble may have used up the first
	}
	for _, p := range w.running() {
		if w.askedToStop(p.task); !e.dead() && (ended || w.healthy()) {
			w.violate(converges, "%s runs on after a stop", p.task)
		}
	}
	if ended && !e.dead() && w.healthy() && w.faulted < began {
		if what := w.missedCleanup(); what != "" {
			w.violate(stopsInOrder, "the engine has stopped, and %s", what)
		}
	}
	clear(w.cleanupDue)
	for _, g := range w.current().groups {
		w.releaseLeases(g.name)
	}
	if !e.dead() {
		reachable := !w.vault.loseReply && w.healthy()
		// If it cannot be stored, the next engine carries on with this run.
		if _, err := e.Finish(); err == nil && reachable && !e.dead() {
			w.checkLeasesEnded()
		}
	}
	w.kill()
	w.stopping, w.stopped = false, w.tick()
	w.noteReturns()
}
