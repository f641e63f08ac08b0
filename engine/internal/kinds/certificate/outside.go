package certificate

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/order"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// following is what a certificate remembers of its order with an outside signer.
type following struct {
	desk *order.Desk

	// asked says that the order knows of the rotation that was asked for by hand.
	asked bool

	// failure is the last that was told of.
	failure error
}

// Drop implements [loop.Dropper].
func (n *node) Drop(ctx context.Context) {
	n.following.desk.Leave(n.Address)
	n.Output.Drop(ctx)
}

// Rotate implements [resource.Rotator].
func (n *node) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key; for a certificate, use `reconcile revoke`")
	}
	n.following.asked = false
	return n.Output.Rotate(false)
}

// Revocable returns the leaf of a certificate's node, or says why its order cannot revoke it.
func Revocable(of loop.Node) (order.Leaf, error) {
	n, ok := of.(*node)
	if !ok {
		return order.Leaf{}, errors.New("it is not a certificate")
	}
	current, meta := n.Current()
	switch desk := n.following.desk; {
	case current.Version == 0:
		return order.Leaf{}, errors.New("it has not been issued yet")
	case meta.Leaf == nil:
		return order.Leaf{}, fmt.Errorf("its signer publishes no revocations; if its key has leaked, run `reconcile rotate --revoke %s`", signer.Address(meta.Request.Signer))
	case desk == nil || desk.Address != order.Address(meta.Leaf.Order):
		return order.Leaf{}, errors.New("it is from before its block or its signer was edited; undo the edit, or revoke it with the CA's own tools")
	}
	return *meta.Leaf, nil
}

// subject returns what an outside signer is asked for, which leaves out the defaults.
func (n *node) subject(want request, ca signer.CA, login signer.Login) order.Subject {
	s := order.Subject{
		Signer: want.Signer, CA: ca.Info().ID, Scope: login.Scope,
		CommonName: want.CommonName, Names: want.Names, URIs: want.URIs, KeyType: want.KeyType,
	}
	if n.spec.Stated.Usages {
		s.Server, s.Client = want.Server, want.Client
	}
	if _, private := ca.(signer.PrivateCA); private {
		if s.AnyKey = !n.spec.Stated.KeyType; len(s.Names)+len(s.URIs) == 0 {
			s.CommonName = n.commonName(want)
		}
	}
	return s
}

// follow takes the leaf of the order for what the block wants, once that may be used. Until
// then it keeps the one that it has.
func (n *node) follow(p *loop.Pass, want request, ca *signer.Authority) (o outcome) {
	var login signer.Login
	var noLogin *loop.Result
	if private, ok := ca.Outside.CA.(signer.PrivateCA); ok {
		login, noLogin = private.Login(p, n.Task)
	}
	subject := n.subject(want, ca.Outside.CA, login)
	_, had := n.Current()
	has := had.Leaf
	if has != nil && has.Order != subject.ID() {
		has = nil
	}
	// A leaf that is the right one lets its task start, whatever becomes of its renewal.
	o.current = has != nil

	state := order.Need(n.Env, p, subject).Value
	if state == nil {
		o.result.Waiting = []string{string(ca.Address)}
		return o
	}
	n.tellOrder(p, state.Desk, want, has, login)
	now := n.Env.Now()
	if leaf := state.Leaf; leaf != nil && now.Before(leaf.NotAfter) && (has == nil || leaf.Version > has.Version) {
		o = n.take(p, want, leaf, ca, o)
	} else if has != nil && now.Before(has.NotBefore) {
		o.result = untilValid(has)
	}

	lacking := o.issued == nil && (!has.ValidAt(now) || n.Rotating())
	switch n.tell(state.Err); {
	case state.Err != nil:
		o.result.Err, o.result.Passive = state.Err, true
		if state.Held {
			o.result.Waiting = []string{fmt.Sprintf("%s, which is asked again at %s", ca.Address, state.NextAt.UTC().Format(time.RFC3339))}
		}
	case state.NeedsLogin && noLogin != nil:
		if !n.idle(p) {
			o.result = *noLogin
		}
	case (lacking || state.NextAt.IsZero()) && o.result.Waiting == nil:
		o.result.Waiting = []string{string(ca.Address)}
	}
	if now.Before(state.NextAt) {
		o.result.WakeBy(state.NextAt)
		o.result.Renewal = state.Err == nil
	}
	return o
}

// untilValid waits for this host's clock to catch up with the CA's. Another leaf would be no earlier.
func untilValid(l *order.Leaf) loop.Result {
	return loop.Result{WakeAt: l.NotBefore, Waiting: []string{"its certificate to become valid, by this host's clock"}}
}

