package order

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// maxStarts is how often the engine may die as it places an order before it backs off.
	maxStarts = 3

	// minPending paces a CA that names a time which has come already.
	minPending = 100 * time.Millisecond

	maxAdviceRetry = time.Hour
)

var errInterrupted = errors.New("the engine keeps stopping while it places the order")

// sign takes the order as far as the CA lets it.
func (n *node) sign(ctx context.Context, r record, w Want) error {
	now := n.env.Now()
	if o := r.Open; o != nil && (o.Done || r.spoilt(o.Key) || (!o.RejectedAt.IsZero() && resource.Elapsed(now, o.RejectedAt, hastyGap))) {
		// What cannot be cleaned up must not keep a leaf from being renewed.
		_ = n.cleanUp(ctx, r)
		return n.change(ctx, func(r *record) { r.Open = nil })
	}
	if r.Open != nil && r.Open.Starts >= maxStarts {
		return n.holdBack(ctx, r, errInterrupted, time.Time{})
	}
	o, err := n.begin(ctx, r, w)
	if err != nil {
		return err
	}
	why, _ := n.due(r, w, now)
	o.Routine = why.None() && o.Replaces != nil

	answer, err := n.ca.Sign(ctx, o)
	wrongKey, _ := errors.AsType[signer.KeyTypeError](err)
	_, badKey := errors.AsType[signer.BadKeyError](err)
	switch {
	case badKey:
		return n.replaceKey(ctx, w, err)
	case wrongKey.Needs != "" && n.subject.AnyKey && w.Key == "" && (r.Open == nil || r.Open.KeyType != wrongKey.Needs):
		return n.change(ctx, func(r *record) { r.Open = &open{KeyType: wrongKey.Needs} })
	case errors.Is(err, resource.ErrNotAsked):
		return n.suppose(ctx, r, o, why)
	case err != nil && ctx.Err() != nil:
		return err
	case signer.IsFree(err):
		n.signing = n.signing.after(err, n.env.Now())
		return n.change(ctx, func(r *record) { r.Open.Starts = 0 })
	case err != nil:
		return n.holdBack(ctx, r, err, time.Time{})
	}
	switch answer := answer.(type) {
	case signer.Pending:
		now = n.env.Now()
		n.signing = pause{since: now, until: now.Add(max(answer.Until.Sub(now), minPending))}
		return n.change(ctx, func(r *record) { r.Open.Starts = 0 })
	case signer.NotBefore:
		return n.obey(ctx, r, answer)
	case signer.Issued:
		if err := n.authority.Check(o.Request, answer.Chain, n.env.Now()); err != nil {
			return n.reject(ctx, r, err)
		}
		return n.accept(ctx, o, answer.Chain, why)
	}
	return n.holdBack(ctx, r, errors.New("the signer gave no answer"), time.Time{})
}

// spoilt reports whether a key is that of a revoked leaf.
func (r record) spoilt(key string) bool {
	return r.Revoked && r.Leaf != nil && r.Leaf.Key == key
}

// begin stores the key, and that an attempt is being made, before the CA hears of either.
func (n *node) begin(ctx context.Context, r record, w Want) (*signer.Order, error) {
	next := open{Key: w.Key}
	switch {
	case r.Open != nil:
		next = *r.Open
	case r.Leaf != nil:
		if next.KeyType = r.Leaf.KeyType; w.ReuseKey {
			next.Key = r.Leaf.Key
		}
	}
	key, err := pki.DecodeKey([]byte(next.Key))
	if err != nil || r.spoilt(next.Key) {
		next = open{KeyType: next.KeyType}
		if key, next.Key, err = n.newKey(next.KeyType); err != nil {
			return nil, err
		}
	}
	if next.State == nil {
		next.Starts++
	}
	o := &signer.Order{Request: n.subject.request(w, n.env.Now()), Login: []byte(w.Login), State: next.State, Save: saver(n.ledger, n.id)}
	if o.Key = key; r.Leaf != nil {
		if chain, err := pki.Decode([]byte(r.Leaf.Certificates)); err == nil {
			o.Replaces = chain[0]
		}
	}
	return o, n.ledger.update(ctx, n.id, func(r *record) error {
		r.Open = &next
		return nil
	})
}

