package order

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

const (
	// A failure that is not stored is retried as any node's is.
	firstRetry = 250 * time.Millisecond
	maxRetry   = 10 * time.Second

	// headStart lets another host make the attempt after one that failed here.
	headStart = 2 * time.Second

	abandonTimeout = 30 * time.Second
)

// node is one order on one host.
type node struct {
	env     *resource.Env
	id      string
	subject Subject
	desk    *Desk

	// As of the last pass that found the signer.
	authority *signer.Authority
	ca        signer.CA
	ledger    ledger

	signing, revoking, tidying pause
	assisting                  assistance
	output                     *State
}

// pause is a wait that is not stored: for an order that is pending, or after a failure
// that cost the CA nothing.
type pause struct {
	since, until time.Time
	err          error
	failures     int
}

func (p pause) holds(now time.Time) bool {
	return !resource.Elapsed(now, p.since, p.until.Sub(p.since))
}

// pending reports whether the CA is at work on the order.
func (p pause) pending() bool { return p.err == nil && !p.until.IsZero() }

func (p pause) after(err error, now time.Time) pause {
	return pause{now, now.Add(grow(firstRetry, 2, p.failures, maxRetry)), err, p.failures + 1}
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	in := loop.Read[signer.Authority](p, signer.Address(n.subject.Signer))
	if in.Value == nil || in.Value.Outside == nil || in.Value.Outside.CA.Info().ID != n.subject.CA {
		return loop.Result{} // its certificates are about to leave it
	}
	if n.authority != nil && n.authority.Outside != in.Value.Outside {
		n.signing, n.revoking = pause{}, pause{}
	}
	n.authority, n.ca = in.Value, in.Value.Outside.CA
	n.ledger = ledgerOf(n.env, n.ca.Info().PerHost)
	n.ledger.watch(n.desk.Address, n.id)

	var state State
	var wakeAt time.Time
	p.Blocking(func() { state, wakeAt = n.advance(ctx) })
	n.assist(ctx, p)
	if state.Desk, state.Pending = n.desk, n.signing.pending(); !state.same(*n.output) {
		n.output = &state
	}
	return loop.Result{Output: n.output, WakeAt: wakeAt}
}

func (s State) same(o State) bool {
	return versionOf(s.Leaf) == versionOf(o.Leaf) && loop.SameError(s.Err, o.Err) && s.Held == o.Held && s.NextAt.Equal(o.NextAt) &&
		s.NeedsLogin == o.NeedsLogin && s.Pending == o.Pending
}

func versionOf(l *Leaf) resource.Version {
	if l == nil {
		return 0
	}
	return l.Version
}

// advance makes at most one call to the CA, so that each outcome is published before the next.
func (n *node) advance(ctx context.Context) (State, time.Time) {
	w, wanted := n.desk.terms()
	r, err := n.ledger.get(n.id)
	if err == nil && wanted {
		if err = n.takeIn(ctx, w, r); err == nil {
			r, err = n.ledger.get(n.id)
		}
	}
	switch {
	case errors.Is(err, shared.ErrSyncing), err == nil && !wanted:
		return State{Leaf: r.offer()}, time.Time{}
	case err != nil:
		retryAt := n.env.Now().Add(maxRetry)
		return State{Leaf: r.offer(), Err: err, NextAt: retryAt}, retryAt
	}

	next := n.decide(r, w)
	switch {
	case next.call == nil, n.ledger.claimedElsewhere(n.id):
	case n.output.NextAt.IsZero() && !next.state.NextAt.IsZero():
		next.wakeAt = n.env.Now() // that the leaf is good goes out first, as the CA may hang
	default:
		n.claimAndCall(ctx, w)
		r, _ = n.ledger.get(n.id) // the next pass reports a failure
		if next = n.decide(r, w); next.call != nil {
			next.wakeAt = n.env.Now()
		}
	}
	if n.ledger.claimedHere(n.id) && !n.signing.pending() {
		n.ledger.release(ctx, n.id)
	}
	next.state.Leaf = r.offer()
	return next.state, next.wakeAt
}

func (n *node) claimAndCall(ctx context.Context, w Want) {
	err := n.ledger.claim(ctx, n.id)
	var r record
	if err == nil {
		// Another host may have done the work just before the claim.
		r, err = n.ledger.get(n.id)
	}
	if err == nil {
		if call := n.decide(r, w).call; call != nil {
			err = call(ctx, r, w)
		}
	}
	if err != nil && !errors.Is(err, errClaimed) && ctx.Err() == nil {
		n.signing, n.revoking = n.signing.after(err, n.env.Now()), n.revoking.after(err, n.env.Now())
	}
}

