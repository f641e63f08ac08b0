package jobspec

import (
	"errors"
	"net/netip"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"golang.org/x/net/idna"
)

// Certificate is a certificate block. Its files go in secrets/NAME.
type Certificate struct {
	Name        string
	Signer      string
	Trust       []string // the signers whose roots go in ca.crt
	CommonName  string
	DNSNames    []string
	IPAddresses []netip.Addr
	URIs        []string
	NamesFile   string
	Server      bool
	Client      bool
	KeyType     KeyType
	TTL         time.Duration
	RenewAfter  time.Duration // at most 80% of TTL
	Stated      Stated
	ReuseKey    bool
	PKCS12      *PKCS12
	Installs    []Install
	Confirms    []Confirm
	Change      ChangeMode

	Range, NamesFileRange hcl.Range
}

// PKCS12 asks for a certificate's keystore and truststore.
type PKCS12 struct {
	Password string
}

var certificateSchema = &blockSchema{
	label:      labelRequired,
	args:       "signer:name trust:names common_name dns_names:texts ip_addresses:texts uris:texts names_file usages:names ttl:duration renew_after:duration reuse_key:bool " + keyTypeArg,
	public:     "signer trust names_file",
	blocks:     []nested{{"pkcs12", pkcs12Schema}, installBlocks, confirmBlocks},
	changeMode: true,
}

var pkcs12Schema = &blockSchema{args: "password"}

func init() {
	registerInput(inputBlock[Certificate]{name: "certificate", schema: certificateSchema, repeats: true, decode: (*decoder).certificate})
}

var (
	ruleInvalidDNSName     = NewRule("invalid-dns-name", "Invalid DNS name")
	ruleInvalidIPAddress   = NewRule("invalid-ip-address", "Invalid IP address")
	ruleKeystoreNotForJava = NewRule("keystore-not-for-java", "Java cannot open this keystore")
	ruleInvalidURI         = NewRule("invalid-uri", "Invalid URI")
)

func (d *decoder) certificate(n *node) *Certificate {
	c := &Certificate{
		Name:       n.label(),
		Signer:     n.word("signer", defaultName),
		Trust:      d.usesSigners(n, "trust"),
		CommonName: d.text(n, "common_name", forInputs),
		DNSNames:   d.dnsNames(n),
		URIs:       d.texts(n, "uris", forInputs),
		NamesFile:  readPath(d.text(n, "names_file", forPaths)),
		KeyType:    KeyType(n.word("key_type", string(ECDSAP256))),
		ReuseKey:   n.flag("reuse_key", false),
		Installs:   d.installs(n, true),
		Confirms:   d.confirms(n),
		Change:     d.changeMode(n),
		Range:      n.rng,
	}
	c.NamesFileRange = n.at("names_file")
	c.TTL, c.RenewAfter = d.lifetime(n, 24*time.Hour)
	c.Stated = Stated{TTL: n.duration("ttl", 0), RenewAfter: n.duration("renew_after", 0), Usages: n.has("usages"), KeyType: n.has("key_type")}
	if !n.attr("signer").failed() {
		d.usesSigner(signerUse{name: c.Signer, at: n.at("signer"), cert: c, node: n})
	}
	if len(c.Trust) == 0 {
		c.Trust = []string{c.Signer}
	}
	if len(c.CommonName) > 64 && !d.pending(n, "common_name", c.CommonName) {
		d.errorf(n.at("common_name"), ruleInvalidValue, "common_name: X.509 allows at most 64 bytes. Put long names in dns_names.")
	}
	each := func(name string, rule Rule, texts []string, check func(string) error) {
		for i, text := range texts {
			if d.pending(n, name, text) {
				continue
			}
			if err := check(text); err != nil {
				d.errorf(n.itemAt(name, i), rule, "%q %s", text, clause(err))
			}
		}
	}
	each("uris", ruleInvalidURI, c.URIs, CheckURI)
	each("ip_addresses", ruleInvalidIPAddress, d.texts(n, "ip_addresses", forInputs), func(text string) error {
		addr, err := netip.ParseAddr(text)
		if err != nil || addr.Zone() != "" {
			return errors.New("is not an IPv4 or IPv6 address")
		}
		c.IPAddresses = append(c.IPAddresses, addr)
		return nil
	})
	d.usages(n, c)
	if b := n.block("pkcs12"); b != nil {
		c.PKCS12 = &PKCS12{Password: d.text(b, "password", forInputs)}
		d.checkKeystorePassword(b.at("password"), c.PKCS12.Password)
	}
	d.writesFolder(n, "secrets/"+c.Name)
	return c
}

func (d *decoder) dnsNames(n *node) []string {
	all := d.texts(n, "dns_names", forInputs)
	for i, name := range all {
		if d.pending(n, "dns_names", name) {
			continue
		}
		all[i] = inASCII(name)
		if err := checkDNSName(all[i]); err != nil {
			d.errorf(n.itemAt("dns_names", i), ruleInvalidDNSName, "%q %s", all[i], clause(err))
		}
	}
	return all
}

func (r *report) checkKeystorePassword(at hcl.Range, password string) {
	switch {
	case strings.ContainsFunc(password, func(c rune) bool { return c > 0xFFFF }):
		r.errorf(at, ruleInvalidValue, "password: PKCS #12 cannot hold a character above U+FFFF, such as an emoji.")
	case strings.ContainsFunc(password, func(c rune) bool { return c < ' ' || c > '~' }):
		r.warnf(at, ruleKeystoreNotForJava, "Java opens a PKCS #12 file only if its password is printable ASCII. Other programs, such as OpenSSL, take this one.")
	}
}

func (d *decoder) usages(n *node, c *Certificate) {
	usages := n.words("usages")
	if len(usages) == 0 {
		if n.attr("usages").usable() {
			d.errorf(n.at("usages"), ruleInvalidValue, "usages: at least one of server and client is required.")
		}
		c.Server, c.Client = true, true
	}
	for i, usage := range usages {
		v, err := choose(usage, []string{"server", "client"})
		if err != nil {
			d.errorf(n.itemAt("usages", i), ruleInvalidValue, "usages: %s", clause(err))
			continue
		}
		c.Server, c.Client = c.Server || v.AsString() == "server", c.Client || v.AsString() == "client"
	}
}

// inASCII returns an international name in its xn-- form, and any other text as it is.
func inASCII(name string) string {
	if isASCII(name) {
		return name
	}
	host := strings.TrimPrefix(name, "*.")
	converted, err := idna.Lookup.ToASCII(host)
	if err != nil {
		return name
	}
	return strings.TrimSuffix(name, host) + converted
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return c > unicode.MaxASCII })
}

func checkDNSName(name string) error {
	if _, err := netip.ParseAddr(name); err == nil {
		return errors.New("is an IP address, and belongs in ip_addresses")
	}
	if !isASCII(name) {
		return errors.New("is not a valid international name")
	}
	for label := range strings.SplitSeq(strings.TrimPrefix(name, "*."), ".") {
		if len(name) > 253 || label == "" || len(label) > 63 || strings.Trim(label, "-") != label ||
			strings.ContainsFunc(label, func(c rune) bool { return c != '-' && !isWordCharacter(c) }) {
			return errors.New("is not a host name such as \"example.com\" or \"*.example.com\"")
		}
	}
	return nil
}

// CheckURI says what is wrong with a URI for a certificate, in words that follow it.
func CheckURI(text string) error {
	if u, err := url.Parse(text); err != nil || u.Scheme == "" || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return errors.New("is not an absolute URI in ASCII, such as \"spiffe://example.com/web\"")
	}
	return nil
}
