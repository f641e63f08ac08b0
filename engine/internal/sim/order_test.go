package sim

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// stops is what the oracle knows of which tasks are to stop, and why.
type stops struct {
	left          map[string]instance // the tasks that have left the job, as they last were
	stoppedByHand []handStop          // the last that selects a task holds
	crashed       map[string]bool     // the leaders that have failed, and not started since
	cleanupDue    map[string]bool     // the poststop tasks that have yet to run

	// faulted is the tick of the last crash, full disk or stall, which may all put off a write.
	faulted int
}

func newStops() stops {
	return stops{left: map[string]instance{}, crashed: map[string]bool{}, cleanupDue: map[string]bool{}}
}

type handStop struct {
	task.Selector
	stopped bool
}

// ending is how near a process is to being stopped.
type ending struct {
	// cause is the tick of the first thing that the engine may have stopped it for.
	cause   int
	causeAt time.Time

	// due is the tick since which it must stop: for good if final is set, or else to restart.
	due   int
	final bool

	deniedUnder *engine // the first to learn that its job was denied

	listed      bool // its service is
	withdrawnAt time.Time
}

func instanceOf(task string) loop.Address { return loop.Address(task).Instance() }

func (w *world) fault() { w.faulted = w.tick() }

// spec returns a task as it is in the job, or last was.
func (w *world) spec(task string) *group {
	if g := w.current().task(task); g != nil {
		return g
	}
	return w.left[task].group
}

// goesBefore is step 1 of "How a task stops" in docs/lifecycle.md.
func (w *world) goesBefore(first, then string) bool {
	a, b := w.spec(first), w.spec(then)
	sibling := instanceOf(first) == instanceOf(then)
	switch {
	case a.runsOnce() || b.part == poststop:
		return false
	case a.after == b.ref():
		return sibling || a.name != b.name
	}
	return sibling && ((a.part == leader && b.part != leader) || (a.isMain() && b.part == sidecar))
}

// byHand returns how a task was stopped by hand.
func (w *world) byHand(address string) task.Dismissal {
	for _, s := range slices.Backward(w.stoppedByHand) {
		switch {
		case !s.Selects(loop.Address(address)):
		case !s.stopped:
			return task.NotDismissed
		case s.Task != "":
			return task.Alone
		default:
			return task.WithInstance
		}
	}
	return task.NotDismissed
}

func (w *world) isDismissed(address string) bool {
	_, left := w.left[address]
	return left || w.byHand(address) != task.NotDismissed
}

func (w *world) leaderless(task string) bool {
	for address := range w.crashed {
		if instanceOf(address) == instanceOf(task) {
			return true
		}
	}
	return false
}

// mayHaveEnded reports whether a task with no process may be in no hurry to get one.
func (w *world) mayHaveEnded(task string) bool {
	g := w.spec(task)
	return g.runsOnce() || w.isDismissed(task) || w.leaderless(task) ||
		slices.ContainsFunc(w.current().tasks, func(t instance) bool { return t.ref() == g.after && w.leaderless(t.address) })
}

// noteDenial is for an engine that has been refused. It may store the stops that follow, and
// leave them to the next engine.
func (w *world) noteDenial(e event.Event) {
	for _, p := range w.running() {
		if job := e.Address.Job(); e.Why() == event.Denied && loop.Address(p.task).Job() == job && w.mayBeDenied(job) && p.deniedUnder == nil {
			p.deniedUnder = w.engine
			w.noteCause(p)
		}
	}
}

// awaitsOperator reports whether a task may stay down until it is started by hand.
func (w *world) awaitsOperator() bool {
	return slices.ContainsFunc(w.current().tasks, func(t instance) bool { return w.crashed[t.address] || w.isDismissed(t.address) })
}

func (w *world) noteCause(p *process) { w.noteCauseAt(p, w.ticks) }

func (w *world) noteCauseAt(p *process, tick int) {
	if p != nil && p.cause == 0 {
		p.cause, p.causeAt = tick, w.now
	}
}

// noteInput is for an input that is about to change.
func (w *world) noteInput(address string) {
	task := string(loop.Address(address).Task())
	if p := w.processOf(task); p != nil && p.cause == 0 &&
		slices.ContainsFunc(w.inputsOf(task), func(in input) bool { return in.mode == restart && in.address(task) == address }) {
		w.noteCauseAt(p, w.tick())
	}
}

