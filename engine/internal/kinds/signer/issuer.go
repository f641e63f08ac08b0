package signer

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"net/url"
	"time"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// Issuer signs with a key that this host holds. An outside signer is a [CA].
type Issuer interface {
	// Issue answers Issued, or Pending while its signer has no valid key.
	Issue(r Request) (Answer, error)
}

// Request asks for one leaf.
type Request struct {
	// Key may sign a request for the leaf, and must never reach the signer.
	Key crypto.Signer

	CommonName     string
	Names          []string // host names and IP addresses
	URIs           []string
	Server, Client bool

	// The leaf is wanted for TTL from Now. An issuer may grant less.
	Now time.Time
	TTL time.Duration
}

// Answer is one of [Issued], [Pending] and [NotBefore].
type Answer interface{ answer() }

// Issued is a leaf, and after it its issuers, in order.
type Issued struct {
	Chain []*x509.Certificate
	KeyID string // of the key that signed, from an [Issuer]
}

// Pending says that there is no leaf yet. A [CA] says when there may be one.
type Pending struct{ Until time.Time }

// NotBefore says that a [CA] is not to be asked again until a time, and why. Nothing cuts
// the wait short. It holds for one order, or if Everyone is set for all of the signer's.
// It is also the error of any other call that the CA puts off.
type NotBefore struct {
	Time     time.Time
	Why      error
	Everyone bool
}

func (n NotBefore) Error() string { return n.Why.Error() }
func (n NotBefore) Unwrap() error { return n.Why }

func (Issued) answer()    {}
func (Pending) answer()   {}
func (NotBefore) answer() {}

// localIssuer signs with a key that this host holds: a generated one, or one from files.
type localIssuer struct {
	key           keyring.Key
	certificate   *x509.Certificate
	private       crypto.Signer
	intermediates []*x509.Certificate
}

// Issue makes a leaf whose life lies within that of the key.
func (l *localIssuer) Issue(r Request) (Answer, error) {
	if l.private == nil || r.Now.Before(l.key.NotBefore) || !r.Now.Before(l.key.NotAfter) {
		// The signer is about to be replaced, or says why it cannot be.
		return Pending{}, nil
	}
	template, err := r.template()
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = pki.Validity(r.Now, r.TTL)
	template.NotAfter = resource.Earliest(template.NotAfter, l.key.NotAfter)
	if template.NotBefore.Before(l.key.NotBefore) {
		template.NotBefore = l.key.NotBefore
	}
	leaf, err := pki.Sign(template, r.Key.Public(), l.certificate, l.private)
	if err != nil {
		return nil, err
	}
	return Issued{Chain: append([]*x509.Certificate{leaf}, l.intermediates...), KeyID: l.key.ID}, nil
}

func (r Request) template() (*x509.Certificate, error) {
	c := &x509.Certificate{Subject: pkix.Name{CommonName: r.CommonName}, KeyUsage: x509.KeyUsageDigitalSignature}
	if _, isRSA := r.Key.(*rsa.PrivateKey); isRSA {
		c.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	if r.Server {
		c.ExtKeyUsage = append(c.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if r.Client {
		c.ExtKeyUsage = append(c.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, name := range r.Names {
		if ip, err := netip.ParseAddr(name); err == nil {
			c.IPAddresses = append(c.IPAddresses, ip.AsSlice())
		} else {
			c.DNSNames = append(c.DNSNames, name)
		}
	}
	for _, text := range r.URIs {
		uri, err := url.Parse(text)
		if err != nil {
			return nil, err
		}
		c.URIs = append(c.URIs, uri)
	}
	return c, nil
}
