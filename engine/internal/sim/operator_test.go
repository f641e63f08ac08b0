package sim

import (
	"context"
	"errors"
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

func (w *world) beginStop() {
	w.logf("* stop")
	w.stopping = true
	w.engine.Tasks.Advance(task.Stopping)
}

// stop is `reconcile stop`. A crash may cut it short.
func (w *world) stop() {
	e := w.engine
	if e == nil {
		return
	}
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
	for _, p := range w.running() {
		if w.askedToStop(p.task); !e.dead() && (ended || w.healthy()) {
			w.violate(converges, "%s runs on after a stop", p.task)
		}
	}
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
}
