package jobspec

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

var (
	ruleNoChallengeForName = NewRule("no-challenge-for-name", "No challenge can prove this name")
	ruleNameNotPublic      = NewRule("name-not-public", "No public CA can sign this name")
	ruleNotOfferedByCA     = NewRule("not-offered-by-ca", "The CA does not offer this")
)

const letsEncrypt = "letsencrypt.org"

// publicCAs has the domains of the directories that are known to be public. Any other may
// be a private CA's, which can sign what it likes.
var publicCAs = []string{letsEncrypt, "pki.goog", "zerossl.com", "ssl.com"}

// publicCA returns the domain of the signer's CA, or "" unless it is one of publicCAs.
func (a *ACME) publicCA() string {
	if u, err := url.Parse(a.Directory); err == nil {
		for _, domain := range publicCAs {
			if strings.HasSuffix(u.Hostname(), "."+domain) {
				return domain
			}
		}
	}
	return ""
}

// checkCertificate reports what would make every order for a certificate fail.
func (a *ACME) checkCertificate(use signerUse, r *report) {
	c, n := use.cert, use.node
	if len(c.URIs) > 0 {
		r.errorf(n.at("uris"), ruleNotOfferedByCA, "An ACME CA signs only host names and IP addresses. Use another signer for URIs.")
	}
	known := !slices.ContainsFunc([]string{"dns_names", "ip_addresses", "names_file", "common_name"}, func(name string) bool {
		arg := n.attr(name)
		return arg != nil && (arg.runtime || arg.failed())
	})
	switch {
	case !known || c.NamesFile != "":
	case len(c.DNSNames)+len(c.IPAddresses) == 0:
		r.errorf(n.rng, ruleMissingArgument, "An ACME CA needs a name to sign. Set dns_names, ip_addresses or names_file.")
	case c.CommonName != "" && !slices.ContainsFunc(c.DNSNames, func(name string) bool { return strings.EqualFold(name, c.CommonName) }):
		r.errorf(n.at("common_name"), ruleNotOfferedByCA, "An ACME CA takes only one of the dns_names as the common name. Most certificates need none.")
	}
	a.checkNames(use, r)
	if a.publicCA() == letsEncrypt {
		a.checkForLetsEncrypt(use, r)
	}
}

func (a *ACME) checkNames(use signerUse, r *report) {
	c, n, public := use.cert, use.node, a.publicCA() != ""
	for i, name := range c.DNSNames {
		if strings.HasPrefix(name, "*.") && !a.provesInDNS() {
			r.errorf(n.itemAt("dns_names", i), ruleNoChallengeForName, "A wildcard can be proved only in DNS. Give the signer %q a dns_01 or dns_persist_01 block.", use.name)
		}
		if why := whyNotPublic(name); public && why != "" && checkDNSName(name) == nil {
			r.errorf(n.itemAt("dns_names", i), ruleNameNotPublic, "No public CA can sign %q, as %s. Use a signer of your own for it.", name, why)
		}
	}
	if len(c.IPAddresses) > 0 && !a.provesOnHost() {
		r.errorf(n.at("ip_addresses"), ruleNoChallengeForName, "An IP address cannot be proved in DNS. Give the signer %q an http_01 or tls_alpn_01 block.", use.name)
	}
	for _, ip := range c.IPAddresses {
		if ip = ip.Unmap(); public && (!ip.IsGlobalUnicast() || ip.IsPrivate() || sharedAddresses.Contains(ip)) {
			r.errorf(n.at("ip_addresses"), ruleNameNotPublic, "No public CA can sign %s, as it is not an address of the public internet. Use a signer of your own for it.", ip)
		}
	}
}

// sharedAddresses lie behind a carrier's NAT, or in a VPN (RFC 6598).
var sharedAddresses = netip.MustParsePrefix("100.64.0.0/10")

// whyNotPublic returns "" for a name that someone can own.
func whyNotPublic(name string) string {
	domain := strings.ToLower(strings.TrimPrefix(name, "*."))
	top := domain[strings.LastIndex(domain, ".")+1:]
	suffix, icann := publicsuffix.PublicSuffix(domain)
	switch {
	case strings.Contains(domain, "_"):
		return "it has an underscore"
	case top == domain:
		return "it is not a full domain name"
	case top == "arpa" || (suffix == top && !icann):
		return "." + top + " is not a public top-level domain"
	case icann && suffix == domain:
		return "no one owns " + domain
	}
	return ""
}

func (a *ACME) checkForLetsEncrypt(use signerUse, r *report) {
	c, n := use.cert, use.node
	for i, name := range c.DNSNames {
		if strings.HasSuffix(strings.ToLower(name), ".onion") {
			r.errorf(n.itemAt("dns_names", i), ruleNotOfferedByCA, "Let's Encrypt signs no .onion name. Use another signer for %q.", name)
		}
	}
	if c.Stated.TTL != 0 {
		r.errorf(n.at("ttl"), ruleNotOfferedByCA, "Let's Encrypt refuses an order that asks for a ttl. Remove it. The signer's profile sets the life, and renew_after can renew sooner.")
	}
	if c.KeyType == Ed25519 {
		r.errorf(n.at("key_type"), ruleNotOfferedByCA, "Let's Encrypt signs only ECDSA and RSA keys.")
	}
	if c.Stated.Usages && c.Client {
		r.errorf(n.at("usages"), ruleNotOfferedByCA, "Let's Encrypt's certificates are for servers only. Use a signer of your own for clients.")
	}
	if len(c.IPAddresses) > 0 && a.Profile != "shortlived" {
		r.errorf(n.at("ip_addresses"), ruleNotOfferedByCA, "Let's Encrypt signs an IP address only for a signer with profile = \"shortlived\".")
	}
	limit := 100
	if a.Profile == "shortlived" || a.Profile == "tlsserver" {
		limit = 25
	}
	if names := len(c.DNSNames) + len(c.IPAddresses); names > limit {
		r.errorf(n.at("dns_names"), ruleNotOfferedByCA, "Let's Encrypt puts at most %d names in a certificate of this profile, and this one has %d. Split it.", limit, names)
	}
}