// newKey returns a key, also in PEM. Its type is the subject's, unless the CA has asked for another.
func (n *node) newKey(asked jobspec.KeyType) (crypto.Signer, string, error) {
	key, err := n.env.NewKey(cmp.Or(asked, n.subject.KeyType))
	if err != nil {
		return nil, "", err
	}
	encoded, err := pki.EncodeKey(key)
	return key, string(encoded), err
}

// replaceKey goes on with a new key after the CA has refused one that was reused. A refusal of a
// new key is a failure like any other, as the next would fare no better.
func (n *node) replaceKey(ctx context.Context, w Want, refusal error) error {
	r, err := n.ledger.get(n.id)
	switch {
	case err != nil:
		return err
	case r.Open == nil:
		return errClaimed
	case r.Open.Key != w.Key && (r.Leaf == nil || r.Open.Key != r.Leaf.Key):
		return n.holdBack(ctx, r, refusal, time.Time{})
	}
	_, key, err := n.newKey(r.Open.KeyType)
	if err == nil {
		err = n.change(ctx, func(r *record) { r.Open.Key, r.Open.Starts = key, 0 })
	}
	if err == nil {
		n.env.Emit(event.Event{
			Address: n.authority.Address, Type: event.Warning, Reason: event.ReasonOf(refusal), Err: refusal,
			Form: "the CA of {address} refuses a key that reuse_key kept, so the certificate gets a new one: {error}",
		})
	}
	return err
}

// changeOpen updates a record whose order this host has open.
func changeOpen(ctx context.Context, l ledger, id string, change func(*record)) error {
	return l.update(ctx, id, func(r *record) error {
		if r.Open == nil || l.claimedElsewhere(id) {
			return errClaimed
		}
		change(r)
		return nil
	})
}

func (n *node) change(ctx context.Context, change func(*record)) error {
	return changeOpen(ctx, n.ledger, n.id, change)
}

func saver(l ledger, id string) func(context.Context, []byte) error {
	return func(ctx context.Context, state []byte) error {
		return changeOpen(ctx, l, id, func(r *record) { r.Open.State = state })
	}
}

func (n *node) failure(r record, err error, until time.Time) failure {
	f := failure{err: err, now: n.env.Now(), host: n.env.Node, settings: n.authority.Outside.Settings, until: until, luck: n.env.Random.Fraction()}
	if r.Leaf != nil {
		f.expires = r.Leaf.NotAfter
	}
	return f
}

// namedTime returns the time until which the CA has put a call off, or else zero.
func namedTime(err error) time.Time {
	wait, _ := errors.AsType[signer.NotBefore](err)
	return wait.Time
}

// holdBack stores a back-off. Until is set if the CA named its end.
func (n *node) holdBack(ctx context.Context, r record, err error, until time.Time) error {
	f := n.failure(r, err, until)
	n.signing = pause{}
	return n.change(ctx, func(r *record) { r.Open.Starts, r.Hold = 0, r.Hold.after(f) })
}

