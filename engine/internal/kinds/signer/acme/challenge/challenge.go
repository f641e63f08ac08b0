// Package challenge proves to an ACME CA that we control a name: on a port, in a
// webroot, or in DNS.
package challenge

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// Proof is the answer to one challenge. It is stored before it is placed, and holds all
// that it takes to remove it.
type Proof struct {
	Type string `json:"type"`
	Name string `json:"name"` // a host name, a wildcard or an IP address

	Token            string `json:"token,omitempty"`
	KeyAuthorization string `json:"key_authorization,omitempty"`

	// Account and Issuers are what a dns-persist-01 record must name.
	Account string   `json:"account,omitempty"`
	Issuers []string `json:"issuers,omitempty"`

	// Record is the full name of a dns-01 record, and Zone is the zone that it lies in.
	Record string `json:"record,omitempty"`
	Zone   string `json:"zone,omitempty"`
}

// OnHost reports whether the CA looks for the proof on whichever host the name leads to.
func (p Proof) OnHost() bool {
	return p.Type == acme.ChallengeTypeHTTP01 || p.Type == acme.ChallengeTypeTLSALPN01
}

// domain returns the name less its wildcard.
func (p Proof) domain() string { return strings.TrimPrefix(p.Name, "*.") }

// Identifier returns a host name or an IP address as ACME has it.
func Identifier(name string) acme.Identifier {
	if _, err := netip.ParseAddr(name); err == nil {
		return acme.Identifier{Type: "ip", Value: name}
	}
	return acme.Identifier{Type: "dns", Value: name}
}

// Solver answers one type of challenge. Place and Remove may be repeated, in any order.
type Solver interface {
	Type() string

	// Check says why no proof could be placed, if that shows without asking any server.
	Check() error

	// Prepare works out where a proof goes, and changes nothing.
	Prepare(ctx context.Context, p Proof) (Proof, error)

	Place(ctx context.Context, p Proof) error

	// Await returns once the CA would find the proof.
	Await(ctx context.Context, p Proof) error

	Remove(ctx context.Context, p Proof) error
}

// Solvers are those of one order, in the sequence in which to try them.
type Solvers []Solver

// For returns nil if there is no solver for a type of challenge.
func (all Solvers) For(kind string) Solver {
	if i := slices.IndexFunc(all, func(s Solver) bool { return s.Type() == kind }); i >= 0 {
		return all[i]
	}
	return nil
}

// Check returns an error if none of the solvers could place a proof.
func (all Solvers) Check() (err error) {
	for _, s := range all {
		if err = s.Check(); err == nil {
			return nil
		}
		err = fmt.Errorf("%s: %w", s.Type(), err)
	}
	return err
}

// NewSolvers returns the solvers for an order with a signer.
func NewSolvers(env *resource.Env, spec *jobspec.ACME) (all Solvers) {
	loan := &loan{gate: &env.PortGate}
	if s := spec.DNSPersist01; s != nil {
		all = append(all, persistSolver{lookup: newLookup(s.Resolvers, "")})
	}
	if s := spec.HTTP01; s != nil {
		all = append(all, httpSolver{host: env.Host, loan: loan, spec: s})
	}
	if s := spec.TLSALPN01; s != nil {
		all = append(all, alpnSolver{loan: loan, address: s.Listen})
	}
	if s := spec.DNS01; s != nil {
		all = append(all, newDNSSolver(env, s))
	}
	return all
}

// immediate is the part of a [Solver] whose proofs have one place, and show at once.
type immediate struct{}

func (immediate) Check() error                                      { return nil }
func (immediate) Prepare(_ context.Context, p Proof) (Proof, error) { return p, nil }
func (immediate) Await(context.Context, Proof) error                { return nil }
