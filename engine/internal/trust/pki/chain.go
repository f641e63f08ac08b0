package pki

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"
)

// End returns when the first certificate of a chain expires.
func End(chain []*x509.Certificate) time.Time {
	return slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// Issued reports whether parent issued c.
func Issued(parent, c *x509.Certificate) bool {
	return bytes.Equal(c.RawIssuer, parent.RawSubject) && c.CheckSignatureFrom(parent) == nil
}

// Climb returns first and its issuers, as far as others has them in whatever order. Where
// an issuer is also cross-signed, it takes the root, and of two alike the one that lasts longer.
func Climb(first *x509.Certificate, others []*x509.Certificate) []*x509.Certificate {
	chain := []*x509.Certificate{first}
	for c := first; !SelfSigned(c); chain = append(chain, c) {
		parents := slices.DeleteFunc(slices.Clone(others), func(parent *x509.Certificate) bool {
			return slices.ContainsFunc(chain, parent.Equal) || !Issued(parent, c)
		})
		if len(parents) == 0 {
			break
		}
		slices.SortStableFunc(parents, func(a, b *x509.Certificate) int { return b.NotAfter.Compare(a.NotAfter) })
		c = parents[max(0, slices.IndexFunc(parents, SelfSigned))]
	}
	return chain
}

// WithoutRoot returns what a peer must be sent of a chain.
func WithoutRoot(chain []*x509.Certificate) []*x509.Certificate {
	if last := len(chain) - 1; last > 0 && SelfSigned(chain[last]) {
		return chain[:last]
	}
	return chain
}