func (n *node) obey(ctx context.Context, r record, wait signer.NotBefore) error {
	if wait.Why == nil {
		wait.Why = errors.New("the CA has asked for a pause")
	}
	if now := n.env.Now(); wait.Time.Before(now) {
		wait.Time = now
	}
	if f := n.failure(r, wait.Why, wait.Time); wait.Everyone {
		err := n.ledger.update(ctx, n.everyoneID(), func(r *record) error {
			if next := r.Hold.after(f); !r.Hold.holds(f.now, f.settings) || next.Until.After(r.Hold.Until) {
				r.Hold = next
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return n.holdBack(ctx, r, wait.Why, wait.Time)
}

// reject keeps the order open, so that a CA which has counted the leaf need not sign another.
func (n *node) reject(ctx context.Context, r record, err error) error {
	if err := n.holdBack(ctx, r, err, time.Time{}); err != nil {
		return err
	}
	return n.change(ctx, func(r *record) { r.Open.RejectedAt = resource.Earliest(r.Open.RejectedAt, n.env.Now()) })
}

func (n *node) accept(ctx context.Context, o *signer.Order, chain []*x509.Certificate, why event.Cause) error {
	now := n.env.Now()
	err := n.change(ctx, func(r *record) {
		leaf := &Leaf{
			Order: n.id, Version: versionOf(r.Leaf).Next(now), Certificates: string(pki.Encode(chain...)), Key: r.Open.Key, KeyType: r.Open.KeyType,
			IssuedAt: now, NotBefore: chain[0].NotBefore, NotAfter: pki.End(chain), AskedTTL: o.TTL, Why: event.ChainOf(why.List()...),
		}
		// Another host may have revoked the last leaf meanwhile, and so a key that is reused.
		spoilt := r.Revoked && r.spoilt(leaf.Key)
		var left *open
		if r.Open.State != nil {
			left = &open{State: r.Open.State, Done: true}
		}
		*r = record{
			Leaf: leaf, Kin: r.kinOf(leaf), Open: left, Advice: signer.Advice{AskAgain: now}, Hasty: r.hastyAfter(now),
			Revoking: r.Revoking, RevokeHold: r.RevokeHold,
		}
		if spoilt {
			r.Kin = nil // they are owed already
			r.revoke(*leaf)
		}
	})
	if err == nil {
		n.signing = pause{}
	}
	return err
}

// suppose stands in for a leaf that the CA was not asked for. It takes the CA to grant the
// ttl that is written, or else the life that it last did.
func (n *node) suppose(ctx context.Context, r record, o *signer.Order, why event.Cause) error {
	life := o.TTL
	switch last := r.Leaf; {
	case last != nil && (life == 0 || life == last.AskedTTL):
		life = last.life()
	case life == 0:
		life = n.ca.Info().UsualLife
	}
	leaf := &x509.Certificate{NotBefore: o.Now.Add(-time.Second), NotAfter: o.Now.Add(life.Round(time.Second))}
	leaf, err := pki.Sign(leaf, o.Key.Public(), leaf, o.Key)
	if err != nil {
		return err
	}
	// Its root is the one in use, and so no news to anyone.
	chain := []*x509.Certificate{leaf}
	if active := n.authority.Ring.Active; active != nil {
		issuers, _ := pki.Decode(active.Public)
		chain = append(chain, issuers...)
	}
	return n.accept(ctx, o, chain, why)
}

func (l *Leaf) forCA(w Want) (signer.Leaf, error) {
	var key crypto.Signer
	chain, err := pki.Decode([]byte(l.Certificates))
	if err == nil {
		key, err = pki.DecodeKey([]byte(l.Key))
	}
	return signer.Leaf{Chain: chain, Key: key, Login: []byte(w.Login)}, err
}

// advise asks when to renew. With no answer, the last advice stands.
func (n *node) advise(ctx context.Context, r record, w Want) error {
	leaf, err := r.Leaf.forCA(w)
	if err != nil {
		return err
	}
	advice, err := n.ca.Advise(ctx, leaf)
	switch now := n.env.Now(); {
	case errors.Is(err, resource.ErrNotAsked):
		advice = r.Advice
		advice.AskAgain = time.Time{}
	case err != nil:
		n.env.Log.Debug("asking when to renew", "signer", n.subject.Signer, "error", err)
		advice = r.Advice
		advice.AskAgain = now.Add(max(time.Second, min(maxAdviceRetry, r.Leaf.life()/10)))
		if named := namedTime(err); named.After(advice.AskAgain) {
			advice.AskAgain = named
		}
	case !advice.AskAgain.IsZero():
		advice.AskAgain = now.Add(max(time.Second, advice.AskAgain.Sub(now)))
	}
	version := r.Leaf.Version
	return n.ledger.update(ctx, n.id, func(r *record) error {
		if versionOf(r.Leaf) == version {
			r.Advice = advice
		}
		return nil
	})
}

// abandon gives up an open order and its key, once the CA has cleaned up after it.
func (n *node) abandon(ctx context.Context, r record, _ Want) error {
	if err := n.cleanUp(ctx, r); err != nil {
		now, failures := n.env.Now(), n.tidying.failures
		n.tidying = pause{now, now.Add(grow(firstOutageBackoff, 2, failures, maxOutageBackoff)), err, failures + 1}
		return nil
	}
	n.signing, n.tidying = pause{}, pause{}
	return n.change(ctx, func(r *record) { r.Open = nil })
}

func (n *node) cleanUp(ctx context.Context, r record) error {
	if r.Open.State == nil {
		return nil
	}
	err := n.ca.Abandon(ctx, &signer.Order{State: r.Open.State, Save: saver(n.ledger, n.id)})
	if err != nil && ctx.Err() == nil && !loop.SameError(err, n.tidying.err) {
		n.env.Emit(event.Event{Address: n.authority.Address, Type: event.Warning, Reason: event.ReasonOf(err), Form: "{address} could not clean up after an order: {error}", Err: err})
	}
	return err
}
