package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

// The timetable of a rotation, as docs/certificates.md gives it.
const (
	longestGrace    = 10 * time.Minute
	revokedGrace    = 2 * time.Second
	revokedPatience = 10 * time.Minute

	// slack covers the moment between the engine's look at the clock and its write.
	slack = 10 * time.Millisecond
)

// ring is what the oracle has seen of one signer, or of the issuer. It takes from the
// store which keys there are, and which of them signs. The times are its own.
type ring struct {
	address string
	active  *key

	permits    permits // to make a key before one is due
	mayRevoke  int     // the tick at which that was last asked for
	unreported bool    // it has switched while a task lagged, and has yet to warn
}

type key struct {
	root      *root // nil for a token key
	from, to  time.Time
	made      time.Time
	madeTick  int
	revoked   bool
	revokedAt int  // a tick
	lapsed    bool // it had expired before the clock was set back

	// forced is why it may sign before every task trusts it.
	forced grant
}

func (k *key) valid(now time.Time) bool { return !now.Before(k.from) && now.Before(k.to) }

// renewAfter is how long it goes without a successor.
func (k *key) renewAfter() time.Duration { return k.to.Sub(k.made) / 3 * 2 }

func newRings() map[string]*ring {
	return map[string]*ring{
		shared.Signers + "a":     {address: "signer.a"},
		shared.Signers + "b":     {address: "signer.b"},
		shared.Issuers + "ES256": {address: "issuer.ES256"},
	}
}

func (w *world) ringAt(address string) *ring {
	for _, r := range w.rings {
		if r.address == address {
			return r
		}
	}
	return nil
}

// noteKeys judges a write to the store, if it was of a ring.
func (w *world) noteKeys(storeKey string) {
	for name, r := range w.rings {
		if !strings.HasSuffix(storeKey, name) {
			continue
		}
		stored, err := keyring.Decode(w.openShared().Get(name))
		w.must(err)
		w.published = nil
		for _, id := range stored.Banned {
			if k := w.keys[id]; !k.revoked {
				if k.revoked, k.revokedAt = true, w.tick(); !w.open(r.mayRevoke) {
					w.violate(noNeedlessAction, "a key of %s is revoked, and no one asked", r.address)
				}
			}
		}
		for _, k := range stored.Keys() {
			if w.keys[k.ID] == nil {
				w.keys[k.ID] = w.newKey(r, k.Public)
			}
		}
		old := r.active
		if r.active = nil; stored.Active != nil {
			r.active = w.keys[stored.Active.ID]
		}
		if old != nil && r.active != nil && old != r.active {
			w.checkSwitch(r, old, r.active)
		}
	}
}

// newKey asks for the reason behind a key.
func (w *world) newKey(r *ring, public []byte) *key {
	k := &key{to: w.now.Add(w.keyTTL)}
	if roots := w.parse(string(public)).roots; len(roots) > 0 {
		k = roots[0].key
		k.root = roots[0]
	}
	k.made, k.madeTick = w.now, w.tick()
	w.checked(noNeedlessAction)
	old := r.active
	if due := old == nil || old.revoked || !old.valid(w.now.Add(-slack)) || w.now.Sub(old.made) >= old.renewAfter()-slack; !due && !w.spend(&r.permits) {
		w.violate(noNeedlessAction, "%s has a new key, and none is due", r.address)
	}
	return k
}

// checkSwitch works out whether a key may sign yet. A warning that tasks lag is no excuse.
func (w *world) checkSwitch(r *ring, old, next *key) {
	overlap := min(old.to.Sub(next.made), next.renewAfter())
	grace, patience := min(overlap/10, longestGrace), overlap/4*3
	if old.revoked {
		grace, patience = min(grace, revokedGrace), min(patience, revokedPatience)
	}
	var lagging string
	if next.root != nil {
		bundles := w.bundles()
		if i := slices.IndexFunc(bundles, func(b holding) bool { return w.reliesOn(b, next.root.signer) && !slices.Contains(b.roots, next.root) }); i >= 0 {
			lagging = bundles[i].task
		}
	}
	waited := w.now.Sub(next.made) + slack
	switch w.checked(trustFirst); {
	case !w.now.Add(slack).Before(old.to):
		next.forced = grant{keyExpired, w.tick()}
	case w.now.Add(-slack).Before(old.from):
		next.forced = grant{keyFromLater, w.tick()}
	case waited >= patience:
		next.forced, r.unreported = grant{lagged, w.tick()}, lagging != ""
		if lagging != "" && w.now.Sub(w.disturbedAt) >= recovery {
			w.violate(trustFirst, "%s lags in trusting %s, and nothing has held the engine up", lagging, r.address)
		}
	case lagging != "":
		w.violate(trustFirst, "%s switches keys %s before its deadline, and %s lags", r.address, (patience - waited).Round(time.Second), lagging)
	case waited < grace && w.setBack < next.madeTick:
		w.violate(trustFirst, "%s switches keys before its grace time of %s is over", r.address, grace.Round(time.Second))
	case waited < grace:
		next.forced = grant{at: w.tick()}
	}
	if lagging != "" && w.broken == nil {
		w.excuse(next.forced.excuse)
	}
	if next.forced.at > 0 && !w.writeHeldAt.IsZero() {
		w.stalled = w.tick() // there was no grace time, so any write outlasts it
	}
	w.logf("switch: %s, %s", r.address, cmp.Or(next.forced.excuse, &excuse{name: "in order"}).name)
}

func (w *world) noteLagReport(e event.Event) {
	if e.Type == event.Warning && e.Why() == event.TrustLagging {
		w.checked(staysLocal)
		if r := w.ringAt(string(e.Address)); r != nil {
			r.unreported = false
		} else {
			w.noteOutsideLag(e.Address)
		}
	}
}

// forgetLagReports is for an engine that died between a switch and its warning.
func (w *world) forgetLagReports() {
	for _, r := range w.rings {
		if r.unreported {
			r.unreported = false
			w.checked(staysLocal)
			w.excuse(reportLost)
		}
	}
}

func (w *world) checkLagWasReported() {
	for _, r := range w.rings {
		if r.unreported {
			w.violate(staysLocal, "a signer switched keys while a task lagged, and gave no warning")
		}
	}
}
