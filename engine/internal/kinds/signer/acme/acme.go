// Package acme is the signer that orders certificates from a CA by ACME (RFC 8555). It
// owns the account and the protocol. Package challenge has the proofs of control.
package acme

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme/challenge"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// usualLife is that of Let's Encrypt's default profile, and of most public CAs' leaves.
const usualLife = 90 * 24 * time.Hour

// usualLives has the lives of Let's Encrypt's other profiles.
var usualLives = map[string]time.Duration{"shortlived": 160 * time.Hour, "tlsserver": 45 * 24 * time.Hour}

// CA is one signer's ACME server.
type CA struct {
	env   *resource.Env
	spec  *jobspec.ACME
	queue queue

	// dial returns the way to the server, and what closes it.
	dial func() (http.RoundTripper, func(), error)

	registering sync.Mutex
}

// New returns the CA of an acme block. It contacts no one.
func New(env *resource.Env, spec *jobspec.ACME) *CA {
	return &CA{env: env, spec: spec, dial: (&connections{caFile: spec.CAFile}).use}
}

// Info implements [signer.CA].
func (c *CA) Info() signer.Info {
	info := signer.Info{ID: c.spec.Directory + " " + c.spec.Profile, UsualLife: usualLife}
	if life, ok := usualLives[c.spec.Profile]; ok {
		info.UsualLife = life
	}
	if account, _, _ := load[accountRecord](c.env.Shared, c.accountKey()); account.URL != "" {
		info.Notes = []string{"its account is " + account.URL}
		if c.spec.DNSPersist01 != nil && account.Issuer != "" {
			info.Notes = append(info.Notes, "each name needs the record "+challenge.StandingRecord("*.NAME", account.Issuer, account.URL))
		}
	}
	if err := c.checkWebroot(); err != nil {
		info.Notes = append(info.Notes, "it cannot renew: "+err.Error())
	}
	return info
}

// checkWebroot says at once what would otherwise show only when a renewal needs the folder.
func (c *CA) checkWebroot() error {
	if b := c.spec.HTTP01; b != nil && b.Webroot != "" {
		if err := c.env.Host.Check(b.Webroot); err != nil {
			return fmt.Errorf("webroot: %w", err)
		}
	}
	return nil
}

// Describe implements [signer.CA].
func (c *CA) Describe(s fields.Sheet) {
	s.Text("acme.directory", c.spec.Directory)
	s.Text("acme.email", c.spec.Email)
	s.Text("acme.ca_file", c.spec.CAFile)
	s.Text("acme.profile", c.spec.Profile)
	if eab := c.spec.EAB; eab != nil {
		s.Text("acme.eab.key_id", eab.KeyID)
		s.Text("acme.eab.hmac_key_file", eab.HMACKeyFile)
	}
	if b := c.spec.HTTP01; b != nil {
		s.Text("acme.http_01.listen", b.Listen)
		s.Text("acme.http_01.webroot", b.Webroot)
	}
	if b := c.spec.TLSALPN01; b != nil {
		s.Text("acme.tls_alpn_01.listen", b.Listen)
	}
	if b := c.spec.DNSPersist01; b != nil {
		s.Flag("acme.dns_persist_01", true)
		s.Texts("acme.dns_persist_01.resolvers", b.Resolvers)
	}
	if b := c.spec.DNS01; b != nil {
		s.Text("acme.dns_01.command", b.Command)
		s.Texts("acme.dns_01.resolvers", b.Resolvers)
		s.Duration("acme.dns_01.timeout", b.Timeout)
		if u := b.RFC2136; u != nil {
			s.Text("acme.dns_01.rfc2136.server", u.Server)
			s.Text("acme.dns_01.rfc2136.key_name", u.KeyName)
			s.Text("acme.dns_01.rfc2136.secret_file", u.SecretFile)
			s.Plain("acme.dns_01.rfc2136.algorithm", u.Algorithm)
		}
	}
}

// Sign implements [signer.CA].
func (c *CA) Sign(ctx context.Context, o *signer.Order) (signer.Answer, error) {
	a := c.resume(o)
	if err := cmp.Or(c.checkWebroot(), a.solvers.Check()); err != nil {
		return nil, signer.Free(err)
	}
	leave, err := c.queue.enter(ctx, o.Names)
	if err != nil {
		return nil, err
	}
	defer leave()

	if a.session, err = c.open(); err != nil {
		return nil, signer.Free(err)
	}
	defer a.session.close()
	chain, err := a.run(ctx)
	// What this leaves stays in the state, for the next call or for Abandon.
	untidy := a.cleanUp(ctx)
	if h, held := errors.AsType[signer.NotBefore](err); held {
		return signer.NotBefore{Time: h.Time, Why: err, Everyone: h.Everyone}, nil
	}
	if err != nil {
		// What kept a proof from being placed is likely to keep it from being removed too.
		if untidy != nil && !a.unplaced {
			err = fmt.Errorf("%w; and %w", err, untidy)
		}
		return nil, err
	}
	return signer.Issued{Chain: chain}, nil
}

// Abandon implements [signer.CA].
func (c *CA) Abandon(ctx context.Context, o *signer.Order) error { return c.resume(o).cleanUp(ctx) }

// Assist answers the challenges of an order that another host is making, until ctx ends.
// Where a name leads to many hosts, the CA may ask any of them.
func (c *CA) Assist(ctx context.Context, saved []byte) {
	var state orderState
	_ = json.Unmarshal(saved, &state) // the other host reports a damaged one
	solvers := challenge.NewSolvers(c.env, c.spec)
	for _, p := range state.Proofs {
		if solver := solvers.For(p.Type); solver != nil && p.OnHost() {
			if _, err := solver.Prepare(ctx, p); err != nil {
				continue
			}
			if err := solver.Place(ctx, p); err != nil {
				c.env.Log.Warn("cannot answer a challenge for another host's order", "name", p.Name, "error", err)
			}
			defer func() { _ = solver.Remove(ctx, p) }() // a token that is left proves nothing
		}
	}
	<-ctx.Done()
}

// Revoke implements [signer.CA]. The leaf's own key signs the request, which needs no
// account, and lets the CA refuse that key from then on.
func (c *CA) Revoke(ctx context.Context, l signer.Leaf) error {
	s, err := c.open()
	if err != nil {
		return err
	}
	defer s.close()
	_, err = call(ctx, s, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.client.RevokeCertificate(ctx, acme.Account{}, l.Chain[0], l.Key, acme.ReasonKeyCompromise)
	})
	if isProblem(err, acme.ProblemTypeAlreadyRevoked) {
		return nil
	}
	return err
}
