package order

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// maxKin bounds the earlier leaves that are kept to be revoked with their key.
const maxKin = 16

// OwedError answers a [Revocation] that is stored, and that the CA has yet to carry out.
type OwedError struct{ error }

// Revocation returns the call that has an order revoke some of its leaves, with all others
// that have their keys, and then get a leaf for a new key.
func Revocation(ctx context.Context, leaves []Leaf) loop.Call {
	var n *node
	return loop.Call{
		Before: func(called loop.Node) error {
			if n, _ = called.(*node); n == nil || n.ledger == nil {
				return loop.ErrWithdrawn
			}
			if _, err := n.ledger.get(n.id); err != nil {
				return err
			}
			return n.byHand(ctx, func(r *record) { r.revoke(leaves...) })
		},
		After: func(error) error {
			switch r, err := n.ledger.get(n.id); {
			case err == nil && len(r.Revoking) == 0:
				return nil
			case n.output.NeedsLogin:
				return OwedError{errors.New("no task that uses it is logged in")}
			default:
				return OwedError{cmp.Or(err, n.revoking.err, r.RevokeHold.err(), errors.New("the CA is about to be asked"))}
			}
		},
	}
}

func (r *record) revoke(leaves ...Leaf) {
	for _, l := range leaves {
		if r.owe(l); r.Leaf != nil && r.Leaf.Key == l.Key {
			r.Revoked = true
			r.owe(*r.Leaf)
			r.owe(r.Kin...)
			r.Kin = nil
		}
	}
}

func (r *record) owe(leaves ...Leaf) {
	for _, l := range leaves {
		if !slices.ContainsFunc(r.Revoking, func(owed Leaf) bool { return owed.Version == l.Version }) {
			r.Revoking = append(r.Revoking, l)
		}
	}
}

// kinOf returns the leaves so far that have the key of a new one, and are still valid.
func (r record) kinOf(next *Leaf) []Leaf {
	if r.Leaf == nil || r.Leaf.Key != next.Key {
		return nil
	}
	kin := slices.DeleteFunc(append(slices.Clone(r.Kin), *r.Leaf), func(l Leaf) bool { return !next.IssuedAt.Before(l.NotAfter) })
	return kin[max(0, len(kin)-maxKin):]
}

// revoke has the CA revoke the leaves that are owed that, up to the first that fails.
func (n *node) revoke(ctx context.Context, r record, w Want) error {
	for _, owed := range r.Revoking {
		err := n.revokeOne(ctx, owed, w)
		if signer.IsFree(err) || ctx.Err() != nil {
			n.revoking = n.revoking.after(err, n.env.Now())
			return nil
		}
		n.revoking = pause{}
		if err != nil {
			f := n.failure(record{}, err, namedTime(err))
			return n.ledger.update(ctx, n.id, func(r *record) error {
				r.RevokeHold = r.RevokeHold.after(f)
				return nil
			})
		}
		err = n.ledger.update(ctx, n.id, func(r *record) error {
			r.Revoking, r.RevokeHold = slices.DeleteFunc(r.Revoking, func(l Leaf) bool { return l.Version == owed.Version }), hold{}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// revokeOne lets off a leaf that has expired.
func (n *node) revokeOne(ctx context.Context, owed Leaf, w Want) error {
	if !n.env.Now().Before(owed.NotAfter) {
		return nil
	}
	leaf, err := owed.forCA(w)
	if err != nil {
		return err
	}
	if err := n.ca.Revoke(ctx, leaf); err != nil {
		return event.NotRevoked.Wrap(fmt.Errorf("revoking the certificate with serial number %x: %w", leaf.Chain[0].SerialNumber.Bytes(), err))
	}
	return nil
}
