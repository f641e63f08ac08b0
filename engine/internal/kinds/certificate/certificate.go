// Package certificate is a task's X.509 leaves, with the roots that it trusts.
package certificate

import (
	"bytes"
	"context"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// maxHold is how long a renewal waits for its host to catch up with the others.
const maxHold = 30 * time.Second

// issuance is how the stored leaf came to be.
type issuance struct {
	Request   request   `json:"request"`
	FileNames []string  `json:"file_names,omitempty"` // from names_file
	KeyID     string    `json:"key_id"`
	NotBefore time.Time `json:"not_before"`
	NotAfter  time.Time `json:"not_after"`

	// The leaf is renewed a Period after From.
	From   time.Time     `json:"from"`
	Period time.Duration `json:"period_ns"`

	// Password is that of the keystores, if there are any.
	Password *string `json:"password,omitempty"`
}

type node struct {
	resource.Output[issuance]
	spec *jobspec.Certificate

	order   order
	backoff backoff
}

// Inherit implements [loop.Heir], so that a reload costs the issuer nothing.
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok {
		n.order, n.backoff = old.order, old.backoff
	}
}

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	return n.Sync(func() loop.Result { return n.update(p) })
}

func (n *node) update(p *loop.Pass) loop.Result {
	current, meta := n.Current()
	// While names_file is bad or gone, the last names stand and go on being renewed.
	names, result := n.readNames(p)
	if result.Err != nil || result.Waiting != nil {
		if current.Version == 0 {
			return result
		}
		names = meta.FileNames
	}
	ca := loop.Read[signer.Authority](p, signer.Address(n.spec.Signer))
	if ca.Value == nil {
		return resource.Blocked(ca)
	}
	trust, blocked := signer.ReadTrust(p, n.spec.Trust)
	if blocked != nil {
		return *blocked
	}

	now := n.Env.Now()
	u := resource.Update[issuance]{Content: current.Content, Meta: meta, Type: event.Updated, Verb: "updated"}
	var pair query.Keypair
	if current.Version != 0 {
		pair = *current.Answer.Certificate
	}
	want := n.request(names)
	why, due := n.due(want, ca.Value, now)
	heldUntil := ca.Value.BehindSince.Add(resource.Patience(maxHold, ca.Value.BehindSince, meta.NotAfter))
	held := due && why.None() && current.Version != 0 && now.Before(heldUntil)
	var unissued *loop.Result
	if due = due && !held; due {
		var next query.Keypair
		var made issuance
		switch next, made, unissued = n.issue(want, ca, now); {
		case unissued == nil:
			made.FileNames = names
			pair, u.Meta = next, made
			u.Type, u.Verb, u.IssuedAt = event.Renewed, n.Issued(), now
		case current.Version == 0 || now.Before(meta.NotBefore) || !now.Before(meta.NotAfter):
			return *unissued
		default:
			// The leaf that is still valid stays, and the roots beside it are kept current.
			due, why = false, event.Cause{}
		}
	}
	if roots := pki.Encode(trust.Roots...); !bytes.Equal(roots, []byte(pair.CA)) {
		if !due {
			why = event.InputChanged.Because("the roots that it trusts changed")
			u.Quiet = samePassword(meta.Password, n.password()) && pki.OnlyExpiredLeft([]byte(pair.CA), trust.Roots, now)
		}
		pair.CA = string(roots)
	}
	u.Why = why.List()

	var err error
	if u.Files, err = n.files(pair); err != nil {
		return loop.Result{Err: err}
	}
	u.Answer, u.ExpiresAt, u.Meta.Password = query.Answer{Certificate: &pair}, u.Meta.NotAfter, n.password()
	u.Marks = append([]resource.Mark{{Subject: signer.Address(u.Meta.Request.Signer), Role: resource.Uses, ID: u.Meta.KeyID}}, trust.Marks...)
	rotating := n.Rotating()
	if err := n.Commit(u); err != nil {
		return loop.Result{Err: err}
	}
	if unissued != nil {
		// The commit was of the roots alone, and what called for a new leaf still does.
		n.Amend(func(v *resource.Value) { v.Outdated = current.Outdated })
		if rotating {
			_ = n.Rotate(false) // which fails only to revoke
		}
		return *unissued
	}
	n.order = order{}
	if held {
		result.WakeAt = heldUntil
	} else if result.WakeAt, result.Renewal = n.renewAt(), true; !now.Before(result.WakeAt) {
		// It is held back by its signer's end. A new signer wakes it.
		result.WakeAt, result.Renewal = u.Meta.NotAfter, false
	}
	return result
}

// due says whether a leaf is needed, and why if not for the usual reason.
func (n *node) due(want request, ca *signer.Authority, now time.Time) (event.Cause, bool) {
	current, had := n.Current()
	switch {
	case current.Version == 0:
		return event.Cause{}, true
	case n.Rotating():
		return event.AskedFor, true
	case !had.Request.equal(want):
		if had.Request.equal(n.request(had.FileNames)) {
			return event.InputChanged.Because("the names in its names_file changed"), true
		}
		return event.BlockChanged, true
	case !now.Before(had.NotAfter):
		return event.HadExpired, true
	case now.Before(had.NotBefore):
		return event.ClockSetBack, true
	case !ca.Ring.Vouches(had.KeyID):
		return event.KeyWithdrawn.Because("its signer's key was withdrawn"), true
	}
	// A leaf that already ends with its signer would gain nothing from it.
	active := ca.Ring.Active
	return event.Cause{}, !now.Before(n.renewAt()) && (had.KeyID != active.ID || had.NotAfter.Before(active.NotAfter))
}

// renewAt lets a shorter ttl bring a renewal forward, and a longer one wait for it.
func (n *node) renewAt() time.Time {
	current, i := n.Current()
	period := min(i.Period, n.spec.RenewAfter)
	return n.Task.RenewAt(resource.FitStart(i.From, current.IssuedAt, period), period)
}
