package e2e

import (
	"crypto/x509"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestIssueWritesACertificateThatTheTasksTrust(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`signer "other" {}`, witness("t", `certificate "c" {}`)))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	roots := s.taskPath(theTask, "secrets/c/ca.crt")
	must.Eq(t, s.read(roots), s.do("bundle"))
	must.NotEq(t, s.read(roots), s.do("bundle", "signer.other"))

	s.do("issue", "alice")
	s.openssl("verify", "-purpose", "sslclient", "-CAfile", roots, s.path("alice/tls.crt"))
	first := s.certs(s.path("alice/tls.crt"))[0]
	must.Eq(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, first.ExtKeyUsage)
	must.Between(t, 11*time.Hour, time.Until(first.NotAfter), 12*time.Hour+time.Second)
	for _, secret := range []string{"alice/tls.key", "alice/combined.pem"} {
		info, err := os.Stat(s.path(secret))
		must.NoError(t, err)
		must.Eq(t, 0o600, info.Mode().Perm())
	}

	s.write("password", "\ufeffopen sesame\r\n")
	var issued api.Issued
	output := s.do("issue", "alice", "--json", "--host", "bücher.test", "--host", "::1", "--uri", "spiffe://a/b", "--pkcs12-password-file", "password")
	must.NoError(t, json.Unmarshal([]byte(output), &issued))
	must.StrNotContains(t, output, `"data"`)
	must.Eq(t, issued.Certificate.PEM, s.read("alice/tls.crt"))
	s.openssl("verify", "-purpose", "sslserver", "-verify_hostname", "xn--bcher-kva.test", "-verify_ip", "::1", "-CAfile", roots, s.path("alice/tls.crt"))
	s.openssl("pkcs12", "-noout", "-passin", "pass:open sesame", "-in", s.path("alice/keystore.p12"))
	must.StrContains(t, s.do("events", "--type", "signed"), "for alice by hand: serial number "+issued.Certificate.Serial)

	key := s.read("alice/tls.key")
	for want, args := range map[string][]string{
		"pass --force":             {"--out", "alice", "bob"},
		"pass --out":               {"../bob"},
		"from 3s to 30d":           {"--ttl", "31d", "bob"},
		"they have default, other": {"--signer", "none", "bob"},
		"neither a host name":      {"--host", "a b", "bob"},
		"not an absolute URI":      {"--uri", "x", "bob"},
		"unknown key type":         {"--key-type", "dsa", "bob"},
		"printable text":           {"bob\nCN=root"},
	} {
		output, code := s.try(append([]string{"issue"}, args...)...)
		must.Positive(t, code)
		must.StrContains(t, output, want)
	}
	must.Eq(t, key, s.read("alice/tls.key"))
	must.DirNotExists(t, s.path("bob"))
	s.do("issue", "--force", "--out", "alice", "bob")
	must.Eq(t, "bob", s.certs(s.path("alice/tls.crt"))[0].Subject.CommonName)
}
