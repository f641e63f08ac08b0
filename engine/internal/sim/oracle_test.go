package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
)

const (
	// retryCap is the longest that the engine waits before it tries something again.
	retryCap = 10 * time.Second

	// recovery is how long the engine gets to put everything right once the world
	// leaves it alone: a retry, a task's longest back-off, and then waits, splays
	// and turns. It is too short for a renewal to make up for a lost change.
	recovery = 80 * time.Second
)

// oracle judges the engine by what it does to the world. It reads no message, and of
// the engine's records only the public keys.
type oracle struct {
	broken error // the first violation

	// jobs ends with the job that was last applied. Those before it may still be
	// in use by a pass that has not ended.
	jobs []*job

	// ticks order what happens at one instant, or across a jump of the clock.
	ticks       int
	disturbed   int
	heldSince   int // the first hold since the engine was last at rest
	disturbedAt time.Time
	recovered   int // when it was last known to have put everything right
	stopped     int // the tick at which a stop last ended
	stopping    bool

	// The tick at which each task last went down, was edited, and had a reason to
	// stop that is not an input's.
	wentDown, edited, mayStop map[string]int

	denied       map[string]int // the tick at which Vault last refused each role
	loginPermits permits

	stops
	pauses
	rollouts
	tally
	trust
}

func newOracle() oracle {
	return oracle{
		denied: map[string]int{}, wentDown: map[string]int{}, edited: map[string]int{}, mayStop: map[string]int{},
		stops: newStops(), pauses: pauses{downSeen: map[string]time.Duration{}}, tally: newTally(), trust: newTrust(),
	}
}

func (w *world) violate(kind error, format string, args ...any) {
	if w.broken != nil {
		return
	}
	w.broken = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
	w.logf("BROKEN: %v", w.broken)
	if w.engine != nil {
		w.engine.cancel()
	}
}

// must is for errors of the model itself.
func (w *world) must(err error) {
	if err != nil {
		w.violate(err, "in the model")
	}
}

func (w *world) tick() int { w.ticks++; return w.ticks }

// disturb notes that the engine has something to recover from.
func (w *world) disturb() { w.disturbed, w.disturbedAt = w.tick(), w.now }

func (w *world) healthy() bool {
	return w.engine != nil && !w.full && !w.driverDown && !w.driverPaused() && !w.outage && !w.exitAtOnce && !w.vault.down && w.vault.denies == "" &&
		w.ca.mood == "" && !w.now.Before(w.ca.quietAt)
}

func (w *world) current() *job { return w.jobs[len(w.jobs)-1] }

func (w *world) down(task string) { w.wentDown[task], w.downSeen[task] = w.tick(), w.seen }

func (w *world) askedToStop(task string) {
	w.mayStop[task] = w.tick()
	w.noteCause(w.processOf(task))
}

// inputsOf returns a task's inputs in every job that may be in use.
func (w *world) inputsOf(task string) (inputs []input) {
	for _, j := range w.jobs {
		if g := j.task(task); g != nil {
			inputs = append(inputs, g.inputs...)
		}
	}
	if t, left := w.left[task]; left {
		inputs = append(inputs, t.inputs...)
	}
	return inputs
}

func (w *world) applied(next *job) {
	if w.disturb(); len(w.jobs) > 0 && w.current() != next {
		w.logf("* the job is now\n%s", lazy(next.hcl))
		w.noteLeaving(next)
		w.ca.jobChanged = w.tick()
		for _, t := range w.current().tasks {
			w.noteEdit(t, next.task(t.address))
		}
		// An input that comes back may find its old file, which is news to a process even so.
		for address, s := range w.slots {
			if s.content != nil && next.has(address) && !w.current().has(address) {
				s.changed = w.disturbed
			}
		}
	}
	w.jobs = append(w.jobs, next)
	w.noteReturns()
	for _, p := range w.running() {
		for _, in := range w.inputsOf(p.task) {
			if address := in.address(p.task); in.mode == noop {
				p.holds[address] = w.slot(address).content
			}
		}
	}
}

