package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/shoenig/test/must"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	zx509 "github.com/zmap/zcrypto/x509"
	"github.com/zmap/zlint/v3"
	"github.com/zmap/zlint/v3/lint"
)

// The tests here put what reconcile issues before verifiers that others wrote.

func TestCertificatesSatisfyOpenSSLAndZlint(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	keyTypes := []string{"ecdsa-p256", "ecdsa-p384", "ed25519", "rsa-2048", "rsa-4096"}
	var signers, blocks string
	for i, keyType := range keyTypes {
		signers += fmt.Sprintf("signer %q {\nkey_type = %q\n}\n", keyType, keyTypes[(i+1)%4])
		blocks += fmt.Sprintf(`certificate %[1]q {
  signer       = %[1]q
  key_type     = %[1]q
  dns_names    = ["web.example.com", "*.web.example.com"]
  ip_addresses = ["127.0.0.1", "::1"]
  pkcs12 {
    password = "changeit"
  }
}
`, keyType)
	}
	s.write("job.hcl", oneGroup("type = \"batch\"\n"+signers, shellTask("t", "true", blocks+"certificate \"bare\" {\nusages = [\"client\"]\n}")))
	s.do("run", "job.hcl")

	rfc5280, err := lint.GlobalRegistry().Filter(lint.FilterOptions{IncludeSources: lint.SourceList{lint.RFC5280, lint.RFC5480}})
	must.NoError(t, err)
	for _, name := range append(keyTypes, "bare") {
		file := func(base string) string { return s.taskPath(theTask, "secrets/"+name+"/"+base) }
		s.openssl("verify", "-x509_strict", "-purpose", "sslclient", "-CAfile", file("ca.crt"), file("tls.crt"))
		for _, c := range append(s.certs(file("tls.crt")), s.certs(file("ca.crt"))...) {
			parsed, err := zx509.ParseCertificate(c.Raw)
			must.NoError(t, err)
			passed := 0
			for check, result := range zlint.LintCertificateEx(parsed, rfc5280).Results {
				must.Less(t, lint.Warn, result.Status, must.Sprintf("%s of %s: %s %s", c.Subject, name, check, result.Details))
				if result.Status == lint.Pass {
					passed++
				}
			}
			must.Greater(t, 10, passed)
		}
		if name == "bare" {
			must.Eq(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, s.leaf(name).ExtKeyUsage)
			continue
		}
		s.openssl("verify", "-x509_strict", "-purpose", "sslserver", "-verify_hostname", "a.web.example.com", "-verify_ip", "::1", "-CAfile", file("ca.crt"), file("tls.crt"))
		keystore := s.openssl("pkcs12", "-in", file("keystore.p12"), "-passin", "pass:changeit", "-nodes")
		must.StrContains(t, keystore, s.read(file("tls.crt")))
		must.StrContains(t, keystore, s.openssl("pkey", "-in", file("tls.key")))
		must.StrContains(t, s.openssl("pkcs12", "-in", file("truststore.p12"), "-passin", "pass:changeit", "-nokeys"), s.read(file("ca.crt")))
	}
}

func TestCertificateWithASPIFFEIDIsAnSVID(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "true", "certificate \"svid\" {\nuris = [\"spiffe://example.org/web\"]\n}")))
	s.do("run", "job.hcl")
	file := func(base string) string { return s.taskPath(theTask, "secrets/svid/"+base) }
	svid, err := x509svid.Load(file("tls.crt"), file("tls.key"))
	must.NoError(t, err)
	bundle, err := x509bundle.Load(spiffeid.RequireTrustDomainFromString("example.org"), file("ca.crt"))
	must.NoError(t, err)
	id, _, err := x509svid.Verify(svid.Certificates, bundle)
	must.NoError(t, err)
	must.Eq(t, "spiffe://example.org/web", id.String())
}

// decodeTokenPart decodes the header (0) or the claims (1) of a JWT.
func decodeTokenPart[T any](t *testing.T, token string, part int) (into T) {
	t.Helper()
	raw, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[part])
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(raw, &into))
	return into
}

func TestTokensVerifyThroughDiscoveryAcrossAKeyRotation(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", `
identity "es" {
  aud  = ["api"]
  ttl  = "1h"
  file = true
}
identity "rs" {
  aud       = ["api"]
  ttl       = "1h"
  file      = true
  algorithm = "RS256"
}`)))
	r := s.start("run", "--listen", "127.0.0.1:0", "--issuer-key-ttl", "9s", "job.hcl")
	s.quiesce(theTask)
	token := func(name string) string { return s.read(s.taskPath(theTask, "secrets/nomad_"+name+".jwt")) }
	keyID := func(token string) string { return decodeTokenPart[struct{ Kid string }](t, token, 0).Kid }
	verify := func(raw string) *oidc.IDToken {
		t.Helper()
		// A new verifier each time, so that none gets by on keys that it has cached.
		provider, err := oidc.NewProvider(t.Context(), decodeTokenPart[struct{ Iss string }](t, raw, 1).Iss)
		must.NoError(t, err)
		verified, err := provider.Verifier(&oidc.Config{ClientID: "api"}).Verify(t.Context(), raw)
		must.NoError(t, err)
		return verified
	}

	for name, algorithm := range map[string]string{"es": "ES256", "rs": "RS256"} {
		before := token(name)
		must.Eq(t, algorithm, decodeTokenPart[struct{ Alg string }](t, before, 0).Alg)
		verified := verify(before)
		must.Eq(t, time.Hour, verified.Expiry.Sub(verified.IssuedAt))
		var claims map[string]json.RawMessage
		must.NoError(t, verified.Claims(&claims))
		must.MapContainsKeys(t, claims, []string{"sub", "nbf", "jti", "nomad_allocation_id"})
		must.Eq(t, `"default" "j" "t"`, fmt.Sprintf("%s %s %s", claims["nomad_namespace"], claims["nomad_job_id"], claims["nomad_task"]))

		r.expect("switched issuer."+algorithm, 1)
		s.do("rotate", "identity."+name)
		must.NotEq(t, keyID(before), keyID(token(name)))
		verify(token(name))
		verify(before)
	}
}

func TestRSAKeysAreMadeOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "true", "identity {}")))
	output := s.do("run", "job.hcl")
	must.StrContains(t, output, "created issuer.ES256")
	must.StrNotContains(t, output, "RS256")
}

// expiredCA returns a CA that ended yesterday, and its key, as PEM.
func expiredCA(t *testing.T) (cert, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "old"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(0, 0, -1),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must.NoError(t, err)
	sec1, err := x509.MarshalECPrivateKey(private)
	must.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1}))
}
