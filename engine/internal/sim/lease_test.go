package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// leaseNotes is what the oracle knows of a token or a lease.
type leaseNotes struct {
	lostBefore time.Duration // by the engine's clock, when it was issued
	byOperator bool          // it was revoked behind the engine's back

	// storedEnd is the end that the engine has had the chance to store, or zero. unheard
	// says that the reply with a later one was lost, or died with the engine.
	storedEnd time.Time
	inTransit time.Duration // of the last request for it, as the engine counts a life from when it asked
	unheard   bool

	unstored bool // it came while the disk was full, and has reached no file

	// released is the tick at which the engine last had a reason to let go of it. That
	// moves on for as long as releasing is set, which is until the engine is at rest.
	released  int
	releasing bool

	lastUsed time.Time // by Vault's clock
}

// uses reports whether content stops working when l is revoked.
func (c *content) uses(l *lease) bool {
	return c != nil && slices.ContainsFunc(c.leases, func(own *lease) bool { return own == l || own.parent == l })
}

func (p *process) uses(l *lease) bool {
	for _, c := range p.holds {
		if c.uses(l) {
			return p.status.Exit == nil
		}
	}
	return false
}

func (w *world) liveLeases() (live []*lease) {
	now := w.vaultNow()
	for _, l := range w.vault.leases {
		if l.live(now) {
			live = append(live, l)
		}
	}
	return live
}

// leasesWritten notes that content has reached a task's files, and so the store.
func (w *world) leasesWritten(c *content) {
	for _, own := range c.leases {
		for l := own; l != nil; l = l.parent {
			if l.unstored = false; l.storedEnd.IsZero() {
				l.storedEnd = l.issued.Add(l.ttl)
				l.unheard = l.unheard && l.ends.After(l.storedEnd)
			}
		}
	}
}

// noteLeasesAtRest is for an engine at rest, which has stored all that it could.
func (w *world) noteLeasesAtRest(stored bool) {
	for _, l := range w.liveLeases() {
		if stored && !l.unheard {
			l.storedEnd = l.ends
		}
		if l.releasing {
			l.released, l.releasing = w.tick(), false
		}
	}
}

// forgetUnstored is for when the engine dies.
func (w *world) forgetUnstored() {
	for _, l := range w.liveLeases() {
		l.unheard = l.unheard || l.ends.After(l.storedEnd)
	}
}

// forgotten reports whether, for all that the engine knows, l has ended or never was.
func (l *lease) forgotten(now time.Time) bool {
	// The engine counts a life from when it asked, and so ends it a little early.
	return l != nil && ((l.unheard && !now.Add(retryCap).Before(l.storedEnd)) || l.parent.forgotten(now))
}

// checkNewLease asks for the reason behind a login or a lease.
func (w *world) checkNewLease(l *lease) {
	l.lostBefore, l.lastUsed, l.unstored = w.vault.lost, l.issued, w.full
	l.releasing = slices.ContainsFunc(w.jobs, func(j *job) bool { return j != w.current() }) // the job that asked for it may be gone
	w.checked(vaultSpared)
	for _, old := range slices.Backward(w.vault.leases) {
		if old.holder != l.holder || old.token != l.token {
			continue
		}
		ends := old.storedEnd
		if ends.IsZero() {
			ends = old.issued.Add(old.ttl)
		}
		// It is replaced when a third of its TTL is left, plus some jitter.
		switch {
		case !old.live(l.issued) || old.parent != l.parent || ends.Sub(l.issued)-old.inTransit < old.ttl*2/5:
		case old.forgotten(l.issued):
			w.excuse(neverHeard)
		case w.open(old.released):
			w.excuse(letGo)
		case !w.spend(&w.loginPermits):
			w.violate(vaultSpared, "%s gets %s, and %s is good for %s", l.role, l.name, old.name, ends.Sub(l.issued).Round(time.Second))
		}
		return
	}
}

// releaseLeases notes that the engine may give up the credentials of a role. Those of
// the engine's own token are any role's.
func (w *world) releaseLeases(role string) {
	for _, l := range w.liveLeases() {
		if l.role == role || l.role == engineRole {
			l.released, l.releasing = w.tick(), true
		}
	}
}

