package keyring

import (
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

const (
	maxGrace = 10 * time.Minute

	// A leaked key must stop signing soon, however much life it has left.
	revokedGrace    = 2 * time.Second
	revokedPatience = 10 * time.Minute
)

type action int

const (
	rest    action = iota
	replace        // make a key and sign with it at once, as there is no valid one
	prepare        // make the next key
	discard        // forget a next key that can never sign
	confirm        // note that everyone trusts the next key
	promote        // sign with the next key
	drop           // stop trusting an old key
	revert         // give up a key that a wrong clock made
)

// step is what a ring should do now.
type step struct {
	action action
	reason event.Cause
	key    string // to drop

	// For rest: where a rotation stands, whom it waits for, and until when.
	phase   string
	waiting []string
	wakeAt  time.Time
}

// facts is what a decision needs besides the ring.
type facts struct {
	now time.Time

	// renewShare is how far through its life a generated key gets a successor.
	renewShare float64

	// wanted, if set, is why a next key is needed ahead of that.
	wanted event.Cause

	// makeWayBy, if set, is when the next key must have made way for another that waits.
	makeWayBy time.Time

	// follows says that other hosts coordinate, so that lacking and using are never empty.
	follows bool

	lacking func(id string) []string // who may not trust a key yet
	using   func(id string) []string // who may still hold something that it signed
}

// decide is the whole of the rotation order. It does no I/O.
func decide(r Ring, f facts) step {
	switch {
	case r.Next != nil && !r.Next.validAt(f.now):
		return step{action: discard, reason: event.ClockWrong.Because("it is not valid at this time")}
	case r.Active == nil:
		return step{action: replace}
	case !r.Active.validAt(f.now):
		reason := event.Expired.Because("the key in use expired")
		if f.now.Before(r.Active.NotBefore) {
			reason = event.ClockWrong.Because("the clock was set back to before the key in use")
		}
		if r.Next != nil {
			return step{action: promote, reason: reason}
		}
		return step{action: replace, reason: reason}
	}

	old := decideOld(r, f)
	if old.action != rest {
		return old
	}
	s := decideNext(r, f)
	if s.action == rest && s.phase == "" {
		s.phase, s.waiting = old.phase, old.waiting
	}
	if !old.wakeAt.IsZero() && old.wakeAt.Before(s.wakeAt) {
		s.wakeAt = old.wakeAt
	}
	return s
}

func decideNext(r Ring, f facts) step {
	if r.Next == nil {
		due := f.renewAt(r.Active)
		switch {
		case !f.wanted.None():
			return step{action: prepare, reason: f.wanted}
		case r.Active.Imported:
			return step{wakeAt: r.Active.NotAfter}
		case r.Active.Revoked:
			return step{action: prepare, reason: event.Revoked.Because("the key in use is revoked")}
		case !f.now.Before(due):
			return step{action: prepare, reason: event.Due.Because("it is due")}
		}
		return step{wakeAt: due}
	}
	if r.Next.Anchor == r.Active.Anchor {
		return step{action: promote, reason: event.Trusted.Because("its root is trusted already")}
	}

	overlap := min(r.Active.NotAfter.Sub(r.Next.CreatedAt), f.renewAt(r.Next).Sub(r.Next.CreatedAt))
	grace, patience := graceOf(overlap), overlap/4*3
	if r.Active.Revoked {
		grace, patience = min(grace, revokedGrace), min(patience, revokedPatience)
	}
	deadline := r.Next.CreatedAt.Add(patience)
	if !f.makeWayBy.IsZero() {
		grace, deadline = min(grace, revokedGrace), resource.Earliest(deadline, f.makeWayBy)
	}
	const graceTime = "next key delivered; grace time before it signs"
	if f.follows {
		// A coordinator goes first, as it can name who lags.
		if deadline = deadline.Add(grace); !r.TrustedAt.IsZero() && f.now.Before(deadline) {
			return step{phase: graceTime, wakeAt: deadline}
		}
	}
	// A host or a task that is found to lag during the grace time is waited for as well.
	if lacking := f.lacking(r.Next.ID); r.TrustedAt.IsZero() || len(lacking) > 0 {
		switch {
		case len(lacking) == 0:
			return step{action: confirm}
		case !f.now.Before(deadline):
			return step{action: promote, reason: event.TrustLagging.Because("it could wait no longer"), waiting: lacking}
		}
		return step{phase: "delivering the next key", waiting: lacking, wakeAt: deadline}
	}
	if resource.Elapsed(f.now, r.TrustedAt, grace) || !f.now.Before(deadline) {
		return step{action: promote, reason: event.Trusted.Because("everyone trusts it")}
	}
	s := step{phase: graceTime, wakeAt: r.TrustedAt.Add(grace)}
	if deadline.Before(s.wakeAt) {
		s.wakeAt = deadline
	}
	return s
}

// graceOf returns how long a next key that everyone trusts waits before it signs.
func graceOf(overlap time.Duration) time.Duration { return min(overlap/10, maxGrace) }

func decideOld(r Ring, f facts) step {
	var s step
	for _, k := range r.Old {
		if k.Private != nil {
			continue // the fallback
		}
		end := k.NotAfter
		if r.Retain > 0 {
			end = k.RetiredAt.Add(r.Retain)
			if r.Shared && k.NotAfter.After(k.RetiredAt) {
				// A host that is cut off has not heard of the switch, and signs on.
				end = k.NotAfter.Add(r.Retain)
			}
		}
		if !f.now.Before(end) {
			return step{action: drop, key: k.ID, reason: event.NotNeeded.Because("nothing that it signed is still valid")}
		}
		if s.wakeAt.IsZero() || end.Before(s.wakeAt) {
			s.wakeAt = end
		}
		if !k.Revoked {
			if s.phase == "" {
				s.phase = "new key in use; the old one is trusted until " + end.UTC().Format(time.RFC3339)
			}
			continue
		}
		if s.waiting = f.using(k.ID); len(s.waiting) == 0 {
			return step{action: drop, key: k.ID, reason: event.Revoked.Because("it is revoked, and everyone has moved off it")}
		}
		s.phase = "moving off the revoked key"
	}
	return s
}

func (f facts) renewAt(k *Key) time.Time {
	return k.CreatedAt.Add(resource.Scale(k.NotAfter.Sub(k.CreatedAt), f.renewShare))
}
