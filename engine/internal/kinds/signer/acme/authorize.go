package acme

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme/challenge"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

const (
	// assistTime lets the other hosts hear of a proof and put it up.
	assistTime = 2 * time.Second

	// cleanUpTime is what a stopping engine allows for the removal of proofs.
	cleanUpTime = 10 * time.Second
)

// validation is one name on its way to being proved.
type validation struct {
	challenge acme.Challenge
	solver    challenge.Solver
	proof     challenge.Proof
}

// authorize proves control of the order's names. The CA is asked to look at none of the
// proofs until all are in place.
func (a *attempt) authorize(ctx context.Context, order acme.Order) error {
	var all []acme.Authorization
	for _, url := range order.Authorizations {
		z, err := a.getAuthorization(ctx, url)
		if err != nil {
			return err
		}
		all = append(all, z)
	}
	if slices.ContainsFunc(all, func(z acme.Authorization) bool { return z.Status != acme.StatusPending && z.Status != acme.StatusValid }) {
		return a.conclude(ctx, all)
	}

	var open []validation
	for _, z := range all {
		if z.Status == acme.StatusPending {
			v, err := a.prove(ctx, z)
			if err != nil {
				return err
			}
			open = append(open, v)
		}
	}
	if err := a.awaitProofs(ctx, open); err != nil {
		return err
	}
	for _, v := range open {
		if v.challenge.Status != acme.StatusPending {
			continue // the CA was asked before a crash
		}
		_, err := call(ctx, a.session, func(ctx context.Context) (acme.Challenge, error) {
			return a.session.client.InitiateChallenge(ctx, a.account, v.challenge)
		})
		if err != nil {
			return fmt.Errorf("asking the CA to validate %s: %w", v.proof.Name, err)
		}
	}
	// The pause that the CA asks for is for a second look.
	a.session.retryAfter = time.Time{}
	err := a.session.poll(ctx, "validating", func() (_ bool, err error) {
		for i, z := range all {
			if z.Status == acme.StatusPending {
				if all[i], err = a.getAuthorization(ctx, z.Location); err != nil || all[i].Status == acme.StatusPending {
					return false, err
				}
			}
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	return a.conclude(ctx, all)
}

func (a *attempt) getAuthorization(ctx context.Context, url string) (acme.Authorization, error) {
	z, err := call(ctx, a.session, func(ctx context.Context) (acme.Authorization, error) {
		return a.session.client.GetAuthorization(ctx, a.account, url)
	})
	if p, refused := errors.AsType[problem](err); refused && p.Type == acme.ProblemTypeMalformed {
		err = a.drop(ctx, err) // which is how a CA says that it has expired
	}
	return z, err
}

// conclude records how the validations ended, and drops the order unless all passed.
func (a *attempt) conclude(ctx context.Context, all []acme.Authorization) error {
	outcomes := map[string]error{}
	var failed error
	for _, z := range all {
		name := z.IdentifierValue()
		i := slices.IndexFunc(z.Challenges, func(c acme.Challenge) bool { return c.Error != nil })
		switch {
		case z.Status == acme.StatusValid:
			outcomes[name] = nil
		case z.Status == acme.StatusPending:
		case i >= 0:
			failed = fmt.Errorf("%s failed %s: %w", name, z.Challenges[i].Type, problem(*z.Challenges[i].Error))
			outcomes[name] = failed
		case failed == nil:
			failed = fmt.Errorf("the CA calls the authorization of %s %q", name, z.Status)
		}
	}
	err := a.noteValidations(ctx, outcomes)
	if failed != nil {
		return a.drop(ctx, errors.Join(failed, err))
	}
	return nil // a failure that is remembered for too long holds up only another
}

// prove places a proof for a name, by the first of its challenges that allows it.
func (a *attempt) prove(ctx context.Context, z acme.Authorization) (validation, error) {
	var first error
	for _, v := range a.choices(z) {
		if issuers := v.proof.Issuers; len(issuers) > 0 {
			if err := a.amendAccount(ctx, func(r *accountRecord) { r.Issuer = slices.Min(issuers) }); err != nil {
				return v, err
			}
		}
		err := a.place(ctx, &v)
		if err == nil || a.lost || ctx.Err() != nil {
			return v, err
		}
		if first == nil || errors.Is(first, challenge.ErrRecordNeeded) {
			first = fmt.Errorf("%s for %s: %w", v.proof.Type, v.proof.Name, err)
		}
	}
	switch {
	case first == nil:
		var offered []string
		for _, c := range z.Challenges {
			offered = append(offered, c.Type)
		}
		slices.Sort(offered)
		return validation{}, fmt.Errorf("for %s the CA takes %s, and the signer has none of them", z.IdentifierValue(), strings.Join(offered, ", "))
	case errors.Is(first, challenge.ErrRecordNeeded):
		// Someone who has just been shown the record is likely to add it soon.
		now := a.env.Now()
		return validation{}, signer.NotBefore{Time: now.Add(min(max(now.Sub(a.state.Since)/4, 2*time.Second), 10*time.Minute)), Why: first}
	}
	a.unplaced = true
	return validation{}, first
}

// choices returns the challenges that the signer can answer. Each failure of the name
// moves the next to the front, and one that the CA is looking at is the only choice.
func (a *attempt) choices(z acme.Authorization) (all []validation) {
	name := z.IdentifierValue()
	for _, solver := range a.solvers {
		for _, c := range z.Challenges {
			if c.Type != solver.Type() {
				continue
			}
			v := validation{c, solver, challenge.Proof{Type: c.Type, Name: name, Token: c.Token, KeyAuthorization: c.KeyAuthorization}}
			if c.Type == acme.ChallengeTypeDNSPersist01 {
				v.proof.Account, v.proof.Issuers = a.account.Location, slices.Sorted(slices.Values(c.IssuerDomainNames))
			}
			if c.Status == acme.StatusProcessing {
				return []validation{v}
			}
			all = append(all, v)
		}
	}
	if len(all) == 0 {
		return nil
	}
	turn := a.failures().Names[name].Count % len(all)
	return slices.Concat(all[turn:], all[:turn])
}

func (a *attempt) place(ctx context.Context, v *validation) (err error) {
	if err := v.solver.Check(); err != nil {
		return err
	}
	if v.proof, err = v.solver.Prepare(ctx, v.proof); err != nil {
		return err
	}
	if !slices.ContainsFunc(a.state.Proofs, func(p challenge.Proof) bool {
		return p.Type == v.proof.Type && p.Name == v.proof.Name && p.Token == v.proof.Token && p.Record == v.proof.Record
	}) {
		a.state.Proofs = append(a.state.Proofs, v.proof)
		if err := a.save(ctx); err != nil {
			return err
		}
	}
	return v.solver.Place(ctx, v.proof)
}

func (a *attempt) awaitProofs(ctx context.Context, open []validation) error {
	for _, v := range open {
		if err := v.solver.Await(ctx, v.proof); err != nil {
			return fmt.Errorf("%s for %s: %w", v.proof.Type, v.proof.Name, err)
		}
	}
	if len(a.env.Shared.List(shared.Clocks)) > 1 && slices.ContainsFunc(open, func(v validation) bool { return v.proof.OnHost() }) {
		return sleep(ctx, assistTime)
	}
	return nil
}

// cleanUp removes the order's proofs. Those that it cannot remove stay in the state.
func (a *attempt) cleanUp(ctx context.Context) (err error) {
	if len(a.state.Proofs) == 0 {
		return nil
	}
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		_ = sleep(patient, cleanUpTime)
		cancel()
	})()

	a.state.Proofs = slices.DeleteFunc(a.state.Proofs, func(p challenge.Proof) bool {
		solver := a.solvers.For(p.Type)
		if solver == nil {
			a.warnOfLeftover(p)
			return true
		}
		if a.lost && !p.OnHost() {
			return false
		}
		failure := solver.Remove(patient, p)
		if failure != nil && err == nil {
			err = fmt.Errorf("cleaning up after %s for %s: %w", p.Type, p.Name, failure)
		}
		return failure == nil
	})
	if a.lost {
		return err
	}
	return errors.Join(err, a.save(ctx))
}

func (a *attempt) warnOfLeftover(p challenge.Proof) {
	if p.Record != "" {
		a.env.Emit(event.Event{Type: event.Warning, Reason: event.Edited, Detail: p.Record, Form: "remove the TXT record at {detail} by hand, as the signer no longer has dns_01"})
	}
}
