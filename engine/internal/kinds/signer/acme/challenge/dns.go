package challenge

import (
	"context"
	"fmt"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// editor adds and removes one value of a TXT record, and leaves its other values alone.
type editor interface {
	check() error
	add(ctx context.Context, p Proof) error
	remove(ctx context.Context, p Proof) error
}

type dnsSolver struct {
	editor  editor
	lookup  lookup
	timeout time.Duration
}

func newDNSSolver(env *resource.Env, spec *jobspec.DNS01) dnsSolver {
	if update := spec.RFC2136; update != nil {
		return dnsSolver{updater{update}, newLookup(spec.Resolvers, update.Server), spec.Timeout}
	}
	return dnsSolver{&hook{command: spec.Command, forbidden: env.DenyRead, volumes: env.Volumes}, newLookup(spec.Resolvers, ""), spec.Timeout}
}

// digest returns the value of a dns-01 record.
func (p Proof) digest() string {
	return acme.Challenge{KeyAuthorization: p.KeyAuthorization}.DNS01KeyAuthorization()
}

func (dnsSolver) Type() string { return acme.ChallengeTypeDNS01 }

func (s dnsSolver) Check() error { return s.editor.check() }

func (s dnsSolver) Prepare(ctx context.Context, p Proof) (_ Proof, err error) {
	p.Record, p.Zone, err = s.lookup.locate(ctx, "_acme-challenge."+p.domain())
	return p, err
}

func (s dnsSolver) Place(ctx context.Context, p Proof) error  { return s.editor.add(ctx, p) }
func (s dnsSolver) Remove(ctx context.Context, p Proof) error { return s.editor.remove(ctx, p) }

// Await waits for every server, as the CA may ask any of them.
func (s dnsSolver) Await(ctx context.Context, p Proof) error {
	servers, err := s.lookup.serversOf(ctx, p.Zone)
	if err != nil {
		return err
	}
	since, pause := time.Now(), 50*time.Millisecond
	for len(servers) > 0 {
		err := servers[0].has(ctx, p.Record, func(value string) bool { return value == p.digest() })
		if err == nil {
			servers = servers[1:]
			continue
		}
		if time.Since(since) >= s.timeout {
			return fmt.Errorf("waited %s for the TXT record at %s, and %w", s.timeout, p.Record, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
			pause = min(2*pause, 5*time.Second)
		}
	}
	return nil
}
