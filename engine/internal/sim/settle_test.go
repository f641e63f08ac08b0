package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/task"
)

// unsettled returns the first thing that is not as the job and the sources say.
func (w *world) unsettled() (broken promise, what string) {
	if broken, what = w.unstopped(); broken != "" {
		return broken, what
	}
	if what = w.remains(); what != "" {
		return nothingStays, what
	}
	for _, t := range w.job.tasks {
		if t.runsOnce() {
			continue
		}
		for _, in := range t.inputs {
			address := in.address(t.address)
			switch s := w.slot(address); {
			case in.unseen:
			case s.damaged || s.content == nil:
				return wholeFiles, address + " is missing or damaged"
			case s.content.expired(w.now) || s.content.early(w.now):
				return noLostChange, address + " is not valid now"
			case w.unrevoked(in, s.content) != nil:
				return noLostChange, address + " " + w.unrevoked(in, s.content).Error()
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
			if name == fromLease {
				// Any will do here, as each is checked for being live.
				_, rest, _ := strings.Cut(c.plain, in.name+"_"+name+"=")
				password, _, _ := strings.Cut(rest, "\n")
				return password
			}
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
	case bundle, login:
	}
	return !slices.ContainsFunc(in.signers, func(name string) bool { return !c.trusts(name, w.now) }) &&
		!slices.ContainsFunc(c.roots, func(r *root) bool { return !slices.Contains(in.signers, r.signer) })
}

func (w *world) endTrouble() {
	w.logf("* the world leaves the engine alone")
	w.crashIn, w.hold = 0, nil
	w.loseReply, w.loseRequest, w.exitAtOnce = false, false, false
	if w.full {
		w.fillDisk(false)
	}
	if w.driverDown {
		w.setDriverDown(false)
	}
	if w.driverPaused() {
		w.resumeDriver()
	}
	if w.outage {
		w.setOutage(false)
	}
	if w.vault.loseReply = false; w.vault.down {
		w.setVaultDown(false)
	}
	if w.vault.denies != "" {
		w.deny("")
	}
	if w.ca.mood != "" {
		w.setMood("")
	}
	if w.boot(); w.broken == nil && w.current() != w.job {
		w.apply()
	}
	if w.now.Before(w.ca.quietAt) {
		w.advance(w.ca.quietAt.Sub(w.now))
	}
}

// settle ends all trouble, and gives the engine the time to recover from it.
func (w *world) settle() {
	w.endTrouble()
	if w.broken == nil && w.awaitsOperator() {
		w.await(w.unstopped)
		for _, job := range []string{"j", "k"} {
			w.startByHand(task.Selector{Job: job, Index: task.AnyIndex})
		}
	}
	w.await(w.unsettled)
	w.checked(converges)
	w.checked(noLostChange)
	w.endExcuses()
	w.checkTrust()
}

// await gives the engine the time to recover, until nothing is amiss.
func (w *world) await(amiss func() (promise, string)) {
	// An input that is as it should be may yet have a change in the store, or in a wait block.
	w.advance(retryCap + time.Second)
	if !w.until(recovery-retryCap, func() bool { broken, _ := amiss(); return broken == "" }) && w.broken == nil {
		broken, what := amiss()
		w.violate(broken, "%s after the last trouble, %s", recovery, what)
	}
}

// checkRestartIsSilent kills an engine that has nothing to do, and starts another.
func (w *world) checkRestartIsSilent() {
	const patience = 10 * time.Minute
	// A restart rightly replaces a lease that has ended unseen, or reads a secret that has
	// changed since the last poll, so those are waited out.
	if !w.until(patience, func() bool {
		return w.broken != nil || ((w.engine.next.IsZero() || w.engine.next.Sub(w.now) > retryCap) && w.leasesLive() && w.seen >= w.kvPolledBy)
	}) {
		w.violate(converges, "in %s with no trouble, the engine never rests for %s", patience, retryCap)
	}
	if w.broken != nil {
		return
	}
	writes, actions, leases, renewals := w.writes, len(w.actions), len(w.vault.leases), w.vault.renewals
	at := w.vaultNow()
	w.kill()
	w.boot()
	w.advance(retryCap / 2) // past any splay or wait block
	// The renewal at its start may show that a lease has reached its maximum, and is due.
	if slices.ContainsFunc(w.vault.leases[:leases], func(l *lease) bool { return l.live(at) && l.issued.Add(l.most).Sub(at) < l.ttl*2/5 }) {
		return
	}
	made := w.writes.minus(writes)
	if w.vault.renewals > renewals {
		made.records = 0 // each lease is renewed to see that it stands, and has a new end to store
	}
	if w.checked(noNeedlessAction); made != (writeCount{}) || len(w.actions) != actions || len(w.vault.leases) != leases {
		w.violate(noNeedlessAction, "a restart with valid material wrote %d files and %d records, took %d actions and got %d leases",
			made.files, made.records, len(w.actions)-actions, len(w.vault.leases)-leases)
	}
}
