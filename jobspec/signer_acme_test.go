package jobspec

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

const (
	publicACME  = "directory = \"letsencrypt\"\naccept_terms = true"
	privateACME = "directory = \"https://ca.corp/dir\"\naccept_terms = true"
)

func acmeJob(settings []string, certificate ...string) string {
	return inJob(block(`signer "s"`, block("acme", settings...)) + "\n" +
		taskBlock("a", block(`certificate "c"`, append([]string{`signer = "s"`}, certificate...)...)))
}

func inACME(lines ...string) string { return acmeJob(lines, `dns_names = ["example.com"]`) }

func TestACMEBlockIsChecked(t *testing.T) {
	runChecks(t, []check{
		{"terms refused", inACME(`directory = "letsencrypt"`, `accept_terms = false # here`, "http_01 {}"), "error: set accept_terms = true"},
		{"terms missing", strings.Replace(inACME(`directory = "letsencrypt"`, "http_01 {}"), "acme {", "acme { # here", 1), "error: set accept_terms = true"},
		{"no challenge", strings.Replace(inACME(publicACME), "acme {", "acme { # here", 1), "error: Add a block for a challenge"},
		{"plain HTTP", inACME(`directory = "http://ca.corp/dir" # here`, "accept_terms = true", "http_01 {}"), "error: an https URL"},
		{"misspelt directory", inACME(`directory = "lets-encrypt" # here`, "accept_terms = true", "http_01 {}"), `error: "letsencrypt"`},
		{"two addresses", inACME(publicACME, `email = "a@example.com, b@example.com" # here`, "http_01 {}"), "error: one address"},
		{"bare port", inACME(publicACME, `http_01 { listen = "80" } # here`), `error: such as ":80"`},
		{"no way to edit", inACME(publicACME, `dns_01 {} # here`), "error: a command, or an rfc2136 block"},
		{"resolver as a URL", inACME(publicACME, `dns_persist_01 { resolvers = ["udp://a"] } # here`), "error: a host is required"},
		{"empty key ID", inACME(publicACME, "http_01 {}", block("eab", `key_id = "" # here`, `hmac_key_file = "k"`)), "error: needs \"key_id\""},
	})
}

func TestCertificateThatNoOrderCouldGetIsRefused(t *testing.T) {
	byHTTP, byDNS := []string{publicACME, "http_01 {}"}, []string{publicACME, "dns_persist_01 {}"}
	named := func(name string) string { return acmeJob(byDNS, fmt.Sprintf("dns_names = [%q] # here", name)) }
	with := func(line string) string { return acmeJob(byHTTP, `dns_names = ["example.com"]`, line+" # here") }
	runChecks(t, []check{
		{"wildcard by HTTP", acmeJob(byHTTP, `dns_names = ["*.example.com"] # here`), "error: A wildcard can be proved only in DNS"},
		{"address by DNS", acmeJob([]string{privateACME, "dns_persist_01 {}"}, `ip_addresses = ["10.0.0.1"] # here`), "error: cannot be proved in DNS"},
		{"localhost", named("localhost"), "error: not a full domain name"},
		{"private domain", named("db.internal"), "error: .internal is not a public top-level domain"},
		{"home network", named("nas.home.arpa"), "error: .arpa is not"},
		{"reserved .alt", named("a.alt"), "error: .alt is not a public top-level domain"},
		{"reserved .example", named("a.example"), "error: .example is not a public top-level domain"},
		{"reserved .invalid", named("a.invalid"), "error: .invalid is not a public top-level domain"},
		{"reserved .local", named("a.local"), "error: .local is not a public top-level domain"},
		{"reserved .localhost", named("a.localhost"), "error: .localhost is not a public top-level domain"},
		{"reserved .test", named("a.test"), "error: .test is not a public top-level domain"},
		{"onion service", named("a.Onion"), "error: signs no .onion name"},
		{"public suffix", named("*.co.uk"), "error: no one owns co.uk"},
		{"underscore", named("a_b.example.com"), "error: underscore"},
		{"private address", acmeJob(append(byHTTP, `profile = "shortlived"`), `ip_addresses = ["192.168.1.1"] # here`), "error: not an address of the public internet"},
		{"address without its profile", with(`ip_addresses = ["192.0.2.1"]`), `error: profile = "shortlived"`},
		{"ttl", with(`ttl = "30d"`), "error: refuses an order that asks for a ttl"},
		{"client", with(`usages = ["client"]`), "error: for servers only"},
		{"Ed25519", with(`key_type = "ed25519"`), "error: only ECDSA and RSA"},
		{"URI", with(`uris = ["spiffe://a/b"]`), "error: only host names and IP addresses"},
		{"other common name", with(`common_name = "Shop"`), "error: one of the dns_names"},
		{"too many names", acmeJob(byHTTP, `dns_names = [for i in range(101) : "h${i}.example.com"] # here`), "error: at most 100 names"},
		{"no name", strings.Replace(acmeJob(byHTTP), `certificate "c" {`, `certificate "c" { # here`, 1), "error: needs a name to sign"},
	})
}

func TestNamesThatACACanSignPass(t *testing.T) {
	mustLoad(t, acmeJob([]string{publicACME, "dns_persist_01 {}"},
		`dns_names = ["*.example.co.uk", "Me.GitHub.io", "a.co.za", "пример.рф", "n${NOMAD_ALLOC_INDEX}.example.com"]`), Options{})
	mustLoad(t, acmeJob([]string{privateACME, "http_01 {}"}, `dns_names = ["db.internal"]`, `ip_addresses = ["10.0.0.1"]`, `ttl = "1h"`), Options{})
}

func TestACMEDefaults(t *testing.T) {
	update := block("rfc2136", `server = "ns1.example.com"`, `key_name = "k"`, `secret_file = "/k"`)
	job := mustLoad(t, inACME(publicACME, "http_01 {}", "tls_alpn_01 {}", block("dns_01", `resolvers = ["::1"]`, update)), Options{})
	must.Eq(t, &ACME{
		Directory: "https://acme-v02.api.letsencrypt.org/directory", HTTP01: &HTTP01{Listen: ":80"}, TLSALPN01: &TLSALPN01{Listen: ":443"},
		DNS01: &DNS01{
			RFC2136:   &RFC2136{Server: "ns1.example.com:53", KeyName: "k", SecretFile: "/k"},
			Resolvers: []string{"[::1]:53"}, Timeout: 10 * time.Minute,
		},
	}, job.Signers[0].ACME)

	job = mustLoad(t, inACME(publicACME, `http_01 { webroot = "/www" }`), Options{})
	must.Eq(t, &HTTP01{Webroot: "/www"}, job.Signers[0].ACME.HTTP01)
}

func TestInternationalNamesAreConverted(t *testing.T) {
	task := mustLoadTask(t, inCertificate(`dns_names = ["*.Bücher.example", "straße.example", "Plain.example"]`))
	must.Eq(t, []string{"*.xn--bcher-kva.example", "xn--strae-oqa.example", "Plain.example"}, task.Certificates[0].DNSNames)
}