// takeIn stores what was asked for by hand, and a leaf that the record has lost.
func (n *node) takeIn(ctx context.Context, w Want, r record) error {
	if has := w.Has; has.ValidAt(n.env.Now()) && has.Version > versionOf(r.Leaf) {
		err := n.ledger.update(ctx, n.id, func(r *record) error {
			if has.Version > versionOf(r.Leaf) {
				r.Leaf, r.Advice, r.ByHand, r.Revoked = has, signer.Advice{AskAgain: n.env.Now()}, false, false
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return n.desk.serve(func(renew []resource.Version) error {
		return n.byHand(ctx, func(r *record) { r.ByHand = r.ByHand || (r.Leaf != nil && slices.Contains(renew, r.Leaf.Version)) })
	})
}

// byHand stores what an operator has asked for, and ends each wait that the CA did not name.
func (n *node) byHand(ctx context.Context, change func(*record)) error {
	n.signing, n.revoking = pause{}, pause{}
	return n.ledger.update(ctx, n.id, func(r *record) error {
		r.Hold, r.RevokeHold = r.Hold.lifted(), r.RevokeHold.lifted()
		change(r)
		return nil
	})
}

// step is what an order should do now. A call's error is the store's: the CA's go into a hold.
type step struct {
	call   func(context.Context, record, Want) error
	state  State
	wakeAt time.Time
}

func (s *step) wakeBy(t time.Time) { s.wakeAt = resource.Earliest(s.wakeAt, t) }

// decide picks the most urgent call that nothing holds back.
func (n *node) decide(r record, w Want) (s step) {
	now, settings := n.env.Now(), n.authority.Outside.Settings
	_, private := n.ca.(signer.PrivateCA)
	consider := func(call func(context.Context, record, Want) error, paused pause, holds ...hold) {
		state := State{Err: paused.err}
		if paused.holds(now) {
			state.NextAt = paused.until
		}
		for _, h := range holds {
			if h.Host == n.env.Node && !h.Firm && h.Until.After(h.Since) && !keyring.Alone(n.env.Shared) {
				h.Until = h.Until.Add(headStart)
			}
			if h.holds(now, settings) && h.Until.After(state.NextAt) {
				state = State{Err: h.err(), Held: true, NextAt: h.Until}
			}
		}
		if state.Err == nil && len(holds) > 0 {
			state.Err = holds[0].err() // it stands while the next attempt is made
		}
		switch {
		case private && w.Login == "":
			state = State{NeedsLogin: true}
		case !state.NextAt.IsZero():
			s.wakeBy(state.NextAt)
		case s.call == nil:
			s.call = call
		}
		if s.state.Err == nil || state.Err != nil {
			s.state = state
		}
	}

	_, due := n.due(r, w, now)
	if !due {
		s.state.NextAt = r.renewAt(w)
		s.wakeBy(s.state.NextAt)
	}
	if len(r.Revoking) > 0 {
		consider(n.revoke, n.revoking, r.RevokeHold)
	}
	switch ask := r.Advice.AskAgain; {
	case due:
		everyone, _ := n.ledger.get(n.everyoneID())
		consider(n.sign, n.signing, r.Hold, everyone.Hold)
	case n.signing.holds(now):
		s.wakeBy(n.signing.until)
	case r.Open != nil && r.Open.RejectedAt.IsZero() && !n.tidying.holds(now) && s.call == nil:
		// One that was rejected stays open, or a host with a wrong clock would order again and again.
		s.call = n.abandon
	case now.Before(ask):
		s.wakeBy(ask)
	case !ask.IsZero() && s.call == nil:
		s.call = n.advise
	}
	if r.Open != nil && n.tidying.holds(now) {
		s.wakeBy(n.tidying.until)
	}
	return s
}

// everyoneID names the record whose hold is for all orders with the CA.
func (n *node) everyoneID() string { return Subject{Signer: n.subject.Signer, CA: n.subject.CA}.ID() }

func (n *node) due(r record, w Want, now time.Time) (event.Cause, bool) {
	if r.Leaf != nil && len(n.authority.Ring.Banned) > 0 {
		if chain, err := pki.Decode([]byte(r.Leaf.Certificates)); err == nil && n.authority.Withdrawn(chain) {
			return event.KeyWithdrawn.Because("its signer's root was withdrawn"), true
		}
	}
	return r.due(w, now)
}

// assistance is this host's help with an order that another works on.
type assistance struct {
	state []byte
	stop  context.CancelFunc
	done  chan struct{}
}

func (a *assistance) end() {
	if a.stop != nil {
		a.stop()
		<-a.done
	}
	*a = assistance{}
}

func (n *node) assist(ctx context.Context, p *loop.Pass) {
	assister, ok := n.ca.(signer.Assister)
	if !ok {
		return
	}
	var state []byte
	if n.ledger.claimedElsewhere(n.id) {
		if r, _ := n.ledger.get(n.id); r.Open != nil {
			state = r.Open.State
		}
	}
	if bytes.Equal(state, n.assisting.state) {
		return
	}
	if p.Blocking(n.assisting.end); state == nil {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	n.assisting = assistance{state, stop, done}
	p.Go(ctx, func(ctx context.Context, _ func()) {
		defer close(done)
		assister.Assist(ctx, state)
	})
}

// Drop implements [loop.Dropper]. The record stays, for other hosts and for an edit that is undone.
func (n *node) Drop(ctx context.Context) {
	if n.ledger == nil {
		return
	}
	n.ledger.watch(n.desk.Address)
	ctx, cancel := context.WithTimeout(ctx, abandonTimeout)
	defer cancel()
	if err := tidy(ctx, n.ledger, n.ca, n.id); err != nil {
		n.env.Log.Warn("abandoning an order", "signer", n.subject.Signer, "error", err)
	}
	n.ledger.release(ctx, n.id)
}
