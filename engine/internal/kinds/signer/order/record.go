package order

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// record is the stored state of an order.
type record struct {
	Leaf   *Leaf         `json:"leaf,omitempty"`
	Advice signer.Advice `json:"advice,omitzero"`

	// Kin is the earlier leaves with Leaf's key.
	Kin []Leaf `json:"kin,omitempty"`

	// Hasty counts the leaves in a row that the CA wanted replaced soon after it gave them.
	Hasty int `json:"hasty,omitempty"`

	// ByHand says that Leaf is to be replaced now. Revoked says so too, and that its key
	// must never be used again.
	ByHand  bool `json:"by_hand,omitempty"`
	Revoked bool `json:"revoked,omitempty"`

	Open *open `json:"open,omitempty"`
	Hold hold  `json:"hold,omitzero"`

	// Revoking is the leaves that the CA has yet to revoke.
	Revoking   []Leaf `json:"revoking,omitempty"`
	RevokeHold hold   `json:"revoke_hold,omitzero"`
}

// open is a request that has yet to give a leaf.
type open struct {
	Key     string          `json:"key"`
	KeyType jobspec.KeyType `json:"key_type,omitempty"` // as in a [Leaf]
	State   []byte          `json:"state,omitempty"`    // the CA's own

	// Starts counts the calls in a row that began with no state and never returned.
	Starts int `json:"starts,omitempty"`

	// Done says that the leaf has come, and State is what the CA has yet to clean up.
	Done bool `json:"done,omitempty"`

	// RejectedAt is when the CA first gave a chain that did not pass.
	RejectedAt time.Time `json:"rejected_at,omitzero"`
}

// offer returns the leaf that certificates may have.
func (r record) offer() *Leaf {
	if r.Revoked {
		return nil
	}
	return r.Leaf
}

// due says whether a leaf is needed, and why if not for the usual reason.
func (r record) due(w Want, now time.Time) (event.Cause, bool) {
	switch {
	case r.Leaf == nil:
		return event.Cause{}, true
	case r.Revoked:
		return event.Revoked.Because("it was revoked"), true
	case r.ByHand:
		return event.AskedFor, true
	case !now.Before(r.Leaf.NotAfter):
		return event.HadExpired, true
	case now.Before(r.renewAt(w)):
		return event.Cause{}, false
	case !r.Advice.End.IsZero() && now.After(r.Advice.End) && now.Sub(r.Leaf.IssuedAt) < r.Leaf.life()/3*2:
		return event.InputChanged.Because("its CA wants it replaced early, and may have revoked it"), true
	}
	return event.Cause{}, true
}

const (
	// A CA that wants each leaf replaced at once gets maxHasty of them, and then one every
	// hastyGap. Let's Encrypt allows one leaf for the same names in that time.
	maxHasty = 3
	hastyGap = 34 * time.Hour

	// earlyShare of a period is jitter.
	earlyShare = 0.05
)

// renewAt returns when the leaf is due, which is the same on every host.
func (r record) renewAt(w Want) time.Time {
	l := r.Leaf
	life, share := l.life(), 2.0/3
	if w.TTL != 0 && w.TTL != l.AskedTTL {
		life = min(life, w.TTL) // an edit has shortened it
	}
	if w.RenewAfter != 0 {
		// A leaf that was cut short is renewed as far through the life that it got.
		share = min(0.8, float64(w.RenewAfter)/float64(max(life, w.TTL)))
	}
	own := l.IssuedAt.Add(max(time.Second, resource.Scale(life, share*(1-earlyShare*l.luck()))))
	advised := r.advisedAt()
	switch {
	case advised.IsZero():
		return own
	case w.RenewAfter != 0:
		return resource.Earliest(own, advised)
	}
	return advised
}

// advisedAt returns when the CA wants the leaf replaced, or zero if it has not said.
func (r record) advisedAt() time.Time {
	l, a := r.Leaf, r.Advice
	if a.Start.IsZero() {
		return time.Time{}
	}
	at := a.Start.Add(resource.Scale(max(0, a.End.Sub(a.Start)), l.luck()))
	if soonest := l.IssuedAt.Add(l.hastyGap()); r.Hasty >= maxHasty && at.Before(soonest) {
		return soonest
	}
	return resource.Earliest(at, l.NotAfter.Add(-l.life()/10))
}

// hastyAfter returns the count of hasty renewals once the leaf is replaced at a time.
func (r record) hastyAfter(now time.Time) int {
	if r.Leaf == nil || r.advisedAt().IsZero() || r.ByHand || r.Revoked {
		return 0
	}
	unpaced := r
	unpaced.Hasty = 0
	if at := unpaced.advisedAt(); at.After(now) || !at.Before(r.Leaf.IssuedAt.Add(r.Leaf.hastyGap())) {
		return 0
	}
	return r.Hasty + 1
}

func (l *Leaf) life() time.Duration     { return l.NotAfter.Sub(l.IssuedAt) }
func (l *Leaf) hastyGap() time.Duration { return min(hastyGap, l.life()/4) }

// luck is a number from 0 to 1 that differs between leaves.
func (l *Leaf) luck() float64 {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(l.Order), uint64(l.Version)))
	return float64(binary.BigEndian.Uint32(sum[:])) / math.MaxUint32
}

// spent reports whether the record holds nothing that is of use any more.
func (r record) spent(now time.Time) bool {
	for _, l := range r.Revoking {
		if now.Before(l.NotAfter) {
			return false
		}
	}
	// A back-off is kept beyond its end, so that the next one is longer.
	return (r.Leaf == nil || !now.Before(r.Leaf.NotAfter)) && (r.Open == nil || r.Open.State == nil) && now.After(r.Hold.Until.Add(maxBackoff))
}
