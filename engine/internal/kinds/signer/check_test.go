package signer

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

func TestWhatAnOutsideSignerGivesIsChecked(t *testing.T) {
	type chain = []*x509.Certificate
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	newKey := func() crypto.Signer {
		key, err := pki.NewKey(jobspec.ECDSAP256)
		must.NoError(t, err)
		return key
	}
	sign := func(c *x509.Certificate, key crypto.Signer, parent *x509.Certificate, by crypto.Signer) *x509.Certificate {
		if parent == nil {
			parent = c
		}
		c, err := pki.Sign(c, key.Public(), parent, by)
		must.NoError(t, err)
		return c
	}
	ca := func(name string, life time.Duration) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(life)}
	}
	rootKey, middleKey := newKey(), newKey()
	root := sign(ca("root", time.Hour), rootKey, nil, rootKey)
	middle := sign(ca("middle", time.Hour), middleKey, root, rootKey)
	r := Request{Key: newKey(), CommonName: "a.test", Names: []string{"a.test", "::1"}, URIs: []string{"spiffe://a/b"}, Server: true}
	leafFor := func(key crypto.Signer, alter func(*x509.Certificate)) *x509.Certificate {
		c := &x509.Certificate{
			DNSNames: []string{"A.test", "more.test"}, IPAddresses: []net.IP{net.IPv6loopback}, URIs: []*url.URL{{Scheme: "spiffe", Host: "a", Path: "/b"}},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, NotBefore: now.Add(time.Minute), NotAfter: now.Add(3 * time.Hour),
		}
		alter(c)
		return sign(c, key, middle, middleKey)
	}
	altered := func(alter func(*x509.Certificate)) chain { return chain{leafFor(r.Key, alter), middle} }
	good := leafFor(r.Key, func(*x509.Certificate) {})

	var a Authority
	must.NoError(t, a.Check(r, chain{good, middle}, now))
	must.NoError(t, a.Check(r, pki.Climb(good, chain{root, middle, middle}), now))
	for want, given := range map[string]chain{
		"is empty":                    nil,
		"another key":                 {leafFor(newKey(), func(*x509.Certificate) {}), middle},
		"without its issuer":          {good},
		"out of order":                {good, root, middle},
		"2 did not issue":             {good, sign(ca("middle", time.Hour), newKey(), root, rootKey)},
		"2 of its chain is not valid": {good, sign(ca("middle", 0), middleKey, root, rootKey)},
		"1 of its chain is not valid": altered(func(c *x509.Certificate) { c.NotBefore, c.NotAfter = now.Add(-time.Hour), now }),
		"check the CA's clock":        altered(func(c *x509.Certificate) { c.NotBefore = now.Add(2 * time.Hour) }),
		"that of a CA":                altered(func(c *x509.Certificate) { c.IsCA = true }),
		"lacks the name a.test":       altered(func(c *x509.Certificate) { c.DNSNames = []string{"*.test"} }),
		"lacks the name ::1":          altered(func(c *x509.Certificate) { c.IPAddresses = nil }),
		"lacks the URI":               altered(func(c *x509.Certificate) { c.URIs = nil }),
		"lacks the server usage":      altered(func(c *x509.Certificate) { c.ExtKeyUsage[0] = x509.ExtKeyUsageClientAuth }),
	} {
		must.ErrorContains(t, a.Check(r, given, now), want)
	}
	a.Ring = keyring.Ring{Banned: []string{RootID(root)}}
	must.ErrorContains(t, a.Check(r, chain{good, middle, root}, now), "root has been revoked")
}
