package jobspec

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestCertificatesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"certificate name", inTask(`certificate "" {} # here`), "error: cannot be empty"},
		{"unknown trust", inCertificate(`trust = ["default", "x"] # here`), `error: No job declares a signer "x"`},
		{"late renewal", inCertificate(`renew_after = "23h" # here`), "warning: which is after 19h12m"},
		{"key type", inCertificate(`key_type = "rsa-2084" # here`), `error: did you mean "rsa-2048"?`},
		{"IP address", inCertificate("ip_addresses = [", `"::1",`, `"10.0.0.256", # here`, "]"), `error: "10.0.0.256" is not an IPv4 or IPv6 address`},
		{"DNS name", inCertificate(`dns_names = ["*.ok.test", "a b"] # here`), `error: "a b" is not a host name`},
		{"address as DNS name", inCertificate(`dns_names = ["10.0.0.1"] # here`), "error: belongs in ip_addresses"},
		{"URI", inCertificate(`uris = ["web"] # here`), "error: not an absolute URI"},
		{"usage", inCertificate(`usages = ["sever"] # here`), `error: did you mean "server"?`},
		{"common name", inCertificate(`common_name = "` + strings.Repeat("a", 65) + `" # here`), "error: at most 64 bytes"},
	})
}

func TestCertificateIsDecoded(t *testing.T) {
	task := mustLoadTask(t, inTask(`
certificate "tls" {
  common_name  = "a"
  dns_names    = ["a.test"]
  ip_addresses = ["::1"]
  uris         = ["spiffe://a/b"]
  names_file   = "${NOMAD_ALLOC_DIR}/names"
  usages       = ["client"]
  key_type     = "ed25519"
  ttl          = "10s"
  renew_after  = "9s"
  pkcs12 { password = "p" }
}`))
	must.Eq(t, &Certificate{
		Name: "tls", Signer: "default", Trust: []string{"default"}, CommonName: "a", DNSNames: []string{"a.test"},
		IPAddresses: []netip.Addr{netip.IPv6Loopback()}, URIs: []string{"spiffe://a/b"}, NamesFile: "../alloc/names",
		Client: true, KeyType: Ed25519, TTL: 10 * time.Second, RenewAfter: 8 * time.Second, Stated: Stated{TTL: 10 * time.Second, RenewAfter: 9 * time.Second, Usages: true, KeyType: true}, PKCS12: &PKCS12{Password: "p"},
	}, task.Certificates[0], withoutRanges)
}

func TestKeystorePasswordIsOneThatJavaTakes(t *testing.T) {
	src := inCertificate(`pkcs12 { password = "pässwörd" } # here`)
	_, diags := loadText(src, Options{})
	mustReport(t, src, diags, "warning: Java cannot open this keystore")
	must.StrNotContains(t, diags.Error(), "sswö")

	src = sensitiveVariable + inCertificate(`pkcs12 { password = var.pw } # here`)
	set, diags := loadText(src, Options{Vars: []string{"pw=pässwörd"}})
	mustReport(t, src, diags, "warning: Java")
	must.Eq(t, "pässwörd", mustResolve(t, set.Jobs[0].Groups[0].Tasks[0], testInstance).Certificates[0].PKCS12.Password)

	_, diags = loadText(src, Options{Vars: []string{"pw=\U0001F511"}})
	mustReport(t, src, diags, "error: Invalid value")
}
