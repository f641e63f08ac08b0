package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
)

// trust is what the oracle has seen of certificates, tokens and keys. Each is
// parsed and verified once.
type trust struct {
	rings     map[string]*ring // by their keys in the shared store
	keys      map[string]*key  // by ID
	roots     []*root          // in the order that they were made
	leaves    map[string]*leaf
	rootsBy   map[string]*root
	tokens    map[string]*token
	published map[string]jose.JSONWebKey // by ID; nil when it has to be read again

	setBack int // the tick at which the clock last was

	// A revocation does not wait for a write that stalls for its whole grace time, so
	// what that write holds may come from a key that has gone. stalled is the tick of the last.
	writeHeldAt time.Time
	stalled     int
}

func newTrust() trust {
	return trust{rings: newRings(), keys: map[string]*key{}, leaves: map[string]*leaf{}, rootsBy: map[string]*root{}, tokens: map[string]*token{}}
}

// holding is an input, as a process has it.
type holding struct {
	*content
	onDisk     *content
	task, name string
}

// reliesOn reports whether a bundle is meant to verify a signer's leaves. It is not if an
// edit has taken the signer out, and only its expired roots are left, which owes no action.
func (w *world) reliesOn(b holding, signer string) bool {
	return b.knows(signer) && (b.onDisk.knows(signer) ||
		slices.ContainsFunc(b.roots, func(r *root) bool { return r.signer == signer && !r.key.lapsed && w.now.Before(r.NotAfter) }))
}

// knows reports whether content has any root of a signer, valid or not.
func (c *content) knows(signer string) bool {
	return slices.ContainsFunc(c.roots, func(r *root) bool { return r.signer == signer })
}

// held returns what a process, which may be nil, has of an input that is on disk.
func (w *world) held(p *process, address string) *content {
	if p == nil || w.slot(address).content == nil {
		return nil
	}
	return p.holds[address]
}

// bundles returns the roots that each process verifies against: those that it has
// read, and those in its files, which it may read at any moment.
func (w *world) bundles() (bundles []holding) {
	for _, t := range w.current().tasks {
		p := w.processOf(t.address)
		for i, address := range t.addresses {
			onDisk := w.slot(address).content
			for _, c := range [...]*content{w.held(p, address), onDisk} {
				if p != nil && c != nil && len(c.roots) > 0 {
					bundles = append(bundles, holding{c, onDisk, t.address, t.inputs[i].name})
				}
			}
		}
	}
	return bundles
}

// checkTrust has every live leaf and token, whether on disk or in a process, meet
// everyone who might be shown it. Each such meeting counts as a check.
func (w *world) checkTrust() {
	if w.broken != nil || len(w.jobs) == 0 {
		return
	}
	bundles := w.bundles()
	for _, t := range w.current().tasks {
		p := w.processOf(t.address)
		for _, address := range t.addresses {
			onDisk, held := w.slot(address).content, w.held(p, address)
			if w.checkContent(address, onDisk, p, bundles); held != onDisk {
				w.checkContent(address, held, p, bundles)
			}
		}
	}
}

func (w *world) checkContent(address string, c *content, p *process, bundles []holding) {
	if c == nil {
		return
	}
	for _, l := range c.leaves {
		for _, b := range bundles {
			if !l.valid(w.now) || !w.reliesOn(b, l.root.signer) {
				continue
			}
			if w.checked(trustFirst); slices.Contains(b.roots, l.root) {
				continue
			}
			if e := cmp.Or(w.excuseToLead(l.key), w.excuseToOutlive(&l.credential, address, p)); e != nil {
				w.excuse(e)
			} else {
				w.violate(trustFirst, "a live leaf of %q in %s does not verify against %s, as %s has it", l.Issuer.CommonName, address, b.name, b.task)
			}
		}
	}
	for _, t := range c.tokens {
		if t.valid(w.now) {
			w.checkToken(address, t, p)
		}
	}
}

func (w *world) checkToken(address string, t *token, p *process) {
	w.checked(trustFirst)
	if key, found := w.jwks()[t.keyID]; found {
		if !t.verified && t.signed.Claims(key) != nil {
			w.violate(trustFirst, "a token in %s does not verify", address)
		}
		t.verified = true
	} else if e := w.excuseToOutlive(&t.credential, address, p); e != nil {
		w.excuse(e)
	} else {
		w.violate(trustFirst, "the key of a live token in %s is not published", address)
	}
}

// excuseToLead says why a key may sign before a task trusts it, or is nil.
func (w *world) excuseToLead(k *key) *excuse {
	if !w.open(k.forced.at) {
		return nil
	}
	return k.forced.excuse
}

// excuseToOutlive says why a credential may be about after its key was withdrawn, or is
// nil. p is the process of its task.
func (w *world) excuseToOutlive(c *credential, address string, p *process) *excuse {
	switch {
	case w.open(c.lapsed):
		return revived
	case !c.key.revoked:
	case w.open(c.left):
		return blockLeft
	case w.open(w.stalled) || w.writeStalls():
		return slowWrite
	case p == nil && (w.stopping || w.open(w.stopped) || (w.open(c.key.revokedAt) && w.mayHaveEnded(string(loop.Address(address).Task())))):
		return taskStopped // nothing will read its files before they are renewed
	}
	return nil
}

// leftTheJob is for a block that an edit removed. A revocation does not wait for what
// it issued, which an edit that brings it back may find still there.
func (w *world) leftTheJob(task, address string) {
	for _, c := range slices.Concat(w.slot(address).content.credentials(), w.held(w.processOf(task), address).credentials()) {
		c.left = w.tick()
	}
}

func (w *world) writeStalls() bool {
	return !w.writeHeldAt.IsZero() && w.now.Sub(w.writeHeldAt) >= revokedGrace
}

func (w *world) releaseWrite() {
	if w.writeStalls() {
		w.stalled = w.tick()
	}
	w.writeHeldAt = time.Time{}
}

// jwks returns the keys that the issuer serves.
func (w *world) jwks() map[string]jose.JSONWebKey {
	if w.published != nil {
		return w.published
	}
	set, err := tokenkey.Published(w.openShared())
	w.must(err)
	w.published = map[string]jose.JSONWebKey{}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		w.must(key.UnmarshalJSON(raw))
		w.published[key.KeyID] = key
	}
	return w.published
}
