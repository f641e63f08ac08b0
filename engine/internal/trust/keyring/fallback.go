package keyring

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// A host that finds no other live cannot tell a long outage from a wrong clock. It
// takes the steps that are due, so that a fleet recovers, but keeps them reversible:
// its keys are Unconfirmed, and the key that they took over from stays in the ring,
// private half and all, until a second host has agreed on the time.

// fallback returns the key to go back to if the one in use was made by a wrong clock.
func (r Ring) fallback() *Key {
	if i := slices.IndexFunc(r.Old, func(k Key) bool { return k.Private != nil }); i >= 0 {
		return &r.Old[i]
	}
	return nil
}

// confirmedAt returns a time that has surely passed, as far as the ring can tell.
func (r Ring) confirmedAt() time.Time {
	switch {
	case r.Next != nil && !r.Next.Unconfirmed:
		return r.Next.CreatedAt
	case r.fallback() != nil:
		return r.fallback().CreatedAt
	case r.Active != nil:
		return r.Active.CreatedAt
	}
	return time.Time{}
}

// early reports whether a key is yet to be made, by a clock. A token key has no start,
// and counts only if it may be the work of a wrong clock.
func (k *Key) early(now time.Time) bool {
	return k != nil && (now.Before(k.NotBefore) || (k.Unconfirmed && now.Before(k.CreatedAt.Add(-maxSkew))))
}

// skew is how far apart two clocks may be, for a key that one makes to be valid by the other.
func (r Ring) skew() time.Duration {
	if r.Active == nil {
		return maxSkew
	}
	return min(max(r.Active.NotAfter.Sub(r.Active.CreatedAt)/10, minSkew), maxSkew)
}

// review undoes or approves what a host did on its own. It returns nil if there is
// nothing to do.
func (r Ring) review(now time.Time, own clockStatus) (step, *Ring) {
	reason := event.ClockWrong.Because("a host whose clock was ahead made it")
	back := r.fallback()
	switch {
	case own == unshared || r.Active == nil:
	case r.Next.early(now) && r.Next.Unconfirmed && (r.Active.validAt(now) || own == confirmed):
		r.Next, r.TrustedAt = nil, time.Time{}
		return step{action: discard, reason: reason}, &r
	case r.Active.early(now) && r.Active.Unconfirmed && back.validAt(now):
		key := *back
		key.RetiredAt = time.Time{}
		r = r.without(key.ID)
		r.Old = slices.DeleteFunc(r.Old, func(k Key) bool { return k.early(now) })
		r.Active, r.Next, r.TrustedAt = &key, nil, time.Time{}
		return step{action: revert, reason: reason}, &r
	case own != confirmed:
	case r.Active.early(now) && r.Active.Unconfirmed && (back == nil || !back.early(now)):
		r.Old = slices.DeleteFunc(slices.Clone(r.Old), func(k Key) bool { return k.early(now) })
		r.Active, r.Next, r.TrustedAt = nil, nil, time.Time{}
		return step{action: revert, reason: reason}, &r
	case r.Active.validAt(now) && !r.Next.early(now) && slices.ContainsFunc(r.Keys(), func(k Key) bool { return k.Unconfirmed }):
		r.Active, r.Next, r.Old = asConfirmed(r.Active), asConfirmed(r.Next), slices.Clone(r.Old)
		for i := range r.Old {
			r.Old[i].Private, r.Old[i].Unconfirmed = nil, false
		}
		return step{}, &r
	}
	return step{}, nil
}

func asConfirmed(k *Key) *Key {
	if k == nil {
		return nil
	}
	key := *k
	key.Unconfirmed = false
	return &key
}

// planByClock is plan, but takes a step that rests on the time only if the other
// hosts bear this one's clock out.
func (m *Manager) planByClock(r Ring, source KeySource, h holdings) (step, *Ring, error) {
	var clockErr error
	if g, ok := m.Env.Shared.(*Guard); ok && g.Clocks != nil {
		h.clock, clockErr = g.Clocks.status(r.skew())
	}
	if clockErr == nil {
		if s, next := r.review(m.Env.Now(), h.clock); next != nil {
			return s, next, nil
		}
		return m.plan(r, source, h)
	}
	// This plan only shows whether there is a step, and needs no key.
	source.New = func(time.Time) (Key, error) { return Key{}, clockErr }
	s, next, err := m.plan(r, source, h)
	if err == nil && s.action == rest && (next != nil || errors.Is(clockErr, ErrClockUnchecked)) {
		return s, next, nil
	}
	return step{}, nil, clockErr
}

func errBeforeKeys(now time.Time, address loop.Address) error {
	return fmt.Errorf("this host's clock says %s, which is before one of the keys that the hosts share; set the clock, or if it is right, run `reconcile rotate %s`",
		now.UTC().Format(time.DateOnly), address)
}