// mayHaveApplied is for a reload that a crash cut short. An instance that it dropped
// comes back with a new allocation ID, and so with new tokens.
func (w *world) mayHaveApplied(next *job) {
	for _, g := range next.groups {
		w.releaseLeases(g.name)
	}
	for _, s := range w.slots {
		if next.task(s.task) == nil {
			w.permit(&s.permits, reloadCutShort)
		}
	}
}

type lazy func() string

func (l lazy) String() string { return l() }

func (w *world) noteEdit(old instance, next *group) {
	if next == nil || next.launch() != old.launch() {
		w.askedToStop(old.address)
	}
	if next == nil || next.role() != old.role() || next.reads(fromLease) != old.reads(fromLease) {
		w.releaseLeases(old.name)
	}
	for _, was := range old.inputs {
		var in input
		if next != nil {
			in, _ = next.input(was.name)
		}
		if in.kind == "" && was.kind != template {
			w.leftTheJob(old.address, was.address(old.address))
		}
		if !reflect.DeepEqual(was, in) {
			w.edited[old.address] = w.tick()
			w.noteCause(w.processOf(old.address))
		}
		if s := w.slot(was.address(old.address)); in.revision != was.revision || in.ttl != was.ttl || !slices.Equal(in.signers, was.signers) {
			w.permit(&s.permits, edited)
		}
	}
}

// written judges a write, and reports whether it is a change worth an action.
func (w *world) written(address string, s *slot, files taskdir.Files) bool {
	if sameFiles(s.files, files) {
		return false
	}
	old := s.content
	s.files, s.content = files, w.read(address, files)
	w.checkIssuance(address, s, old)
	w.leasesWritten(s.content)
	w.checkHandover(s, old)
	matters := old == nil || !w.same(old, s.content)
	if p := w.processOf(s.task); p != nil {
		if old != nil || !sameFiles(s.removed, files) {
			p.owed[address] = p.owed[address] || matters
		}
		if old == nil && p.owed[address] {
			delete(p.holds, address) // from an earlier time in the job
		}
		for _, in := range w.inputsOf(s.task) {
			if in.mode == noop && in.address(s.task) == address {
				p.holds[address] = s.content
			}
		}
	}
	changed := matters || w.setBack > 0 || s.kind == template
	if changed {
		s.changed = w.tick()
	}
	w.checkTrust()
	return changed
}

func (w *world) removed(address string) {
	w.checked(staysLocal)
	if w.current().has(address) {
		w.violate(staysLocal, "the files of %s were removed, and it is in the job", address)
	}
	w.checkRemoval(address)
	s := w.slot(address)
	if s.content != nil {
		s.removed = s.files
	}
	s.files, s.content, s.damaged = taskdir.Files{}, nil, false
}

// checkStart returns the tick from which a change may be owed to the new process.
// After trouble, the engine may be repeating a start that it decided on long ago.
func (w *world) checkStart(task string) int {
	w.checked(inputsFirst)
	var lacks []string
	for _, j := range w.jobs {
		if g := j.task(task); g != nil {
			lacks = append(lacks, w.lacks(instance{address: task, group: g}))
		}
	}
	if t, left := w.left[task]; left && t.part == poststop {
		lacks = append(lacks, w.lacks(t))
	}
	if w.checkMayStart(task); len(lacks) == 0 {
		w.violate(noNeedlessAction, "%s starts, and is not in the job", task)
	} else if !slices.Contains(lacks, "") {
		w.violate(inputsFirst, "%s starts, and %s", task, lacks[len(lacks)-1])
	}
	if w.disturbed > w.wentDown[task] {
		return w.wentDown[task]
	}
	return w.tick()
}

func (w *world) lacks(t instance) string {
	for _, in := range t.inputs {
		switch s := w.slot(in.address(t.address)); {
		case in.unseen:
		case s.content == nil:
			return in.name + " is not on disk"
		case s.content.expired(w.now):
			return in.name + " has expired"
		case w.deadLease(s.content, startRevoked, startBehind) != nil:
			return in.name + " has a token or a lease that has ended"
		case s.damaged && w.heldSince == 0:
			return in.name + " is damaged"
		case s.damaged:
			w.excuse(repairHeld)
		}
	}
	return ""
}

