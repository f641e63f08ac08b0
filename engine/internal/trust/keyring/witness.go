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
// its keys are Unwitnessed, and the key that they took over from stays in the ring,
// private half and all, until a second host has agreed on the time.

// fallback returns the key to go back to if the one in use was made by a wrong clock.
func (r Ring) fallback() *Key {
	if i := slices.IndexFunc(r.Old, func(k Key) bool { return k.Private != nil }); i >= 0 {
		return &r.Old[i]
	}
	return nil
}

// witnessedAt returns a time that has surely passed, as far as the ring can tell.
func (r Ring) witnessedAt() time.Time {
	switch {
	case r.Next != nil && !r.Next.Unwitnessed:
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
	return k != nil && (now.Before(k.NotBefore) || (k.Unwitnessed && now.Before(k.CreatedAt.Add(-maxSkew))))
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
func (r Ring) review(now time.Time, own standing) (step, *Ring) {
	reason := event.ClockWrong.Because("a host whose clock was ahead made it")
	back := r.fallback()
	switch {
	case own == unshared || r.Active == nil:
	case r.Next.early(now) && r.Next.Unwitnessed && (r.Active.validAt(now) || own == confirmed):
		r.Next, r.TrustedAt = nil, time.Time{}
		return step{action: discard, reason: reason}, &r
	case r.Active.early(now) && r.Active.Unwitnessed && back.validAt(now):
		key := *back
		key.RetiredAt = time.Time{}
		r = r.without(key.ID)
		r.Old = slices.DeleteFunc(r.Old, func(k Key) bool { return k.early(now) })
		r.Active, r.Next, r.TrustedAt = &key, nil, time.Time{}
		return step{action: revert, reason: reason}, &r
	case own != confirmed:
	case r.Active.early(now) && r.Active.Unwitnessed && (back == nil || !back.early(now)):
		r.Old = slices.DeleteFunc(slices.Clone(r.Old), func(k Key) bool { return k.early(now) })
		r.Active, r.Next, r.TrustedAt = nil, nil, time.Time{}
		return step{action: revert, reason: reason}, &r
	case r.Active.validAt(now) && !r.Next.early(now) && slices.ContainsFunc(r.Keys(), func(k Key) bool { return k.Unwitnessed }):
		r.Active, r.Next, r.Old = witnessed(r.Active), witnessed(r.Next), slices.Clone(r.Old)
		for i := range r.Old {
			r.Old[i].Private, r.Old[i].Unwitnessed = nil, false
		}
		return step{}, &r
	}
	return step{}, nil
}

func witnessed(k *Key) *Key {
	if k == nil {
		return nil
	}
	key := *k
	key.Unwitnessed = false
	return &key
}

// planByClock is plan, but takes a step that rests on the time only if the other
// hosts bear this one's clock out.
func (ro *Rotor) planByClock(r Ring, supply Supply, c census) (step, *Ring, error) {
	var doubt error
	if g, ok := ro.Env.Shared.(*Guard); ok && g.Clocks != nil {
		c.clock, doubt = g.Clocks.judge(r.skew())
	}
	if doubt == nil {
		if s, next := r.review(ro.Env.Now(), c.clock); next != nil {
			return s, next, nil
		}
		return ro.plan(r, supply, c)
	}
	// This plan only shows whether there is a step, and needs no key.
	supply.New = func(time.Time) (Key, error) { return Key{}, doubt }
	s, next, err := ro.plan(r, supply, c)
	if err == nil && s.action == rest && (next != nil || errors.Is(doubt, ErrClockUnchecked)) {
		return s, next, nil
	}
	return step{}, nil, doubt
}

func errBeforeKeys(now time.Time, address loop.Address) error {
	return fmt.Errorf("this host's clock says %s, which is before one of the keys that the hosts share; set the clock, or if it is right, run `reconcile rotate %s`",
		now.UTC().Format(time.DateOnly), address)
}
