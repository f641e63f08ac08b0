package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
)

// promise is something that the oracle holds the engine to.
type promise string

func (p promise) Error() string { return string(p) }

const (
	noLostChange     promise = "no lost change"
	noNeedlessAction promise = "no needless action"
	inputsFirst      promise = "no task without its inputs"
	oneCopy          promise = "never two copies"
	wholeFiles       promise = "whole files only"
	trustFirst       promise = "trust before use"
	staysLocal       promise = "failure stays local and visible"
	converges        promise = "the engine converges"
)

const (
	// retryCap is the longest that the engine waits before it tries something again.
	retryCap = 10 * time.Second

	// recovery is how long the engine gets to put everything right once the world
	// leaves it alone: a retry, a task's longest back-off, and then waits, splays
	// and turns. It is too short for a renewal to make up for a lost change.
	recovery = 80 * time.Second
)

// oracle judges the engine by what it does to the world. It reads none of the
// engine's records.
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
	stopping    bool

	// The tick at which each task last went down, was edited, and had a reason to
	// stop that is not an input's.
	wentDown, edited, mayStop map[string]int

	trust
}

func newOracle() oracle {
	return oracle{wentDown: map[string]int{}, edited: map[string]int{}, mayStop: map[string]int{}, trust: newTrust()}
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
	return w.engine != nil && !w.full && !w.driverDown && !w.outage && !w.exitAtOnce
}

func (w *world) current() *job { return w.jobs[len(w.jobs)-1] }

func (w *world) down(task string) { w.wentDown[task] = w.tick() }

func (w *world) askedToStop(task string) { w.mayStop[task] = w.tick() }

// inputsOf returns a task's inputs in every job that may be in use.
func (w *world) inputsOf(task string) (inputs []input) {
	for _, j := range w.jobs {
		if g := j.task(task); g != nil {
			inputs = append(inputs, g.inputs...)
		}
	}
	return inputs
}

func (w *world) applied(next *job) {
	if w.disturb(); len(w.jobs) > 0 && w.current() != next {
		w.logf("* the job is now\n%s", lazy(next.hcl))
		for _, t := range w.current().tasks {
			w.noteEdit(t, next.task(t.address))
		}
	}
	w.jobs = append(w.jobs, next)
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
	for _, s := range w.slots {
		if next.task(s.task) == nil {
			s.excuses++
		}
	}
}

type lazy func() string

func (l lazy) String() string { return l() }

