package signer

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// Outside is the part of an [Authority] whose leaves another server signs. The ring of a
// [PrivateCA] holds its roots, which go through the steps of any rotation. Other CAs have none.
type Outside struct {
	CA CA

	// Settings changes with any edit of the signer's block.
	Settings string

	mu      sync.Mutex
	chain   []*x509.Certificate // as the CA last gave it
	offered []offer
}

func (o *Outside) describe(d *resource.Description) {
	d.Outside, d.Notes = true, slices.Clone(o.CA.Info().Notes)
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.chain) == 0 {
		return
	}
	d.ExpiresAt = pki.End(o.chain)
	if top := o.chain[len(o.chain)-1]; !pki.SelfSigned(top) {
		d.Notes = append(d.Notes, fmt.Sprintf("the root is missing from its chain, so bundles hold %q; some programs trust only a root", top.Subject))
	}
}

// offer is a root that a leaf has come with, and when the ring should have taken it up.
type offer struct {
	root *x509.Certificate
	by   time.Time
}

// lacking returns the valid roots that the CA has shown and the ring lacks, the most urgent first.
func (o *Outside) lacking(r keyring.Ring, now time.Time) []offer {
	o.mu.Lock()
	defer o.mu.Unlock()
	unwanted := func(o offer) bool {
		id := RootID(o.root)
		return now.Before(o.root.NotBefore) || !now.Before(o.root.NotAfter) || slices.Contains(r.Banned, id) ||
			slices.ContainsFunc(r.Keys(), func(k keyring.Key) bool { return k.ID == id })
	}
	o.offered = slices.DeleteFunc(o.offered, unwanted)
	all := slices.SortedStableFunc(slices.Values(o.offered), func(a, b offer) int { return a.by.Compare(b.by) })
	if len(o.chain) > 0 {
		all = append(all, offer{root: o.chain[len(o.chain)-1]})
	}
	return slices.DeleteFunc(all, unwanted)
}

func importedKey(root *x509.Certificate, now time.Time) keyring.Key {
	key := publicKey([]*x509.Certificate{root}, now)
	key.Imported = true
	return key
}

// RootID returns the ID that the top of a [PrivateCA]'s chain has in its signer's ring.
func RootID(root *x509.Certificate) string { return pki.Fingerprint(pki.Encode(root)) }

// Withdrawn reports whether a chain's root was revoked by hand, and there is another to move to.
func (a *Authority) Withdrawn(chain []*x509.Certificate) bool {
	id := RootID(chain[len(chain)-1])
	return slices.Contains(a.Ring.Banned, id) && !a.Ring.Vouches(id)
}

// Offer has the signer take up a root that a leaf has come with. A ring delivers one root
// at a time, so this one may wait, for a share of what [Authority.TrustedAt] allows.
func (o *Outside) Offer(root *x509.Certificate, now, expires time.Time) {
	by := now.Add(hastyTimeout / 4)
	if !expires.IsZero() {
		by = now.Add(expires.Sub(now) / 4)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if i := slices.IndexFunc(o.offered, func(o offer) bool { return o.root.Equal(root) }); i >= 0 {
		o.offered[i].by = resource.Earliest(o.offered[i].by, by)
	} else {
		o.offered = append(o.offered, offer{root, by})
	}
}

// The waits of a leaf whose root is new. See [Authority.TrustedAt].
const (
	maxGrace     = 10 * time.Minute
	hastyGrace   = 2 * time.Second
	hastyTimeout = time.Minute
)

// TrustedAt returns when a leaf under a root may be put to use, or false while the signer
// has yet to take the root up. For a new root that is a grace time after every task has it.
// Tasks that lag are waited for less long than the leaf in use lasts, which ends at expires.
// That is zero if there is no such leaf, or it should be replaced with no delay.
func (a *Authority) TrustedAt(p *loop.Pass, root *x509.Certificate, now, expires time.Time) (time.Time, bool) {
	id, next := RootID(root), a.Ring.Next
	switch {
	case next != nil && next.ID == id:
	case a.Ring.Vouches(id):
		return time.Time{}, true
	default:
		a.Outside.Offer(root, now, expires)
		p.Nudge(a.Address)
		return time.Time{}, false
	}
	grace, deadline := hastyGrace, next.CreatedAt.Add(hastyTimeout)
	if !expires.IsZero() {
		grace, deadline = resource.Patience(maxGrace, a.Ring.TrustedAt, expires), next.CreatedAt.Add(expires.Sub(next.CreatedAt)/4*3)
	}
	if a.Ring.TrustedAt.IsZero() {
		return deadline, true
	}
	return resource.Earliest(deadline, a.Ring.TrustedAt.Add(grace)), true
}

// outsideNode is the node of a signer whose leaves another server signs.
type outsideNode struct {
	keyring.Manager
	outside *Outside
	output  *Authority

	begun   bool // it has had the pass that publishes what was stored
	askedAt time.Time
	failure error
	unasked bool
}

// NewOutside returns the node of an outside signer.
func NewOutside(env *resource.Env, spec *jobspec.Signer, ca CA) loop.Spec {
	settings, _ := json.Marshal(spec.Outside) // it is plain data
	n := &outsideNode{outside: &Outside{CA: ca, Settings: pki.Fingerprint(settings)}}
	n.Env, n.Address, n.Key = env, Address(spec.Name), shared.Signers+spec.Name
	n.Spec, n.RenewShare = "an outside CA", 1
	return loop.Spec{Address: n.Address, Kind: Kind, Node: n}
}

// Inherit implements [loop.Heir]. A client lasts for as long as its settings do.
func (n *outsideNode) Inherit(previous loop.Node) {
	if old, ok := previous.(*outsideNode); ok && old.outside.Settings == n.outside.Settings {
		n.outside, n.askedAt, n.failure = old.outside, old.askedAt, old.failure
	}
}

// Rotate implements [resource.Rotator]. It has the CA asked for its chain now.
func (n *outsideNode) Rotate(revoke bool) error {
	if _, private := n.outside.CA.(PrivateCA); !private {
		return errors.New("its keys are those of an outside CA; rotate or revoke a certificate instead")
	}
	n.askedAt = time.Time{}
	return n.Manager.Rotate(revoke)
}

// Rotating is also true while a revoked root has no successor, which only the CA can give.
func (n *outsideNode) Rotating() bool {
	return n.Manager.Rotating() || (n.output != nil && awaitsRoot(n.output.Ring))
}

func awaitsRoot(r keyring.Ring) bool { return r.Active != nil && r.Active.Revoked && r.Next == nil }

func (n *outsideNode) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	ca, private := n.outside.CA.(PrivateCA)
	if !private {
		if n.output == nil {
			n.Drop(ctx) // it may have had a ring until now
			n.output = &Authority{Address: n.Address, Outside: n.outside}
		}
		return loop.Result{Output: n.output}
	}
	// What was stored goes out before the CA is asked anything, as that may hang.
	first := !n.begun && n.askedAt.IsZero()
	if n.begun = true; !first && !n.unasked && resource.Elapsed(n.Env.Now(), n.askedAt, n.askEvery()) {
		p.Blocking(func() { n.ask(ctx, ca) })
	}
	result := n.follow(ctx, p)
	switch {
	case first:
		result.WakeAt = n.Env.Now()
	case n.failure != nil:
		result.Err, result.Passive, result.Waiting = n.failure, false, nil
	case !n.unasked:
		result.WakeBy(n.askedAt.Add(n.askEvery()))
	}
	return result
}

