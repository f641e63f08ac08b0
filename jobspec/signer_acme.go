package jobspec

import (
	"cmp"
	"net"
	"net/mail"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// ACME is the acme block of a signer. It has at least one challenge, and its paths are absolute.
type ACME struct {
	Directory string `json:"directory"` // a URL
	Email     string `json:"email,omitempty"`
	CAFile    string `json:"ca_file,omitempty"`
	Profile   string `json:"profile,omitempty"`
	EAB       *EAB   `json:"eab,omitempty"`

	HTTP01       *HTTP01       `json:"http_01,omitempty"`
	TLSALPN01    *TLSALPN01    `json:"tls_alpn_01,omitempty"`
	DNS01        *DNS01        `json:"dns_01,omitempty"`
	DNSPersist01 *DNSPersist01 `json:"dns_persist_01,omitempty"`
}

// EAB binds an ACME account to one that the user has with the CA.
type EAB struct {
	KeyID       string `json:"key_id"`
	HMACKeyFile string `json:"hmac_key_file"`
}

// HTTP01 answers challenges on a port, from a folder that a server serves, or both.
type HTTP01 struct {
	Listen  string `json:"listen,omitempty"`
	Webroot string `json:"webroot,omitempty"`
}

// TLSALPN01 answers challenges in a TLS handshake.
type TLSALPN01 struct {
	Listen string `json:"listen"`
}

// DNS01 answers each challenge with a TXT record, by either RFC2136 or Command.
type DNS01 struct {
	RFC2136   *RFC2136      `json:"rfc2136,omitempty"`
	Command   string        `json:"command,omitempty"`
	Resolvers []string      `json:"resolvers,omitempty"` // HOST:PORT
	Timeout   time.Duration `json:"timeout_ns"`
}

// RFC2136 is a name server that takes updates signed with a TSIG key.
type RFC2136 struct {
	Server     string `json:"server"` // HOST:PORT
	KeyName    string `json:"key_name"`
	SecretFile string `json:"secret_file"`
	Algorithm  string `json:"algorithm,omitempty"` // only if written, as the file may name it
}

// TSIGAlgorithms are those that an [RFC2136] key may have.
var TSIGAlgorithms = []string{"hmac-sha1", "hmac-sha224", "hmac-sha256", "hmac-sha384", "hmac-sha512"}

// DNSPersist01 answers challenges with a record that the user has published once.
type DNSPersist01 struct {
	Resolvers []string `json:"resolvers,omitempty"` // HOST:PORT
}

var acmeSchema = &blockSchema{
	args:   "+directory:name accept_terms:bool email:name ca_file:name profile:name",
	public: "directory ca_file",
	blocks: []nested{
		{"eab", &blockSchema{args: "+key_id:name +hmac_key_file:name", public: "hmac_key_file"}},
		{"http_01", &blockSchema{args: "listen:name webroot:name", public: "webroot"}},
		{"tls_alpn_01", &blockSchema{args: "listen:name"}},
		{"dns_persist_01", &blockSchema{args: "resolvers:names"}},
		{"dns_01", &blockSchema{args: "command:name resolvers:names timeout:duration", public: "command", blocks: []nested{
			{"rfc2136", &blockSchema{
				args:   "+server:name +key_name:name +secret_file:name algorithm:" + strings.Join(TSIGAlgorithms, "|"),
				public: "secret_file",
			}},
		}}},
	},
}

// namedDirectories are those that need no URL.
var namedDirectories = map[string]string{
	"letsencrypt":         "https://acme-v02.api.letsencrypt.org/directory",
	"letsencrypt-staging": "https://acme-staging-v02.api.letsencrypt.org/directory",
}

var ruleTermsNotAccepted = NewRule("terms-not-accepted", "Terms not accepted")

func (l *loader) acme(n *node) *ACME {
	a := &ACME{Directory: l.directory(n), Email: n.word("email", ""), CAFile: l.hostPath(n, "ca_file"), Profile: n.word("profile", "")}
	if !n.flag("accept_terms", false) && !n.attr("accept_terms").failed() {
		l.errorf(n.at("accept_terms"), ruleTermsNotAccepted, "A CA gives an account only to those who accept its terms of service. Read them, and set accept_terms = true.")
	}
	if parsed, err := mail.ParseAddress(a.Email); a.Email != "" && (err != nil || parsed.Address != a.Email) {
		l.errorf(n.at("email"), ruleInvalidValue, "email: one address is required, such as \"ops@example.com\".")
	}
	if b := n.block("eab"); b != nil {
		a.EAB = &EAB{KeyID: b.word("key_id", ""), HMACKeyFile: l.hostPath(b, "hmac_key_file")}
	}
	if b := n.block("http_01"); b != nil {
		a.HTTP01 = &HTTP01{Webroot: l.hostPath(b, "webroot")}
		if a.HTTP01.Webroot == "" || b.word("listen", "") != "" {
			a.HTTP01.Listen = l.listenAddress(b, ":80")
		}
	}
	if b := n.block("tls_alpn_01"); b != nil {
		a.TLSALPN01 = &TLSALPN01{Listen: l.listenAddress(b, ":443")}
	}
	if b := n.block("dns_01"); b != nil {
		a.DNS01 = l.dns01(b)
	}
	if b := n.block("dns_persist_01"); b != nil {
		a.DNSPersist01 = &DNSPersist01{Resolvers: l.resolvers(b)}
	}
	if !a.provesOnHost() && !a.provesInDNS() {
		l.errorf(n.rng, ruleMissingArgument, "The CA needs proof that the names are yours. Add a block for a challenge: http_01, tls_alpn_01, dns_01 or dns_persist_01.")
	}
	return a
}

func (a *ACME) provesOnHost() bool { return a.HTTP01 != nil || a.TLSALPN01 != nil }
func (a *ACME) provesInDNS() bool  { return a.DNS01 != nil || a.DNSPersist01 != nil }

func (l *loader) directory(n *node) string {
	text := n.word("directory", "")
	text = cmp.Or(namedDirectories[text], text)
	u, err := url.Parse(text)
	valid := err == nil && u.Hostname() != "" && u.User == nil && (u.Scheme == "https" || (u.Scheme == "http" && isLoopback(u.Hostname())))
	if !valid && n.attr("directory").usable() {
		l.errorf(n.at("directory"), ruleInvalidValue, "directory: \"letsencrypt\", \"letsencrypt-staging\" or an https URL is required.")
	}
	return text
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

func (l *loader) dns01(n *node) *DNS01 {
	d := &DNS01{Command: l.hostPath(n, "command"), Resolvers: l.resolvers(n), Timeout: l.atLeast(n, "timeout", 10*time.Minute, time.Second)}
	b := n.block("rfc2136")
	switch {
	case b != nil && d.Command != "":
		l.errorf(n.at("command"), ruleConflictingArguments, "dns_01 takes a command or an rfc2136 block, and not both.")
	case b != nil:
		d.RFC2136 = &RFC2136{KeyName: b.word("key_name", ""), SecretFile: l.hostPath(b, "secret_file"), Algorithm: b.word("algorithm", "")}
		var ok bool
		if d.RFC2136.Server, ok = nameServer(b.word("server", "")); !ok && b.attr("server").usable() {
			l.errorf(b.at("server"), ruleInvalidValue, "server: a host is required, with or without a port, such as \"ns1.example.com:53\".")
		}
	case d.Command == "" && !n.attr("command").failed():
		l.errorf(n.rng, ruleMissingArgument, "dns_01 needs a way to add a record: a command, or an rfc2136 block.")
	}
	return d
}

func (l *loader) resolvers(n *node) (all []string) {
	for i, text := range n.words("resolvers") {
		address, ok := nameServer(text)
		if !ok {
			l.errorf(n.itemAt("resolvers", i), ruleInvalidValue, "resolvers: a host is required, with or without a port, such as \"ns1.example.com:53\".")
		}
		all = append(all, address)
	}
	return all
}

// nameServer returns HOST:PORT for a host that may have no port.
func nameServer(text string) (string, bool) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), "53"
	}
	return net.JoinHostPort(host, port), isHost(host) && isPort(port)
}

func (l *loader) listenAddress(n *node, fallback string) string {
	text := n.word("listen", fallback)
	if host, port, err := net.SplitHostPort(text); err != nil || (host != "" && !isHost(host)) || !isPort(port) {
		l.errorf(n.at("listen"), ruleInvalidValue, "listen: a port is required, with or without an address, such as %q.", fallback)
	}
	return text
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || checkDNSName(strings.TrimSuffix(text, ".")) == nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port != 0
}

// hostPath reads a path that may be relative to the job file, or left out.
func (l *loader) hostPath(n *node, name string) string {
	if path := n.word(name, ""); path != "" {
		return l.file.disk.abs(path)
	}
	return ""
}
