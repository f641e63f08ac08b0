package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	leaves "github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/order"
	"github.com/reconcile/reconcile/engine/internal/loop"
)

// orderNotes is what the oracle has seen of the engine's dealings with the CAs.
type orderNotes struct {
	subjects map[string]*subject

	// quietAt is when the last wait ends that the engine may rightly be in.
	quietAt time.Time

	jobChanged int // a tick
}

// subject is the certificates that have one signer and one name, and so share a leaf.
type subject struct {
	signer, name string

	leaves   []*caOrder // those that the engine should have, oldest first
	failures []attempt  // since the last leaf that it is known to have stored

	// renew and retry say that an operator has asked for a leaf, and so for an attempt.
	renew, retry bool
	askedAt      int // a tick
}

// attempt is one that failed.
type attempt struct {
	mood
	tick      int
	at, named time.Time

	// stored says that the engine has had the chance to store it.
	stored bool
}

func (w *world) subjectOf(signer, name string) *subject {
	if w.ca.subjects[signer+name] == nil {
		w.ca.subjects[signer+name] = &subject{signer: signer, name: name}
	}
	return w.ca.subjects[signer+name]
}

// subjectFor returns nil for an input that no outside signer signs.
func (w *world) subjectFor(in input) *subject {
	if in.kind != certificate || !isOutside(in.signers[0]) {
		return nil
	}
	return w.subjectOf(in.signers[0], fmt.Sprintf("r%d.test", in.revision))
}

// backoff is the least wait after the last of some failures, as docs/outside-signers.md gives it.
// An outage's is shortened if a leaf nears its end.
func backoff(failures []attempt) time.Duration {
	last := failures[len(failures)-1]
	wait, factor, limit := 10*time.Second, 6, 6*time.Hour
	switch last.mood {
	case caLimits:
		return last.named.Sub(last.at)
	case caDown:
		wait, factor, limit = 2*time.Second, 2, time.Hour
	default:
	}
	for _, f := range failures[:len(failures)-1] {
		if f.mood != caLimits && (f.mood == caDown) == (last.mood == caDown) {
			wait = min(wait*time.Duration(factor), limit)
		}
	}
	return wait
}

func (w *world) noteFailure(s *subject, m mood) {
	if w.disturb(); s.signer == privateSigner && m != caGarbles {
		return // it is retried as any node is
	}
	s.failures = append(s.failures, attempt{mood: m, tick: w.tick(), at: w.now, named: w.now.Add(w.ca.retryAfter)})
	w.ca.quietAt = latest(w.ca.quietAt, w.now.Add(backoff(s.failures)/10*11))
}

// heldUntil returns when the engine may next ask for a subject, and the failure that says so.
func (s *subject) heldUntil() (time.Time, attempt) {
	if len(s.failures) == 0 || !s.failures[len(s.failures)-1].stored {
		return time.Time{}, attempt{}
	}
	stored := slices.DeleteFunc(slices.Clone(s.failures), func(f attempt) bool { return !f.stored })
	if i := slices.IndexFunc(stored, func(f attempt) bool { return len(s.leaves) == 0 || f.tick > s.leaves[len(s.leaves)-1].told }); i >= 0 {
		stored = stored[i:]
	} else {
		return time.Time{}, attempt{}
	}
	last := stored[len(stored)-1]
	if last.mood == caDown {
		stored = stored[len(stored)-1:]
	}
	return last.at.Add(backoff(stored)), last
}

// noteFailuresStored is for when the engine has moved on from them.
func (w *world) noteFailuresStored(s *subject) {
	for i := range s.failures {
		f := &s.failures[i]
		f.stored = f.stored || (w.faulted < f.tick && !w.full)
	}
}

func (w *world) checkAttempt(s *subject) {
	w.noteFailuresStored(s)
	until, last := s.heldUntil()
	switch w.checked(caSpared); {
	case !w.now.Add(slack).Before(until):
	case w.setBack > last.tick && w.now.Before(last.at.Add(-time.Hour+slack)):
		w.excuse(waitForgotten)
	case s.retry && last.mood != caLimits:
		w.excuse(attemptAskedFor)
	default:
		w.violate(caSpared, "the CA is asked for %s %s too soon, after %q", s.name, until.Sub(w.now).Round(time.Millisecond), last.mood)
	}
}

