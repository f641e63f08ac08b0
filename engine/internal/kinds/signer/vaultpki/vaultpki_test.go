package vaultpki

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

func TestNamesAreSortedByKindAndOneThatFitsIsTheCommonName(t *testing.T) {
	key, err := pki.NewKey(jobspec.ECDSAP256)
	must.NoError(t, err)
	long := strings.Repeat("a", 60) + ".example.test"
	s, err := newSigning(signer.Request{Key: key, Names: []string{"::1", long, "b.test"}, TTL: 90 * time.Second})
	must.NoError(t, err)
	must.StrHasPrefix(t, "-----BEGIN CERTIFICATE REQUEST-----", s.CSR)
	must.Eq(t, signing{CSR: s.CSR, CommonName: "b.test", AltNames: long + ",b.test", IPs: "::1", TTL: "90s", ExcludeCN: true}, s)
}

func TestRefusalNamesTheKeyThatTheRoleNeeds(t *testing.T) {
	for refusal, want := range map[string]jobspec.KeyType{
		"400 role requires keys of type rsa":                                   jobspec.RSA2048,
		"400 role requires keys of type ec":                                    jobspec.ECDSAP256,
		"400 role requires keys of type ed25519":                               jobspec.Ed25519,
		"400 role requires a minimum of a 3072-bit key, but CSR's key is 2048": jobspec.RSA4096,
		"400 role requires a minimum of a 521-bit key, but CSR's key is 256":   "",
		"403 permission denied":                                                "",
	} {
		must.Eq(t, want, keyTypeNeeded(errors.New(refusal)), must.Sprint(refusal))
	}
}

func TestALeafThatEndsWithItsIssuerIsAskedForOnlyIfItGainsTime(t *testing.T) {
	end := issuerEnd(errors.New("400 the TTL is beyond the expiration of the CA certificate at 2030-01-02T00:00:00Z (more)"))
	must.Eq(t, time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC), end)
	must.True(t, issuerEnd(errors.New("403 permission denied")).IsZero())

	renewal := func(now, leafEnds time.Time) error {
		o := new(signer.Order)
		o.Now, o.Routine, o.Replaces = now, true, &x509.Certificate{NotAfter: leafEnds}
		return worthAsking(o, end)
	}
	must.NoError(t, renewal(end.Add(-time.Hour), end.Add(-time.Minute)))
	must.ErrorContains(t, renewal(end.Add(-time.Hour), end), "rotate the issuer")
	must.ErrorContains(t, renewal(end, end.Add(-time.Minute)), "rotate the issuer")
}