func (w *world) noteEdit(old instance, next *group) {
	if next == nil || next.launch() != old.launch() {
		w.askedToStop(old.address)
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
		}
		if s := w.slot(was.address(old.address)); in.revision != was.revision || in.ttl != was.ttl || !slices.Equal(in.signers, was.signers) {
			s.excuses++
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
	changed := matters || w.everBack || strings.Contains(address, "/template.")
	if changed {
		s.changed = w.tick()
	}
	w.checkTrust()
	return changed
}

func (w *world) removed(task, address string) {
	if g := w.current().task(task); g != nil && slices.ContainsFunc(g.inputs, func(in input) bool { return in.address(task) == address }) {
		w.violate(staysLocal, "the files of %s were removed, and it is in the job", address)
	}
	s := w.slot(address)
	if s.content != nil {
		s.removed = s.files
	}
	s.files, s.content, s.damaged = taskdir.Files{}, nil, false
}

// checkStart returns the tick from which a change may be owed to the new process.
// After trouble, the engine may be repeating a start that it decided on long ago.
func (w *world) checkStart(task string) int {
	var lacks []string
	for _, j := range w.jobs {
		if g := j.task(task); g != nil {
			lacks = append(lacks, w.lacks(instance{task, g}))
		}
	}
	if len(lacks) == 0 {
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
		case s.damaged && w.heldSince == 0: // a task waits only so long for a repair that is held
			return in.name + " is damaged"
		case s.content.expired(w.now):
			return in.name + " has expired"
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
	if !slices.ContainsFunc(addresses, func(address string) bool { return w.changedFor(p, address) }) {
		w.violate(noNeedlessAction, "%s gets %s, and none of %v has changed", p.task, m, addresses)
	}
	return addresses
}

func (w *world) checkStop(p *process) {
	// A decision to restart stands through a later edit of the input that caused it.
	if w.stopping || w.mayStop[p.task] > p.born || (w.edited[p.task] > p.born && w.anyChangedSince(p)) {
		return
	}
	if !slices.ContainsFunc(w.inputsOf(p.task), func(in input) bool { return in.mode == restart && w.changedFor(p, in.address(p.task)) }) {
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
	if !w.full && w.now.Sub(w.fullAt) > retryCap {
		for _, p := range w.processes {
			p.recorded = maps.Clone(p.given)
		}
	}
	if !w.outage {
		return
	}
	for _, t := range w.current().tasks {
		for _, in := range t.inputs {
			if slices.Contains(in.reads, fromRemote) && w.view(in.address(t.address)).Err == nil {
				w.violate(staysLocal, "%s shows no error, and its source is down", in.address(t.address))
			}
		}
	}
}

// checkFresh is for each moment at which the engine is about to wake.
func (w *world) checkFresh() {
	if !w.healthy() {
		w.disturb()
	}
	if w.now.Sub(w.disturbedAt) < recovery {
		return
	}
	for _, t := range w.current().tasks {
		p := w.processOf(t.address)
		for _, in := range t.inputs {
			if address := in.address(t.address); p != nil && p.holds[address].expired(w.now) {
				w.violate(noLostChange, "%s holds %s, which has expired", t.address, in.name)
			}
		}
	}
}

// unsettled returns the first thing that is not as the job and the sources say.
func (w *world) unsettled() (broken promise, what string) {
	for _, p := range w.running() {
		if w.job.task(p.task) == nil {
			return converges, p.task + " runs, and is not in the job"
		}
	}
	for _, t := range w.job.tasks {
		for _, in := range t.inputs {
			address := in.address(t.address)
			switch s := w.slot(address); {
			case in.unseen:
			case s.damaged || s.content == nil:
				return wholeFiles, address + " is missing or damaged"
			case s.content.expired(w.now) || s.content.early(w.now):
				return noLostChange, address + " is not valid now"
			case !w.asAsked(t, in, s.content):
				return noLostChange, address + " is out of date:\n" + s.content.plain
			}
		}
		p := w.processOf(t.address)
		if p == nil {
			return converges, t.address + " does not run"
		}
		if !slices.Contains(p.env, fmt.Sprint("revision=", t.revision)) {
			return noLostChange, t.address + " runs an old definition"
		}
		for _, in := range t.inputs {
			if in.mode != noop && !in.unseen && !w.has(p, in) {
				return noLostChange, t.address + " has not been given the current " + in.name
			}
		}
	}
	return "", ""
}

func (w *world) has(p *process, in input) bool {
	address := in.address(p.task)
	current := w.slot(address).content
	if p.owed[address] || !in.env {
		return !p.owed[address] && p.holds[address] != nil && w.same(p.holds[address], current)
	}
	return !slices.ContainsFunc(strings.Fields(current.plain), func(v string) bool { return !slices.Contains(p.env, v) })
}

// asAsked reports whether content is what an input's block calls for.
func (w *world) asAsked(t instance, in input, c *content) bool {
	switch in.kind {
	case identity:
		return c.tokens[0].Audience.Contains(fmt.Sprint("r", in.revision))
	case template:
		return w.same(c, w.parse(in.lines(func(name string) string {
			other, found := t.input(name)
			if !found {
				return w.values[name]
			}
			read := w.slot(other.address(t.address)).content
			if other.kind == identity {
				return read.text
			}
			return "\n" + read.text
		})))
	case certificate:
		if l := c.leaves[0]; l.root.signer != in.signers[0] || l.DNSNames[0] != fmt.Sprintf("r%d.test", in.revision) {
			return false
		}
	case bundle:
	}
	return !slices.ContainsFunc(in.signers, func(name string) bool { return !c.trusts(name, w.now) }) &&
		!slices.ContainsFunc(c.roots, func(r *root) bool { return !slices.Contains(in.signers, r.signer) })
}

// settle ends all trouble, and gives the engine the time to recover from it.
func (w *world) settle() {
	w.logf("* the world leaves the engine alone")
	w.crashIn, w.hold = 0, nil
	w.loseReply, w.loseRequest, w.exitAtOnce = false, false, false
	if w.full {
		w.fillDisk(false)
	}
	if w.driverDown {
		w.setDriverDown(false)
	}
	if w.outage {
		w.setOutage(false)
	}
	if w.boot(); w.broken == nil && w.current() != w.job {
		w.apply()
	}
	// An input that is as it should be may yet have a change in the store, or in a wait block.
	w.advance(retryCap + time.Second)
	if !w.until(recovery-retryCap, func() bool { broken, _ := w.unsettled(); return broken == "" }) && w.broken == nil {
		broken, what := w.unsettled()
		w.violate(broken, "%s after the last trouble, %s", recovery, what)
	}
	w.trustAgain()
}