// leafIsDue is true from two thirds of the life that was granted, less some jitter, or of
// a shorter one that a block asks for.
func (w *world) leafIsDue(s *subject) bool {
	if len(s.leaves) == 0 {
		return true
	}
	last := s.leaves[len(s.leaves)-1]
	life := last.chain[0].NotAfter.Sub(last.issuedAt)
	tasks := slices.Collect(maps.Values(w.left))
	for _, j := range w.jobs {
		tasks = append(tasks, j.tasks...)
	}
	for _, t := range tasks {
		for _, in := range t.inputs {
			if w.subjectFor(in) == s {
				life = min(life, in.ttl)
			}
		}
	}
	return last.revoked || last.owed || w.now.Sub(last.issuedAt) > life/10*6
}

func (w *world) checkNewOrder(s *subject, due bool) {
	switch w.checked(caSpared); {
	case due:
	case s.renew:
		w.excuse(attemptAskedFor)
	default:
		w.violate(caSpared, "a leaf for %s is ordered before the last is due", s.name)
	}
}

// noteLeaf counts on the engine to fetch a leaf of the public CA, whatever befalls it.
func (w *world) noteLeaf(o *caOrder) {
	if s := o.names; s.signer == publicSigner {
		s.leaves = append(s.leaves, o)
	}
}

// noteAbandoned forgets a leaf whose order an edit or the clock may have ended before
// it was fetched, or that the CA has garbled for as long as it takes to allow another.
func (w *world) noteAbandoned(o *caOrder) {
	if s := o.names; !o.stored && (max(w.ca.jobChanged, w.setBack) > o.born || (o.told == 0 && w.now.Sub(o.issuedAt) >= 34*time.Hour)) {
		s.leaves = slices.DeleteFunc(s.leaves, func(other *caOrder) bool { return other == o })
	}
}

// noteStored is for a leaf that the engine has shown itself to have.
func (w *world) noteStored(l *leaf) {
	o := w.orderOf(l.Certificate)
	if o == nil {
		w.violate(wholeFiles, "a leaf for %s is in use, which no one asked for", l.DNSNames)
		return
	}
	if s := o.names; !o.stored {
		o.stored, s.failures = true, slices.DeleteFunc(s.failures, func(f attempt) bool { return f.tick < o.told })
		if s.signer == privateSigner {
			s.leaves = append(s.leaves, o)
		}
		if s.askedAt < o.born {
			s.renew, s.retry = false, false
		}
	}
}

// checkOutsideLeaf stands in for the reason behind a leaf, which the CA has asked for.
func (w *world) checkOutsideLeaf(address string, old, next *content) {
	w.noteStored(next.leaves[0])
	if old == nil || w.broken != nil {
		return
	}
	was, is := w.orderOf(old.leaves[0].Certificate), w.orderOf(next.leaves[0].Certificate)
	if w.checked(noLostChange); was != nil && was.names == is.names && is.born < was.born {
		w.violate(noLostChange, "%s goes back to an earlier leaf", address)
	}
}

// checkOrdersAtRest has a certificate that is held up say what its CA said.
func (w *world) checkOrdersAtRest() {
	for _, s := range w.ca.subjects {
		w.noteFailuresStored(s)
	}
	for _, t := range w.current().tasks {
		for i, in := range t.inputs {
			s := w.subjectFor(in)
			if s == nil || s.retry || w.full || w.open(w.faulted) {
				continue
			}
			until, last := s.heldUntil()
			if c := w.slot(t.addresses[i]).content; !w.now.Before(until) || w.setBack > last.tick || !c.expired(w.now) {
				continue
			}
			if w.checked(staysLocal); w.view(t.addresses[i]).Err == nil {
				w.violate(staysLocal, "%s has expired and shows no error, though %s", t.addresses[i], last.mood)
			}
		}
	}
}

// noteSetBack is for just before the clock is set back. No CA can give a leaf that is valid sooner than its last.
func (w *world) noteSetBack() {
	if len(w.ca.orders) > 0 {
		w.ca.quietAt = latest(w.ca.quietAt, w.now.Add(w.ca.adviceGap))
	}
}

