package acme

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme/challenge"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// orderState is what an order has cost so far. All else is asked of the CA.
type orderState struct {
	URL   string    `json:"url,omitempty"`
	Since time.Time `json:"since,omitzero"`

	// Proofs may be in place. Each is stored first, and dropped once it has been removed.
	Proofs []challenge.Proof `json:"proofs,omitempty"`
}

// attempt takes one order as far as it will go.
type attempt struct {
	*CA
	order   *signer.Order
	state   orderState
	solvers challenge.Solvers
	session *session
	account acme.Account

	// lost says that the state could not be saved, so another host may have the order now.
	lost bool

	// unplaced says that the attempt ended as no proof of a name could be placed.
	unplaced bool
}

func (c *CA) resume(o *signer.Order) *attempt {
	a := &attempt{CA: c, order: o, solvers: challenge.NewSolvers(c.env, c.spec)}
	if json.Unmarshal(o.State, &a.state) != nil {
		a.state = orderState{} // there is none, or nothing to be had from it
	}
	return a
}

func (a *attempt) save(ctx context.Context) (err error) {
	var saved []byte
	if a.state.URL != "" || len(a.state.Proofs) > 0 {
		saved, err = json.Marshal(a.state)
	}
	if err == nil {
		// What has been done is recorded even if the engine is stopping.
		err = a.order.Save(context.WithoutCancel(ctx), saved)
	}
	a.lost = a.lost || err != nil
	return err
}

// drop gives the order up, as it can no longer succeed, and returns why.
func (a *attempt) drop(ctx context.Context, why error) error {
	a.state.URL = ""
	return errors.Join(why, a.save(ctx))
}

func (a *attempt) run(ctx context.Context) ([]*x509.Certificate, error) {
	order, err := a.begin(ctx)
	if isProblem(err, acme.ProblemTypeAccountDoesNotExist) {
		// The CA has been reset, as test and private ones are.
		if err = errors.Join(a.drop(ctx, nil), a.amendAccount(ctx, func(r *accountRecord) { r.URL = "" })); err == nil {
			order, err = a.begin(ctx)
		}
	}
	if err == nil && order.Status == acme.StatusPending {
		if err = a.authorize(ctx, order); err == nil {
			// The port goes back now. A failure is tried again, and reported, at the end.
			_ = a.cleanUp(ctx)
			order, err = a.awaitOrder(ctx, order, acme.StatusPending)
		}
	}
	if err == nil && order.Status == acme.StatusReady {
		order, err = a.finalize(ctx, order)
	}
	if err == nil && order.Status == acme.StatusProcessing {
		order, err = a.awaitOrder(ctx, order, acme.StatusProcessing)
	}
	switch {
	case err != nil:
		return nil, err
	case order.Status == acme.StatusValid:
		return a.download(ctx, order)
	case order.Error != nil:
		return nil, a.drop(ctx, fmt.Errorf("the order failed: %w", problem(*order.Error)))
	}
	return nil, a.drop(ctx, fmt.Errorf("the order failed: the CA calls it %q", order.Status))
}

// begin returns the stored order if there is life in it, and otherwise a new one.
func (a *attempt) begin(ctx context.Context) (order acme.Order, err error) {
	if a.account, err = a.CA.account(ctx, a.session); err != nil {
		return order, err
	}
	if a.state.URL != "" {
		order, err = a.getOrder(ctx)
		p, refused := errors.AsType[problem](err)
		gone := refused && slices.Contains([]int{http.StatusNotFound, http.StatusGone, http.StatusUnauthorized, http.StatusForbidden}, p.Status)
		expired := err == nil && order.Status != acme.StatusValid && !order.Expires.IsZero() && order.Expires.Before(a.env.Now())
		if !gone && !expired {
			if err == nil && order.Status == acme.StatusInvalid && order.Error == nil {
				order.Status = acme.StatusPending // so that its authorizations say why
			}
			return order, err
		}
		if err := a.drop(ctx, nil); err != nil {
			return order, err
		}
	}
	if err := a.failures().allow(a.order.Names, a.env.Now()); err != nil {
		return order, err
	}
	if order, err = a.newOrder(ctx); err != nil {
		return order, fmt.Errorf("ordering: %w", err)
	}
	a.state.URL, a.state.Since = order.Location, a.env.Now()
	return order, a.save(ctx)
}