func (w *world) changedFor(p *process, address string) bool {
	s := w.slot(address)
	return s.unsure || s.changed > max(p.born, p.given[address])
}

// checkDelivery returns the inputs that a signal or a script stands for.
func (w *world) checkDelivery(p *process, m mode) (addresses []string) {
	for _, in := range w.inputsOf(p.task) {
		if in.mode == m {
			addresses = append(addresses, in.address(p.task))
		}
	}
	switch w.checked(noNeedlessAction); {
	case slices.ContainsFunc(addresses, func(address string) bool { return w.slot(address).changed > max(p.born, p.told[address]) }):
	case slices.ContainsFunc(addresses, func(address string) bool { return w.changedFor(p, address) }):
		w.excuse(repeated)
	default:
		w.violate(noNeedlessAction, "%s gets %s, and none of %v has changed", p.task, m, addresses)
	}
	return addresses
}

func (w *world) checkStop(p *process) {
	switch w.checked(noNeedlessAction); {
	case w.stopping || w.mayStop[p.task] > p.born || w.isDismissed(p.task) || w.leaderless(p.task):
	case w.mayBeDenied(loop.Address(p.task).Job()) && len(w.engine.Tasks.Denials()) > 0:
	case p.deniedUnder != nil && (p.deniedUnder != w.engine || w.spec(p.task).delay > 0 && w.open(p.cause)):
	case slices.ContainsFunc(w.inputsOf(p.task), func(in input) bool { return in.mode == restart && w.changedFor(p, in.address(p.task)) }):
	case w.edited[p.task] > max(p.born, w.recovered) && w.anyChangedSince(p):
		w.excuse(decidedBeforeEdit)
	case w.paused > p.born && w.open(w.paused):
		w.violate(pausesHarmless, "%s is stopped after a pause, for no reason", p.task)
	default:
		w.violate(noNeedlessAction, "%s is stopped for no reason", p.task)
	}
}

func (w *world) anyChangedSince(p *process) bool {
	for _, s := range w.slots {
		if s.task == p.task && (s.unsure || s.changed > p.born) {
			return true
		}
	}
	return false
}

// checkAtRest is for when the engine has nothing to do until later.
func (w *world) checkAtRest() {
	w.jobs, w.heldSince = w.jobs[len(w.jobs)-1:], 0
	stored := !w.full && w.now.Sub(w.fullAt) > retryCap
	if w.noteLeasesAtRest(stored); stored {
		for _, p := range w.processes {
			p.recorded = maps.Clone(p.given)
		}
	}
	if w.checkLagWasReported(); !w.outage {
		return
	}
	for _, t := range w.current().tasks {
		for _, in := range t.inputs {
			if !slices.Contains(in.reads, fromRemote) {
				continue
			}
			if w.checked(staysLocal); w.view(in.address(t.address)).Err == nil {
				w.violate(staysLocal, "%s shows no error, and its source is down", in.address(t.address))
			}
		}
	}
}

// checkFresh is for each moment at which the engine is about to wake.
func (w *world) checkFresh() {
	if w.noteLeasesInUse(); !w.healthy() {
		w.disturb()
	}
	if w.now.Sub(w.disturbedAt) < recovery {
		return
	}
	w.endExcuses()
	w.checkLeasesEnd()
	w.checkLeavingFiles()
	for _, t := range w.current().tasks {
		p := w.processOf(t.address)
		if p == nil {
			continue
		}
		for _, address := range t.addresses {
			held := p.holds[address]
			if w.checked(noLostChange); held.expired(w.now) {
				w.violate(noLostChange, "%s holds %s, which has expired", t.address, address)
			}
			if held == nil || held.leases == nil {
				continue
			}
			if w.checked(heldLeasesLive); w.deadLease(held, heldRevoked, heldBehind) != nil {
				w.violate(heldLeasesLive, "%s holds %s, with a token or a lease that has ended", t.address, address)
			}
		}
	}
}