func (w *world) noteRecords(changes []store.Change) {
	for _, c := range changes {
		if address, isOutput := strings.CutPrefix(c.Key, resource.OutputPrefix); isOutput {
			w.noteInput(address)
		}
	}
}

// registry is the shared store, as it tells the oracle of services.
type registry struct {
	shared.Store
	e *engine
}

func (r registry) Announce(key string, value []byte) {
	r.Store.Announce(key, value)
	address, isService := strings.CutPrefix(key, shared.Services+r.e.env.Node+"/")
	p := r.e.w.processOf(string(loop.Address(address).Task()))
	if !isService || p == nil || r.e.dead() {
		return
	}
	// One that is announced as restarting takes no clients.
	var entry struct{ Restarting bool }
	if value != nil {
		r.e.w.must(json.Unmarshal(value, &entry))
	}
	if listed := value != nil && !entry.Restarting; listed != p.listed {
		p.listed, p.withdrawnAt = listed, r.e.w.now
	}
}

// dismiss notes that one command or event ends some tasks together.
func (w *world) dismiss(how task.Dismissal, picks func(task string) bool) {
	tick := w.tick()
	for _, p := range w.running() {
		if !picks(p.task) {
			continue
		}
		if w.noteCauseAt(p, tick); !p.final {
			p.due, p.final = tick, true
		}
		// The engine may never hear of a start that came late.
		if how != task.WithInstance || !w.spec(p.task).isMain() || p.late {
			continue
		}
		for _, t := range w.current().tasks {
			if t.part == poststop && instanceOf(t.address) == instanceOf(p.task) && picks(t.address) {
				w.cleanupDue[t.address] = true
			}
		}
	}
}

// noteReturns is for when some tasks may be wanted again. Their stops may have been decided.
func (w *world) noteReturns() {
	for address := range w.left {
		if w.current().task(address) != nil {
			delete(w.left, address)
			w.mayStop[address] = w.tick()
		}
	}
	for _, p := range w.running() {
		if p.final && !w.stopping && !w.isDismissed(p.task) {
			p.due, p.final, w.mayStop[p.task] = 0, false, w.tick()
		}
	}
	for address := range w.cleanupDue {
		// A poststop task runs only once its whole instance has stopped.
		if slices.ContainsFunc(w.current().tasks, func(t instance) bool {
			return instanceOf(t.address) == instanceOf(address) && (w.current().task(address) == nil || !w.isDismissed(t.address))
		}) && !w.stopping {
			delete(w.cleanupDue, address)
		}
	}
}

func (w *world) noteStopped(s task.Selector, stopped bool) {
	w.disturb()
	for _, address := range w.selected(s) {
		if w.releaseLeases(w.spec(string(address)).name); w.isDismissed(string(address)) {
			w.mayStop[string(address)] = w.tick()
		}
	}
	if w.stoppedByHand = append(w.stoppedByHand, handStop{s, stopped}); stopped {
		how := task.WithInstance
		if s.Task != "" {
			how = task.Alone
		}
		w.dismiss(how, func(address string) bool { return s.Selects(loop.Address(address)) && w.current().task(address) != nil })
	}
	w.noteReturns()
}

// noteRestart is for tasks that are restarted by one command. In trouble, the engine may
// refuse some of them.
func (w *world) noteRestart(tasks []loop.Address) {
	tick := w.tick()
	for _, address := range tasks {
		p := w.processOf(string(address))
		w.mayStop[p.task] = tick
		if w.noteCauseAt(p, tick); !p.final && w.healthy() && w.now.Sub(w.disturbedAt) > retryCap {
			p.due = tick
		}
	}
}

// noteCrash is for a process that has failed by itself.
func (w *world) noteCrash(address string) {
	if w.spec(address).part != leader {
		return
	}
	w.crashed[address] = true
	w.releaseLeases(w.spec(address).name)
	tick := w.tick()
	for _, p := range w.running() {
		if instanceOf(p.task) == instanceOf(address) {
			w.noteCauseAt(p, tick)
		}
	}
}

