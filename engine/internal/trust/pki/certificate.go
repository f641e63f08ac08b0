package pki

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/jobspec"
)

// maxBackdate is how far behind a peer's clock may be.
const maxBackdate = 5 * time.Minute

// Validity returns the bounds of a certificate that lasts ttl from now. X.509
// counts in seconds, so they are rounded outward.
func Validity(now time.Time, ttl time.Duration) (notBefore, notAfter time.Time) {
	notBefore = now.Add(-min(ttl/10, maxBackdate)).Truncate(time.Second)
	notAfter = now.Add(ttl).Add(time.Second - 1).Truncate(time.Second)
	return notBefore.UTC(), notAfter.UTC()
}

// Sign completes a template with a serial number and key identifier, and signs
// it. A root is its own parent.
func Sign(template *x509.Certificate, public crypto.PublicKey, parent *x509.Certificate, by crypto.Signer) (*x509.Certificate, error) {
	spki, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(spki)
	template.SubjectKeyId = id[:20]
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, by)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Fingerprint returns a short, public name for DER bytes.
func Fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:8])
}

// SelfSigned reports whether a certificate is a root.
func SelfSigned(c *x509.Certificate) bool {
	return bytes.Equal(c.RawIssuer, c.RawSubject) && c.CheckSignatureFrom(c) == nil
}

// IsFor reports whether a certificate is that of a private key.
func IsFor(c *x509.Certificate, private crypto.Signer) bool {
	public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(private.Public())
}

// Encode returns certificates as PEM, in order.
func Encode(certs ...*x509.Certificate) []byte {
	var text []byte
	for _, c := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return text
}

// Decode reads every certificate in PEM text, of which there must be one at least.
func Decode(text []byte) ([]*x509.Certificate, error) {
	text, err := jobspec.DecodeText(text)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		c, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certs)+1, err)
		}
		certs = append(certs, c)
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no certificate in PEM form")
	}
	// pem.Decode passes over a block that is cut short, and a root would go missing.
	if n := bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----")); n != len(certs) {
		return nil, fmt.Errorf("%d of its %d certificates are cut short or garbled", n-len(certs), n)
	}
	return certs, nil
}

// Bundle sorts certificates and drops duplicates, so that the same set always
// gives the same bytes.
func Bundle(certs []*x509.Certificate) []*x509.Certificate {
	certs = slices.Clone(certs)
	slices.SortFunc(certs, func(a, b *x509.Certificate) int { return bytes.Compare(a.Raw, b.Raw) })
	return slices.CompactFunc(certs, (*x509.Certificate).Equal)
}

// OnlyExpiredLeft reports whether next is the PEM bundle old less some expired
// certificates, which is a change that no one needs to hear of.
func OnlyExpiredLeft(old []byte, next []*x509.Certificate, now time.Time) bool {
	certs, err := Decode(old)
	if err != nil {
		return false
	}
	certs = slices.DeleteFunc(certs, func(c *x509.Certificate) bool {
		return !now.Before(c.NotAfter) && !slices.ContainsFunc(next, c.Equal)
	})
	return slices.EqualFunc(certs, next, (*x509.Certificate).Equal)
}
