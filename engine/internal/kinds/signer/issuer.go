package signer

import (
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"net/url"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// Issuer is what a certificate asks for its chain.
type Issuer interface {
	// Issue does not wait on another server: it answers Pending, and goes on in the
	// background. A requester asks with the same key until it has stored the chain or
	// wants another, and may ask again at any time that the last answer allows.
	Issue(r Request) (Answer, error)
}

// Request asks for one leaf.
type Request struct {
	Requester loop.Address // the node that asks

	// Key may sign a request for the leaf, and must never leave this host.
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

// Issued is a leaf, and after it the intermediates that a peer needs.
type Issued struct {
	Chain []*x509.Certificate
	KeyID string // of the key that signed
}

// Pending says that there is no leaf yet. The issuer wakes the requester when there may
// be one, by a poke or by a change of its signer's node.
type Pending struct{}

// NotBefore says that the issuer is not to be asked again until a time.
type NotBefore struct{ Time time.Time }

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
	if r.Now.Before(l.key.NotBefore) || !r.Now.Before(l.key.NotAfter) {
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