func (w *world) noteSpawn(p *process) {
	if w.spec(p.task).runsOnce() {
		p.doneAt = w.now.Add(time.Duration(w.rng.IntN(2000)) * time.Millisecond)
	}
	if w.crashed[p.task] {
		delete(w.crashed, p.task)
		w.stopped = w.tick() // those that ended with it have yet to start
		for _, t := range w.current().tasks {
			if instanceOf(t.address) == instanceOf(p.task) && t.address != p.task {
				w.mayStop[t.address] = w.tick()
			}
		}
	}
	delete(w.cleanupDue, p.task)
	if w.engine != nil && w.mayBeDenied(loop.Address(p.task).Job()) && len(w.engine.Tasks.Denials()) > 0 {
		p.deniedUnder = w.engine
		w.noteCause(p)
	}
	// It may have been asked for before something that now calls for its stop.
	if w.stopping || w.isDismissed(p.task) || w.leaderless(p.task) || max(w.mayStop[p.task], w.edited[p.task]) > p.born || w.anyChangedSince(p) {
		w.noteCauseAt(p, w.tick())
	}
}

// mustWait reports whether p has to wait for q, which goes before it. It does not if its
// own stop may have begun before q's was called for.
func (w *world) mustWait(p, q *process) bool {
	together, sibling := p.due == p.cause && p.final == q.final, instanceOf(p.task) == instanceOf(q.task)
	switch {
	case q.due == 0 || q.due > p.cause || w.mayBeDenied(loop.Address(p.task).Job()):
		return false
	case q.final:
		return sibling || together
	}
	return sibling && together && q.due == p.due && w.disturbed < q.due
}

// checkOrder is for a process that is getting its kill_signal.
func (w *world) checkOrder(p *process) {
	w.checked(stopsInOrder)
	for _, q := range w.running() {
		if w.goesBefore(q.task, p.task) && w.mustWait(p, q) {
			w.violate(stopsInOrder, "%s is stopped while %s, which goes before it, still runs", p.task, q.task)
		}
	}
	delay := w.spec(p.task).delay - slack
	if delay <= 0 || w.setBack > p.born {
		return
	}
	if waited := w.now.Sub(latest(p.causeAt, p.status.StartedAt)); waited < delay {
		w.violate(stopsInOrder, "%s is stopped %s into its shutdown_delay", p.task, waited)
	}
	if w.faulted > max(p.cause, p.born) || w.full || w.heldSince != 0 {
		return
	}
	if p.listed || w.now.Sub(p.withdrawnAt) < delay {
		w.violate(stopsInOrder, "%s is stopped, and its service was not withdrawn a shutdown_delay ago", p.task)
	}
}

// noteExit has those that wait for a process begin their shutdown_delay no sooner than now.
func (w *world) noteExit(q *process) {
	for _, p := range w.running() {
		if w.goesBefore(q.task, p.task) && w.mustWait(p, q) {
			p.causeAt = w.now
		}
	}
}

// checkMayStart is step 4, and holds a stopped task down. A pass that has stalled may
// act on what it read before.
func (w *world) checkMayStart(address string) {
	g := w.spec(address)
	if g == nil || w.heldSince != 0 {
		return
	}
	if w.checked(stopsInOrder); g.part != poststop {
		if w.isDismissed(address) {
			w.violate(noNeedlessAction, "%s starts, and was stopped or removed", address)
		}
		return
	}
	for _, q := range w.running() {
		_, left := w.left[q.task]
		if instanceOf(q.task) == instanceOf(address) && !w.spec(q.task).runsOnce() && (!left || w.current().task(address) == nil) {
			w.violate(stopsInOrder, "%s starts while %s still runs", address, q.task)
		}
	}
	if !w.stopping && !w.isDismissed(address) && !w.leaderless(address) && w.mayStop[address] <= w.recovered {
		w.violate(stopsInOrder, "%s starts, and its instance has not stopped", address)
	}
}

// unstopped returns the first stop that is not complete.
func (w *world) unstopped() (broken promise, what string) {
	for _, p := range w.running() {
		if w.isDismissed(p.task) || w.spec(p.task).runsOnce() {
			return converges, p.task + " still runs"
		}
	}
	if what = w.missedCleanup(); what != "" {
		return stopsInOrder, what
	}
	return "", ""
}

func (w *world) missedCleanup() (what string) {
	for address := range w.cleanupDue {
		what = max(what, address+" has not run")
	}
	return what
}