func (w *world) checkRevocation(l *lease) {
	w.checked(heldLeasesLive)
	replaced := slices.ContainsFunc(w.vault.leases, func(o *lease) bool { return o.holder == l.holder && o.token == l.token && o.issued.After(l.issued) })
	readersEnded := slices.ContainsFunc(w.current().tasks, func(t instance) bool {
		return w.processOf(t.address) == nil && slices.ContainsFunc(t.addresses, func(address string) bool { return w.slot(address).content.uses(l) })
	})
	for _, p := range w.running() {
		for _, address := range slices.Sorted(maps.Keys(p.holds)) {
			switch {
			case !p.holds[address].uses(l), slices.Contains(p.unread, address) && !w.current().has(address):
			case (replaced || readersEnded) && !w.current().has(address) && !w.leavesWith(address):
				w.excuse(neverToBeReplaced)
			default:
				w.violate(heldLeasesLive, "%s is revoked, and a process has it from %s", l.name, address)
			}
		}
	}
}

// deadLease returns a token or a lease in content that does not work, unless the engine
// cannot know that yet. It counts what it excuses towards a promise.
func (w *world) deadLease(c *content, unseen, behind *excuse) *lease {
	if c == nil {
		return nil
	}
	now := w.vaultNow()
	for _, own := range c.leases {
		for l := own; l != nil; l = l.parent {
			// A clock that was set back hides that much of a life, until the next renewal.
			hidden := w.vault.lost - l.lostBefore
			if !w.open(w.setBack) {
				hidden = min(hidden, l.ttl)
			}
			switch {
			case (l.revoked && !l.byOperator) || !now.Add(-hidden).Before(l.ends):
				return l
			case l.revoked:
				w.excuse(unseen)
			case !now.Before(l.ends):
				w.excuse(behind)
			}
		}
	}
	return nil
}

// leasesLive reports whether all that is in the tasks' files works.
func (w *world) leasesLive() bool {
	for _, t := range w.current().tasks {
		for _, address := range t.addresses {
			if c := w.slot(address).content; c != nil && slices.ContainsFunc(c.leases, func(l *lease) bool { return !l.live(w.vaultNow()) }) {
				return false
			}
		}
	}
	return true
}

// inUse reports whether a task has l, in a process or in the files of its next.
func (w *world) inUse(l *lease) bool {
	return w.find(func(p *process) bool { return p.uses(l) }) != nil || slices.ContainsFunc(w.current().tasks, func(t instance) bool {
		return slices.ContainsFunc(t.addresses, func(address string) bool { return w.slot(address).content.uses(l) })
	})
}

// mayRemember reports whether a process may have read l before an edit took it away.
func (w *world) mayRemember(l *lease) bool {
	return slices.ContainsFunc(w.running(), func(p *process) bool {
		// The engine tells what came first by the clock.
		return (p.born < l.released || (l.released > 0 && w.setBack > 0)) && (l.role == engineRole || loop.Address(p.task).Parts().Group == l.role)
	})
}

func (w *world) noteLeasesInUse() {
	for _, l := range w.liveLeases() {
		if w.inUse(l) {
			l.lastUsed = w.vaultNow()
		}
	}
}

// checkLeasesEnd is for an engine that has had the time to recover.
func (w *world) checkLeasesEnd() {
	for _, l := range w.liveLeases() {
		switch w.checked(unusedLeasesEnd); {
		case w.vaultNow().Sub(l.lastUsed) < recovery:
		case l.unstored || l.forgotten(w.vaultNow()):
			w.excuse(orphaned)
		case w.mayRemember(l):
			w.excuse(remembered)
		default:
			w.violate(unusedLeasesEnd, "%s has been unused for %s, and is not revoked", l.name, recovery)
		}
	}
}

// checkLeasesEnded is for a run that has ended with Vault in reach.
func (w *world) checkLeasesEnded() {
	for _, l := range w.liveLeases() {
		switch w.checked(unusedLeasesEnd); {
		case !l.live(w.vaultNow().Add(retryCap)): // it may have ended by the engine's count
		case l.unstored || l.forgotten(w.vaultNow()):
			w.excuse(orphaned)
		default:
			w.violate(unusedLeasesEnd, "the run has ended, and %s is not revoked", l.name)
		}
	}
}

// mayBeDenied reports whether Vault has of late refused any task of a job.
func (w *world) mayBeDenied(job string) bool {
	for _, j := range w.jobs {
		for _, g := range j.groups {
			if role := g.role(); g.job() == job && role != "" && (w.vault.denies == role || w.open(w.denied[role])) {
				return true
			}
		}
	}
	return false
}

// checkDenials lets a denial fail only the job that met it.
func (w *world) checkDenials() {
	denials := w.engine.Tasks.Denials()
	if len(denials) == 0 {
		return
	}
	for _, t := range w.current().tasks {
		state, _ := w.view(t.address).Output.(*resource.TaskState)
		if w.checked(staysLocal); state != nil && state.Denied && !w.mayBeDenied(t.job()) {
			w.violate(staysLocal, "the job of %s was failed: %v", t.address, denials)
		}
	}
}