// askEvery leaves the pace after a failure to the loop.
func (n *outsideNode) askEvery() time.Duration {
	switch {
	case n.failure != nil:
		return 0
	case n.output != nil && awaitsRoot(n.output.Ring):
		return min(n.Env.SecretRefresh, hastyGrace)
	}
	return n.Env.SecretRefresh
}

func (n *outsideNode) ask(ctx context.Context, ca PrivateCA) {
	chain, err := ca.Chain(ctx)
	n.askedAt, n.failure = n.Env.Now(), err
	if n.unasked = errors.Is(err, resource.ErrNotAsked); n.unasked {
		n.failure = nil
	}
	if err != nil {
		return
	}
	if end := pki.End(chain); !n.askedAt.Before(end) {
		n.failure = fmt.Errorf("its issuer expired at %s", end.UTC().Format(time.RFC3339))
	}
	n.outside.mu.Lock()
	defer n.outside.mu.Unlock()
	n.outside.chain = chain
}

var errNoRoot = errors.New("the CA has shown no root that is valid and not revoked")

// follow brings the CA's new roots into the ring, one at a time.
func (n *outsideNode) follow(ctx context.Context, p *loop.Pass) loop.Result {
	var seen keyring.Ring
	ring, result := n.Sync(ctx, p, keyring.KeySource{
		Wants: func(r keyring.Ring) event.Cause {
			if seen = r; r.Next != nil || len(n.outside.lacking(r, n.Env.Now())) == 0 {
				return event.Cause{}
			}
			return event.InputChanged.Because("its CA has a new root")
		},
		Waiting: func(r keyring.Ring) (by time.Time) {
			if roots := n.outside.lacking(r, n.Env.Now()); len(roots) > 0 {
				by = roots[0].by
			}
			return by
		},
		New: func(now time.Time) (keyring.Key, error) {
			if roots := n.outside.lacking(seen, now); len(roots) > 0 {
				return importedKey(roots[0].root, now), nil
			}
			if n.unasked {
				return n.standIn(now)
			}
			return keyring.Key{}, errNoRoot
		},
	})
	if errors.Is(result.Err, errNoRoot) && n.askedAt.IsZero() {
		result = loop.Result{Waiting: []string{"the root of " + string(n.Address)}}
	}
	if ring.Active == nil {
		return result
	}
	if awaitsRoot(ring) && result.Err == nil {
		result.Err = errors.New("its root is revoked; give the CA a new one")
	}
	if n.output == nil || !ring.SameKeys(n.output.Ring) || !ring.TrustedAt.Equal(n.output.Ring.TrustedAt) {
		output, err := newAuthority(n.Address, ring, n.Phase)
		if err != nil {
			return loop.Result{Err: err}
		}
		n.output, output.Issuer, output.Outside = output, nil, n.outside
	}
	result.Output = n.output
	return result
}

// standIn makes a root for a world that does not ask the CA.
func (n *outsideNode) standIn(now time.Time) (keyring.Key, error) {
	const life = 100 * 365 * 24 * time.Hour
	private, err := n.Env.NewKey(jobspec.ECDSAP256)
	if err != nil {
		return keyring.Key{}, err
	}
	root := &x509.Certificate{IsCA: true, NotBefore: now.Add(-time.Second), NotAfter: now.Add(life)}
	if root, err = pki.Sign(root, private.Public(), root, private); err != nil {
		return keyring.Key{}, err
	}
	return importedKey(root, now), nil
}