func (a *attempt) newOrder(ctx context.Context) (acme.Order, error) {
	s, want := a.session, acme.Order{Profile: a.spec.Profile}
	directory, err := call(ctx, s, s.client.GetDirectory)
	if err != nil {
		return want, err
	}
	if err := checkProfile(directory, want.Profile); err != nil {
		return want, err
	}
	for _, name := range a.order.Names {
		want.Identifiers = append(want.Identifiers, challenge.Identifier(name))
	}
	if a.order.TTL != 0 {
		want.NotAfter = new(a.env.Now().Add(a.order.TTL).UTC().Truncate(time.Second))
	}
	if old := a.order.Replaces; old != nil && directory.RenewalInfo != "" {
		want.Replaces, _ = acme.ARIUniqueIdentifier(old) // without it, the order is an ordinary one
	}
	place := func(ctx context.Context) (acme.Order, error) { return s.client.NewOrder(ctx, a.account, want) }
	order, err := call(ctx, s, place)

	// CAs refuse a `replaces` that they do not like in many ways, some as their own failure.
	p, refused := errors.AsType[problem](err)
	if _, held := errors.AsType[signer.NotBefore](err); refused && !held && p.Type != "" && want.Replaces != "" {
		want.Replaces = ""
		order, err = call(ctx, s, place)
	}
	if err == nil && order.Location == "" {
		err = errors.New("the CA gave the order no URL")
	}
	return order, err
}

func checkProfile(directory acme.Directory, profile string) error {
	var offered []string
	if directory.Meta != nil {
		offered = slices.Sorted(maps.Keys(directory.Meta.Profiles))
	}
	if profile != "" && !slices.Contains(offered, profile) {
		return fmt.Errorf("the CA has no profile %q; it has %q", profile, offered)
	}
	return nil
}

func (a *attempt) getOrder(ctx context.Context) (acme.Order, error) {
	return call(ctx, a.session, func(ctx context.Context) (acme.Order, error) {
		return a.session.client.GetOrder(ctx, a.account, acme.Order{Location: a.state.URL})
	})
}

// awaitOrder waits for the order to leave a status.
func (a *attempt) awaitOrder(ctx context.Context, order acme.Order, status string) (acme.Order, error) {
	err := a.session.poll(ctx, "working on the order", func() (_ bool, err error) {
		order, err = a.getOrder(ctx)
		return order.Status != status, err
	})
	return order, err
}

func (a *attempt) finalize(ctx context.Context, order acme.Order) (acme.Order, error) {
	request, err := x509.CreateCertificateRequest(rand.Reader, signingRequest(a.order.Request), a.order.Key)
	if err != nil {
		return order, err
	}
	order, err = call(ctx, a.session, func(ctx context.Context) (acme.Order, error) {
		return a.session.client.FinalizeOrder(ctx, a.account, order, request)
	})
	switch {
	case isProblem(err, acme.ProblemTypeOrderNotReady):
		// A request of ours came first, whose answer was lost.
		return a.getOrder(ctx)
	case refusesKey(err):
		return order, signer.BadKeyError{Err: fmt.Errorf("asking for the certificate: %w", err)}
	case err != nil && order.Status == acme.StatusReady:
		return order, fmt.Errorf("asking for the certificate: %w", err)
	}
	return order, nil // the library calls any status but valid an error
}

// refusesKey reports whether a request failed for its key. Let's Encrypt calls a blocked key
// a badCSR, as it does faults that a new key would not mend, so only the text tells them apart.
func refusesKey(err error) bool {
	p, _ := errors.AsType[problem](err)
	return p.Type == acme.ProblemTypeBadPublicKey ||
		(p.Type == acme.ProblemTypeBadCSR && strings.Contains(strings.ToLower(p.Detail), "public key"))
}

// signingRequest asks for no usages, which public CAs set themselves. It has a common name
// only if the job wrote one that is not an address, as CAs refuse those.
func signingRequest(r signer.Request) *x509.CertificateRequest {
	request := new(x509.CertificateRequest)
	for _, name := range r.Names {
		if ip := net.ParseIP(name); ip != nil {
			request.IPAddresses = append(request.IPAddresses, ip)
			continue
		}
		request.DNSNames = append(request.DNSNames, name)
		if strings.EqualFold(name, r.CommonName) {
			request.Subject = pkix.Name{CommonName: name}
		}
	}
	return request
}

// download leaves the order stored. If the chain is found wanting, a new order would only
// use up one more of the few certificates that a CA allows.
func (a *attempt) download(ctx context.Context, order acme.Order) ([]*x509.Certificate, error) {
	chains, err := call(ctx, a.session, func(ctx context.Context) ([]acme.Certificate, error) {
		return a.session.getChains(ctx, a.account, order.Certificate)
	})
	if err != nil {
		return nil, fmt.Errorf("fetching the certificate: %w", err)
	}
	chain, err := pki.Decode(chains[0].ChainPEM)
	if err != nil {
		return nil, fmt.Errorf("the certificate that the CA sent: %w", err)
	}
	if now := a.env.Now(); chain[0].NotAfter.Before(now) && chain[0].NotAfter.After(a.state.Since) {
		return nil, a.drop(ctx, errors.New("the certificate expired before it could be fetched"))
	}
	return chain, nil
}
