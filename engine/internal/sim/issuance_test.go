package sim

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// checkIssuance asks for the reason behind a new leaf or token.
func (w *world) checkIssuance(address string, s *slot, old *content) {
	if s.kind == certificate && w.broken == nil && isOutside(s.content.leaves[0].root.signer) {
		w.checkOutsideLeaf(address, old, s.content)
		return
	}
	if old == nil || w.broken != nil || (s.kind != certificate && s.kind != identity) || slices.Equal(old.credentials(), s.content.credentials()) {
		return
	}
	if w.checked(noNeedlessAction); !w.due(address, old) && !w.spend(&s.permits) {
		w.violate(noNeedlessAction, "%s was issued before it was due", address)
	}
}

// due reports whether it is time to replace the leaf or token of an input.
func (w *world) due(address string, c *content) bool {
	s, held := w.slot(address), c.credentials()[0]
	life := held.to.Sub(held.from)
	for _, in := range w.inputsOf(s.task) {
		if in.address(s.task) == address {
			life = min(life, in.ttl) // a shorter ttl brings a renewal forward
		}
	}
	// A leaf is renewed after two thirds of its life and a token after half, less some jitter.
	share := 0.55
	if s.kind == identity {
		share = 0.44
	}
	return held.key.revoked || !held.valid(w.now) || w.now.Sub(held.from).Seconds() > share*life.Seconds()
}

// rotated notes a `reconcile rotate`.
func (w *world) rotated(address string, revoke bool) {
	w.disturb()
	w.noteRenewalAsked(address)
	r := w.ringAt(address)
	if kind := loop.Address(address).Parts().Kind; kind == string(login) || kind == "secret" {
		w.permit(&w.loginPermits, loginAskedFor)
	} else if r == nil {
		w.permit(&w.slot(address).permits, askedFor)
	} else if w.permit(&r.permits, askedFor); revoke {
		r.mayRevoke = w.tick()
	}
}

// noteJump is for just before the clock jumps.
func (w *world) noteJump(to time.Time) {
	tick := w.tick()
	mark := func(c *credential) {
		if !c.valid(w.now) || !c.valid(to) {
			c.lapsed = tick
		}
	}
	for _, l := range w.leaves {
		mark(&l.credential)
	}
	for _, t := range w.tokens {
		mark(&t.credential)
	}
	if !to.Before(w.now) {
		return
	}
	w.setBack = tick
	w.noteSetBack()
	for _, k := range w.keys {
		k.lapsed = k.lapsed || !w.now.Before(k.to)
	}
	for address, s := range w.slots {
		// A renewal may have been decided on by the old time, or be called for by the new one.
		if s.content != nil && (s.kind == certificate || s.kind == identity) && (s.unsure || w.due(address, s.content) || s.content.early(to)) {
			s.permits = append(s.permits, grant{clockSetBack, tick})
		}
	}
}
