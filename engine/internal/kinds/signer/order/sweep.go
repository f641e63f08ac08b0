package order

import (
	"context"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

const (
	// firstSweep leaves every certificate the time to claim its order.
	firstSweep = 10 * time.Second
	sweepEvery = 24 * time.Hour
)

// sweeper sees to the orders of a signer that no certificate of this host wants. They may
// have lost their certificates while the engine was down, or in the middle of a challenge.
type sweeper struct {
	env    *resource.Env
	signer string
	since  time.Time
	wait   time.Duration
}

// NewSweeper returns the node that cleans up after a signer's orders. It has no kind, which
// keeps it out of a status.
func NewSweeper(env *resource.Env, name string) loop.Spec {
	return loop.Spec{Address: loop.NewAddress("orders", name), Node: &sweeper{env: env, signer: name, since: env.Now(), wait: firstSweep}}
}

func (s *sweeper) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	in := loop.Observe[signer.Authority](p, signer.Address(s.signer))
	if in.Value == nil || in.Value.Outside == nil {
		return loop.Result{}
	}
	if now := s.env.Now(); resource.Elapsed(now, s.since, s.wait) {
		if s.since, s.wait = now, sweepEvery; s.sweep(ctx, p, in.Value.Outside.CA) != nil {
			s.wait = maxOutageBackoff
		}
	}
	return loop.Result{WakeAt: s.since.Add(s.wait)}
}

func (s *sweeper) sweep(ctx context.Context, p *loop.Pass, ca signer.CA) error {
	l := ledgerOf(s.env, ca.Info().PerHost)
	ids, err := l.list(s.signer)
	if err != nil {
		return err
	}
	var errs []error
	for _, id := range ids {
		if !loop.Defined(p, Address(id)) {
			p.Blocking(func() { errs = append(errs, tidy(ctx, l, ca, id), s.forget(ctx, l, id)) })
		}
	}
	if err = errors.Join(errs...); err != nil {
		s.env.Log.Warn("cleaning up after orders", "signer", s.signer, "error", err)
	}
	return err
}

func (s *sweeper) forget(ctx context.Context, l ledger, id string) error {
	return l.update(ctx, id, func(r *record) error {
		if r.spent(s.env.Now()) && !l.claimedElsewhere(id) && !l.claimedHere(id) {
			*r = record{}
		}
		return nil
	})
}

// tidy has the CA clean up after an open order, unless another host is at work on it.
func tidy(ctx context.Context, l ledger, ca signer.CA, id string) error {
	isOpen := func(r record) bool { return r.Open != nil && r.Open.State != nil }
	if r, err := l.get(id); err != nil || !isOpen(r) {
		return err
	}
	if err := l.claim(ctx, id); errors.Is(err, errClaimed) {
		return nil
	} else if err != nil {
		return err
	}
	defer l.release(ctx, id)
	r, err := l.get(id)
	if err != nil || !isOpen(r) {
		return err
	}
	save := saver(l, id)
	if err := ca.Abandon(ctx, &signer.Order{State: r.Open.State, Save: save}); err != nil {
		return err
	}
	return save(ctx, nil)
}