// idle reports whether the task has ended, and so has given up its login.
func (n *node) idle(p *loop.Pass) bool {
	state := loop.Observe[resource.TaskState](p, n.Task.Address).Value
	return state != nil && state.Ended
}

func (n *node) tellOrder(p *loop.Pass, desk *order.Desk, want request, has *order.Leaf, login signer.Login) {
	f := &n.following
	if f.desk != desk {
		f.desk.Leave(n.Address)
		f.desk, f.asked = desk, false
	}
	s := n.spec
	desk.Want(p, n.Address, order.Want{
		TTL: s.Stated.TTL, RenewAfter: s.Stated.RenewAfter, ReuseKey: s.ReuseKey, Login: string(login.Secret), Has: has, Key: n.keyToReuse(want),
	})
	if n.Rotating() && !f.asked {
		desk.Renew(p, has)
		f.asked = true
	}
}

// take makes an order's leaf the certificate's, unless it must wait to be valid or trusted.
func (n *node) take(p *loop.Pass, want request, leaf *order.Leaf, ca *signer.Authority, o outcome) outcome {
	chain, err := pki.Decode([]byte(leaf.Certificates))
	if err != nil {
		o.result.Err = fmt.Errorf("the stored order: %w", err)
		return o
	}
	now, root := n.Env.Now(), chain[len(chain)-1]
	if now.Before(leaf.NotBefore) {
		o.result = untilValid(leaf)
		return o
	}
	made := issuance{Request: want, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, Leaf: leaf}
	if _, private := ca.Outside.CA.(signer.PrivateCA); private {
		if made.KeyID = signer.RootID(root); !n.trusted(p, ca, root, leaf, &o) {
			return o
		}
	}
	current, had := n.Current()
	switch causes := leaf.Why.Causes(); {
	case current.Version == 0:
	case !had.Request.equal(want):
		o.why = n.whyChanged(had)
	case !o.current:
		o.why = event.Edited.Because("its signer changed")
	case len(causes) > 0:
		o.why = causes[0]
	}
	o.pair = query.Keypair{Cert: string(pki.Encode(pki.WithoutRoot(chain)...)), Key: leaf.Key}
	o.issued, o.issuedAt, o.current = &made, leaf.IssuedAt, true
	return o
}

// trusted reports whether a leaf's root has reached those who must trust it.
func (n *node) trusted(p *loop.Pass, ca *signer.Authority, root *x509.Certificate, leaf *order.Leaf, o *outcome) bool {
	now := n.Env.Now()
	var expires time.Time
	if _, had := n.Current(); o.current && had.Leaf.ValidAt(now) && len(leaf.Why.Texts) == 0 {
		expires = had.NotAfter
	}
	at, known := ca.TrustedAt(p, root, now, expires)
	if known && !n.Env.Pacing.Holds(now, at) {
		if !at.IsZero() && !now.Before(at) && ca.Ring.TrustedAt.IsZero() {
			n.Env.Emit(event.Event{
				Address: n.Address, Type: event.Warning, Reason: event.TrustLagging, Detail: string(ca.Address),
				Form: "{address} can wait no longer, and moves to a root that some tasks lag in trusting; the status of {detail} names them",
			})
		}
		return true
	}
	if o.result.WakeAt, o.awaitsTrust = at, true; expires.IsZero() {
		o.result.Waiting = []string{fmt.Sprintf("every task to trust the new root of %s", ca.Address)}
	}
	return false
}

// tell has a failure of the order told once, and its end. The loop does neither for one
// that it does not retry.
func (n *node) tell(err error) {
	switch last := n.following.failure; {
	case loop.SameError(last, err):
	case err != nil:
		n.Env.Emit(event.Event{Address: n.Address, Type: event.Failed, Form: "{address}: {error}", Err: err})
	default:
		n.Env.Emit(event.Event{Address: n.Address, Type: event.Recovered, Form: "{address} recovered"})
	}
	n.following.failure = err
}

// roots returns the content of ca.crt. A signer that publishes no roots has the issuers of
// the leaf stand in for them.
func (n *node) roots(trust signer.Trust, ca *signer.Authority, meta issuance) []*x509.Certificate {
	if ca.Ring.Active != nil || meta.Leaf == nil || !slices.Contains(n.spec.Trust, n.spec.Signer) {
		return trust.Roots
	}
	chain, err := pki.Decode([]byte(meta.Leaf.Certificates))
	if err != nil {
		return trust.Roots
	}
	return slices.Concat(chain[min(1, len(chain)-1):], trust.Roots)
}
