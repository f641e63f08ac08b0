// Package certificate is a task's X.509 leaves, with the roots that it trusts.
package certificate

import (
	"bytes"
	"context"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/order"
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

	// Leaf is set, in place of From and Period, if an outside signer gave it.
	Leaf *order.Leaf `json:"leaf,omitempty"`

	// Password is that of the keystores, if there are any.
	Password *string `json:"password,omitempty"`
}

type node struct {
	resource.Output[issuance]
	spec *jobspec.Certificate

	// inMemory says that it writes no files.
	inMemory bool

	following following
}

// Leaf is the node of a certificate, for another kind to embed.
type Leaf interface {
	loop.Node
	loop.Heir
	loop.Dropper
	resource.Rotator
	Rotating() bool
}

// InMemory returns a node that keeps a leaf fresh and stored, and writes no file. Its
// value's answer has the leaf, the key and the roots.
func InMemory(env *resource.Env, t *resource.Task, address loop.Address, spec *jobspec.Certificate) Leaf {
	return &node{Output: resource.NewOutput[issuance](env, t, address), spec: spec, inMemory: true}
}

// Inherit implements [loop.Heir], so that a reload is no news to an order.
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok {
		n.following = old.following
	}
}

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	return n.Sync(p, func() loop.Result { return n.update(p) })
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

	var o outcome
	if want := n.request(names); ca.Value.Outside != nil {
		o = n.follow(p, want, ca.Value)
	} else {
		n.following.desk.Leave(n.Address)
		n.following, o = following{}, n.renew(want, ca)
	}
	now := n.Env.Now()
	if o.issued != nil {
		meta = *o.issued
		meta.FileNames = names
	} else if current.Version == 0 || (!o.awaitsTrust && (now.Before(meta.NotBefore) || !now.Before(meta.NotAfter))) {
		return o.result
	}
	// A leaf that is still valid stays, and the roots beside it are kept current.
	rotating := n.Rotating()
	if err := n.commit(o, meta, trust, ca.Value); err != nil {
		return loop.Result{Err: err}
	}
	if o.issued == nil {
		// What called for a new leaf still does.
		n.Amend(func(v *resource.Value) { v.Outdated = current.Outdated && !o.current })
		if rotating {
			_ = n.Output.Rotate(false) // which fails only to revoke
		}
	}
	if o.result.Err != nil || o.result.Waiting != nil {
		return o.result
	}
	if result.WakeAt, result.Renewal = o.result.WakeAt, o.result.Renewal; ca.Value.Outside != nil || !result.WakeAt.IsZero() {
		return result
	}
	if result.WakeAt, result.Renewal = n.renewAt(), true; !now.Before(result.WakeAt) {
		// It is held back by its signer's end. A new signer wakes it.
		result.WakeAt, result.Renewal = meta.NotAfter, false
	}
	return result
}

// outcome is what came of asking for a leaf.
type outcome struct {
	// Issued is set if there is a new one, and then so are the three that follow it.
	issued   *issuance
	pair     query.Keypair
	issuedAt time.Time
	why      event.Cause

	// current says that the leaf is the one that the block calls for, though it may be due.
	current bool

	// awaitsTrust says that a new leaf waits for its root to reach every ca.crt, and so this one.
	awaitsTrust bool

	result loop.Result
}

// renew has a signer of this host issue a leaf, if one is due.
func (n *node) renew(want request, ca loop.Input[signer.Authority]) outcome {
	current, meta := n.Current()
	now := n.Env.Now()
	why, due := n.due(want, ca.Value, now)
	if !due {
		return outcome{current: true}
	}
	heldUntil := ca.Value.BehindSince.Add(resource.Patience(maxHold, ca.Value.BehindSince, meta.NotAfter))
	if why.None() && current.Version != 0 && now.Before(heldUntil) {
		return outcome{current: true, result: loop.Result{WakeAt: heldUntil}}
	}
	o := n.issue(want, ca, now)
	o.why = why
	return o
}

// commit stores the leaf, which is the new one if there is one, with the roots as they are now.
func (n *node) commit(o outcome, meta issuance, trust signer.Trust, ca *signer.Authority) (err error) {
	current, _ := n.Current()
	u := resource.Update[issuance]{Content: current.Content, Meta: meta, Type: event.Updated, Verb: "updated"}
	var pair query.Keypair
	if o.issued != nil {
		pair = o.pair
		u.Type, u.Verb, u.IssuedAt, u.Why = event.Renewed, n.Issued(), o.issuedAt, o.why.List()
	} else {
		pair = *current.Answer.Certificate
	}
	// There are no roots while a signer that publishes none has yet to give a leaf.
	if roots := n.roots(trust, ca, meta); len(roots) > 0 && !bytes.Equal(pki.Encode(roots...), []byte(pair.CA)) {
		if o.issued == nil {
			u.Why = event.InputChanged.Because("the roots that it trusts changed").List()
			u.Quiet = samePassword(meta.Password, n.password()) && pki.OnlyExpiredLeft([]byte(pair.CA), roots, n.Env.Now())
		}
		pair.CA = string(pki.Encode(roots...))
	}
	if u.Files, err = n.files(pair); err != nil {
		return err
	}
	u.Answer, u.ExpiresAt, u.Meta.Password = query.Answer{Certificate: &pair}, meta.NotAfter, n.password()
	u.Marks = append([]resource.Mark{{Subject: signer.Address(meta.Request.Signer), Role: resource.Uses, ID: meta.KeyID}}, trust.Marks...)
	return n.Commit(u)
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
		return n.whyChanged(had), true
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

// whyChanged says why the stored leaf is not what is wanted.
func (n *node) whyChanged(had issuance) event.Cause {
	if had.Request.equal(n.request(had.FileNames)) {
		return event.InputChanged.Because("the names in its names_file changed")
	}
	return event.BlockChanged
}

// renewAt lets a shorter ttl bring a renewal forward, and a longer one wait for it.
func (n *node) renewAt() time.Time {
	current, i := n.Current()
	period := min(i.Period, n.spec.RenewAfter)
	return n.Task.RenewAt(resource.FitStart(i.From, current.IssuedAt, period), period)
}