// noteRenewalAsked notes a `reconcile rotate` or `revoke` of what may be an outside signer's certificate.
func (w *world) noteRenewalAsked(address string) {
	task := string(loop.Address(address).Task())
	for _, in := range w.inputsOf(task) {
		if s := w.subjectFor(in); s != nil && in.address(task) == address {
			s.renew, s.retry, s.askedAt = true, true, w.tick()
		}
	}
}

// revokeByHand is `reconcile revoke`.
func (w *world) revokeByHand(address string) {
	e := w.engine
	if e == nil {
		return
	}
	w.logf("* revoke %s", address)
	e.Loop.Do(context.Background(), loop.Address(address), loop.Call{Before: func(n loop.Node) error {
		l, err := leaves.Revocable(n)
		if err != nil {
			return err
		}
		o, call := w.orderOf(w.parse(l.Certificates).leaves[0].Certificate), order.Revocation(context.Background(), []order.Leaf{l})
		store := call.Before
		call.Before = func(n loop.Node) error {
			w.disturb()
			o.names.renew, o.names.retry, o.names.askedAt = true, true, w.tick()
			err := store(n)
			o.owed = o.owed || err == nil
			return err
		}
		e.Loop.Do(context.Background(), order.Address(l.Order), call)
		return nil
	}})
}

// unrevoked returns what is amiss with the leaves of an input that were, or were to be, revoked.
func (w *world) unrevoked(in input, c *content) error {
	s := w.subjectFor(in)
	if s == nil {
		return nil
	}
	if o := w.orderOf(c.leaves[0].Certificate); o.revoked || o.owed {
		return errors.New("is revoked")
	}
	if slices.ContainsFunc(w.ca.orders, func(o *caOrder) bool { return o.names == s && o.owed && !o.revoked && valid(o.chain[0], w.now) }) {
		return errors.New("has a leaf that the CA has yet to revoke")
	}
	return nil
}

// noteOutsideLag judges a warning that a leaf can wait no longer for its root to be trusted.
func (w *world) noteOutsideLag(address loop.Address) {
	if w.checked(trustFirst); w.now.Sub(w.disturbedAt) >= recovery {
		w.violate(trustFirst, "%s waits no longer for tasks to trust a root, and nothing has held the engine up", address)
	}
	for _, r := range w.roots {
		if r.signer == privateSigner {
			r.key.forced = grant{lagged, w.tick()}
		}
	}
}

// hasOutside reports whether any version of the job has an outside signer.
func (f fate) hasOutside() bool {
	return slices.ContainsFunc(f.versions, func(j *job) bool { return slices.ContainsFunc(j.signers(), isOutside) })
}

func (f fate) changeCA() {
	t := pick(f.rng, f.job.tasks...)
	switch f.rng.IntN(10) {
	case 0, 1, 2, 3:
		f.ca.retryAfter = time.Second + f.upTo(10*time.Minute)
		f.setMood(pick(f.rng, caDown, caRefuses, caLimits, caGarbles, caLosesOne))
	case 4:
		f.ca.delay = f.upTo(15 * time.Second)
	case 5:
		f.ca.longest = pick(f.rng, 0, 2*time.Minute, 4*time.Minute)
	case 6, 7:
		f.newRoot(privateSigner)
		f.ca.quietAt = latest(f.ca.quietAt, f.now.Add(secretRefresh))
	case 8:
		f.revokeByHand(f.anyInput(t))
	case 9:
		if c := f.slot(f.anyInput(t)).content; c != nil && len(c.leaves) > 0 && c.leaves[0].root.signer == publicSigner {
			f.revokeAtCA(f.orderOf(c.leaves[0].Certificate))
		}
	}
}

// moveOutside hands the signer "a" of some jobs to the private CA. The public one, whose
// roots no one can name, signs the certificates that "b" did, and some more.
func moveOutside(rng *rand.Rand, versions []*job) {
	public := map[string]bool{}
	for i, j := range versions {
		versions[i] = j.edited(func(j *job) {
			for _, g := range j.groups {
				for at, in := range g.inputs {
					if _, decided := public[in.name]; !decided {
						public[in.name] = rng.IntN(2) == 0
					}
					if in.kind == certificate && public[in.name] {
						g.inputs[at].signers = []string{publicSigner}
					} else if in.signers != nil {
						g.inputs[at].signers = strings.Fields(strings.Replace(strings.Join(in.signers, " "), "a", privateSigner, 1))
					}
				}
			}
		})
	}
}
