package sim

import (
	"cmp"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// inputTimeout is the default of input_timeout.
	inputTimeout = time.Minute

	// callTimeout is how long a call waits for a paused driver.
	callTimeout = 20 * time.Second
)

// pauses is what the oracle knows of the time that the engine and the driver have seen.
type pauses struct {
	paused int // the tick at which the last pause began

	// seen is all the time that has passed, less what the engine must know that it missed.
	// bootSeen is as much as there was when the engine started, and downSeen when a task went down.
	seen, bootSeen time.Duration
	downSeen       map[string]time.Duration
}

// pauseEngine is SIGSTOP and SIGCONT.
func (w *world) pauseEngine(d time.Duration, meanwhile func()) {
	if w.depth == 0 {
		w.drain()
	}
	w.logf("* the engine is paused for %s", d)
	w.paused = w.tick()
	w.checked(pausesHarmless)
	meanwhile()
	w.skip(d)
	w.runMachine()
}

// pauseDriver is SIGSTOP. Until the driver goes on, it answers no call and tells of no exit.
func (w *world) pauseDriver(d time.Duration) {
	w.logf("* the driver is paused for %s", d)
	w.paused, w.pausedUntil = w.tick(), w.now.Add(d)
	w.checked(pausesHarmless)
	w.disturb()
}

func (w *world) driverPaused() bool { return !w.pausedUntil.IsZero() }

func (w *world) resumeDriver() {
	w.logf("* the driver goes on")
	w.pausedUntil = time.Time{}
	if w.disturb(); w.engine != nil {
		w.engine.Tasks.Changed(driverName, "")
	}
}

// awaitDriver holds a call to a paused driver. Only one call can be held at a time,
// so the others time out at once.
func (c *connection) awaitDriver() {
	if w := c.e.w; w.driverPaused() && w.depth == 1 && !c.e.dead() {
		w.noteHold()
		w.until(callTimeout, func() bool { return !w.driverPaused() })
	}
}

func (w *world) noteHold() {
	w.disturb()
	w.fault()
	w.heldSince = cmp.Or(w.heldSince, w.disturbed)
}

// nextOnMachine returns when a process or the driver next does something by itself, or zero.
func (w *world) nextOnMachine() time.Time {
	next := w.pausedUntil
	for _, p := range w.processes {
		if p.status.Exit == nil {
			next = resource.Earliest(next, p.doneAt)
		}
	}
	return next
}

func (w *world) runMachine() {
	if w.driverPaused() && !w.now.Before(w.pausedUntil) {
		w.resumeDriver()
	}
	for _, p := range w.processes {
		// Setting the clock back makes no work take longer.
		if p.status.Exit == nil && !p.doneAt.IsZero() && (!w.now.Before(p.doneAt) || w.now.Before(p.status.StartedAt)) {
			w.exit(p, driver.Exit{Code: w.finishWork(p)})
		}
	}
}

// checkPatience lets a task fail for want of an input only after input_timeout that the engine saw.
func (w *world) checkPatience(e event.Event) {
	if e.Type != event.Failed || e.Why() != event.InputMissing {
		return
	}
	w.checked(pausesHarmless)
	delete(w.cleanupDue, string(e.Address))
	if waited := w.seen - max(w.bootSeen, w.downSeen[string(e.Address)]); waited < inputTimeout-time.Second {
		w.violate(pausesHarmless, "%s has run out of input_timeout, of which the engine saw %s", e.Address, waited)
	}
}

func TestAPauseUsesUpNoInputTimeout(t *testing.T) {
	waiting := func() *world {
		w := newWorld(1, oneGroup(1, reading(fromRemote, noop)))
		w.setOutage(true)
		w.boot()
		w.advance(5 * time.Second)
		return w
	}
	ranOut := func(e event.Event) bool { return e.Type == event.Failed && e.Why() == event.InputMissing }

	w := waiting()
	w.pauseEngine(time.Hour, func() {})
	w.advance(inputTimeout / 2)
	must.False(t, w.told(ranOut))
	w.advance(inputTimeout)
	must.True(t, w.told(ranOut))
	must.NoError(t, w.broken)

	// The oracle objects if the task's clock runs on while the loop's stands still.
	w = waiting()
	w.engine.env.Now = func() time.Time { return w.now.Add(time.Hour) }
	w.engine.Loop.Poke(first)
	w.drain()
	must.ErrorIs(t, w.broken, pausesHarmless)
}
