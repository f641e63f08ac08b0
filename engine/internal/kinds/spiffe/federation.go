package spiffe

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

const federationKind = "federation"

func federationQuery(domain string) query.Query {
	return query.Query{Kind: federationKind, Path: domain}
}

// BundleEndpoint is a server that has a trust domain's bundle.
type BundleEndpoint struct {
	URL string

	// ID is the SPIFFE ID that it must present. If that is empty, its certificate must be for its host.
	ID string

	// Roots are those that its certificate must lead to. With none they are the host's.
	Roots []*x509.Certificate
}

// VerifySVID checks the chain of an endpoint that has an ID.
func (b BundleEndpoint) VerifySVID(chain []*x509.Certificate) error {
	options := x509.VerifyOptions{Roots: Pool(b.Roots), Intermediates: Pool(chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if _, err := chain[0].Verify(options); err != nil {
		return err
	}
	if id, _, err := idOf(chain[0]); err != nil {
		return fmt.Errorf("its certificate is no X509-SVID: %w", err)
	} else if id != b.ID {
		return fmt.Errorf("it is %s, and not the endpoint_id", id)
	}
	return nil
}

// Pool returns a pool of just these certificates.
func Pool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certs {
		pool.AddCert(c)
	}
	return pool
}

// fetched is the output of a federation.
type fetched struct{ *bundle }

// Facts implements [resource.Public].
func (f *fetched) Facts() (all []resource.Fact) {
	for _, root := range f.roots {
		all = append(all, resource.Fact{Name: "Root", Value: root.Subject.String()})
	}
	for _, key := range f.keys {
		all = append(all, resource.Fact{Name: "JWT key", Value: key.KeyID})
	}
	return all
}

// federation polls one bundle endpoint, for all the tasks that name it alike.
type federation struct {
	env     *resource.Env
	network Network
	address loop.Address
	domain  string
	from    BundleEndpoint

	loaded, byHand bool
	record         lastFetch
	output         *fetched
	failure        error
}

// lastFetch is stored, so that an engine which keeps restarting asks no more often.
type lastFetch struct {
	Document []byte    `json:"document,omitempty"`
	TriedAt  time.Time `json:"tried_at"`
	Failed   bool      `json:"failed,omitempty"`
}

func (s *Sockets) federation(domain string, from BundleEndpoint) loop.Demand {
	digest := s.env.Store.Digest(federationKind, fmt.Appendf(nil, "%q %q %x", from.URL, from.ID, concatDER(from.Roots)))
	address := loop.NewAddress(federationKind, fmt.Sprintf("%s#%.12s", domain, digest))
	return loop.Demand{Address: address, Kind: federationKind, New: func() loop.Node {
		return &federation{env: s.env, network: s.network, address: address, domain: domain, from: from}
	}}
}

// Rotate implements [resource.Rotator]. It has the bundle fetched now, and taken whatever its sequence.
func (f *federation) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key")
	}
	f.byHand = true
	return nil
}

func (f *federation) key() string { return resource.SourcePrefix + string(f.address) }

func (f *federation) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	if !f.loaded {
		if _, err := f.env.Store.Get(f.key(), &f.record); err != nil && !errors.Is(err, store.ErrDamaged) {
			return loop.Result{Err: err}
		}
		f.loaded = true
		if b, err := parseBundle(f.record.Document); err == nil {
			f.output = &fetched{b}
			if f.record.Failed {
				f.failure = fmt.Errorf("the last attempt to fetch the bundle of %s failed", f.domain)
			}
			// The tasks have it before a server that does not answer has been waited for.
			return loop.Result{Output: f.output, Err: f.failure, WakeAt: f.env.Now()}
		}
	}
	// Until there is a bundle, the loop's back-off sets the pace.
	if f.output == nil || f.byHand || resource.Elapsed(f.env.Now(), f.record.TriedAt, f.output.refresh) {
		f.failure = f.fetch(ctx, p)
	}
	switch asked := !errors.Is(f.failure, resource.ErrNotAsked); {
	case f.output == nil && !asked:
		return loop.Result{Output: &fetched{&bundle{}}}
	case f.output == nil:
		return loop.Result{Err: f.failure}
	case !asked:
		return loop.Result{Output: f.output}
	}
	return loop.Result{Output: f.output, Err: f.failure, WakeAt: f.record.TriedAt.Add(f.output.refresh)}
}

func (f *federation) fetch(ctx context.Context, p *loop.Pass) error {
	from := f.from
	// A server that is in the trust domain which it serves rotates with it, so ca_file is only the start.
	if domain, _ := jobspec.TrustDomainOf(from.ID); domain == f.domain && f.output != nil {
		from.Roots = f.output.roots
	}
	var text []byte
	var err error
	p.Blocking(func() { text, err = f.network.Fetch(ctx, from) })
	if errors.Is(err, resource.ErrNotAsked) || ctx.Err() != nil {
		return err
	}
	if err == nil {
		err = f.take(text)
	}
	f.byHand = false
	f.record.TriedAt, f.record.Failed = f.env.Now(), err != nil
	if err != nil {
		err = fmt.Errorf("fetching the bundle of %s: %w", f.domain, err)
	}
	if f.output == nil {
		return err
	}
	return errors.Join(err, f.env.Store.Put(f.key(), f.record))
}

func (f *federation) take(text []byte) error {
	if f.output != nil && bytes.Equal(text, f.record.Document) {
		return nil
	}
	b, err := parseBundle(text)
	if err != nil {
		return err
	}
	if old := f.output; old != nil {
		if !f.byHand && old.sequence != nil && b.sequence != nil && *b.sequence < *old.sequence {
			return fmt.Errorf("its sequence has gone back from %d to %d; to take it, run `reconcile rotate '%s'`", *old.sequence, *b.sequence, f.address)
		}
		if !old.sameKeys(b) {
			f.env.Emit(event.Event{Address: f.address, Type: event.Updated, Form: "the bundle of {label} has changed", Label: f.domain})
		}
	}
	f.output, f.record.Document = &fetched{b}, text
	return nil
}
