package jobspec

import (
	"errors"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

var (
	ruleCertificateOutlastsItsSigner = NewRule("certificate-outlasts-its-signer", "Certificate outlasts its signer")
	ruleConflictingArguments         = NewRule("conflicting-arguments", "Conflicting arguments")
	ruleEmptyCABundle                = NewRule("empty-ca-bundle", "Empty ca_bundle")
	ruleInvalidDNSName               = NewRule("invalid-dns-name", "Invalid DNS name")
	ruleInvalidIPAddress             = NewRule("invalid-ip-address", "Invalid IP address")
	ruleInvalidURI                   = NewRule("invalid-uri", "Invalid URI")
	ruleRenewAfterIsTooLate          = NewRule("renew-after-is-too-late", "renew_after is too late")
	ruleSignersDisagree              = NewRule("signers-disagree", "Signers disagree")
	ruleUnknownSigner                = NewRule("unknown-signer", "Unknown signer")
)

const signerTTL = 365 * 24 * time.Hour

// lifetime reads ttl and renew_after.
func (r *report) lifetime(n *node, fallback time.Duration) (ttl, renewAfter time.Duration) {
	ttl = r.atLeast(n, "ttl", fallback, minTTL)
	renewAfter = r.atLeast(n, "renew_after", ttl/3*2, time.Second)
	if latest := ttl / 5 * 4; renewAfter > latest {
		if !n.attr("ttl").failed() {
			r.warnf(n.at("renew_after"), ruleRenewAfterIsTooLate, "Renewal comes at 80%% of the ttl at the latest, which is after %s.", formatDuration(latest))
		}
		renewAfter = latest
	}
	return ttl, renewAfter
}

func (l *loader) signer(n *node) *Signer {
	s := &Signer{Name: n.label(), Range: n.rng}
	if !n.has("cert_file") && !n.has("key_file") {
		s.TTL, s.RenewAfter = l.lifetime(n, signerTTL)
		s.KeyType = KeyType(n.word("key_type", string(ECDSAP256)))
		return s
	}
	if !n.has("cert_file") || !n.has("key_file") {
		l.errorf(n.rng, ruleMissingArgument, "A signer needs both cert_file and key_file, or neither.")
	}
	for _, name := range []string{"ttl", "renew_after", "key_type"} {
		if n.has(name) {
			l.errorf(n.at(name), ruleConflictingArguments, "%s is for a generated signer. This one is read from cert_file and key_file.", name)
		}
	}
	s.CertFile, s.KeyFile = l.file.disk.abs(n.word("cert_file", "")), l.file.disk.abs(n.word("key_file", ""))
	return s
}

func (d *decoder) certificate(n *node) *Certificate {
	c := &Certificate{
		Name:       n.label(),
		Signer:     n.word("signer", defaultName),
		Trust:      n.words("trust"),
		CommonName: d.text(n, "common_name", forInputs),
		DNSNames:   d.texts(n, "dns_names", forInputs),
		URIs:       d.texts(n, "uris", forInputs),
		NamesFile:  readPath(d.text(n, "names_file", forPaths)),
		KeyType:    KeyType(n.word("key_type", string(ECDSAP256))),
		Change:     d.changeMode(n),
		Range:      n.rng,
	}
	c.NamesFileRange = n.at("names_file")
	c.TTL, c.RenewAfter = d.lifetime(n, 24*time.Hour)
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
	each("dns_names", ruleInvalidDNSName, c.DNSNames, checkDNSName)
	each("uris", ruleInvalidURI, c.URIs, checkURI)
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
		if strings.ContainsFunc(c.PKCS12.Password, func(c rune) bool { return c < ' ' || c > '~' }) {
			d.errorf(b.at("password"), ruleInvalidValue, "password: Java opens a PKCS #12 file only if its password is printable ASCII.")
		}
	}
	d.writes = append(d.writes, write{path: "secrets/" + c.Name, by: n.name, at: n.rng, folder: true})
	return c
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

func checkDNSName(name string) error {
	if _, err := netip.ParseAddr(name); err == nil {
		return errors.New("is an IP address, and belongs in ip_addresses")
	}
	if strings.ContainsFunc(name, func(c rune) bool { return c >= 0x80 }) {
		return errors.New("is not ASCII; write an international name in its xn-- form")
	}
	for label := range strings.SplitSeq(strings.TrimPrefix(name, "*."), ".") {
		if len(name) > 253 || label == "" || len(label) > 63 || strings.Trim(label, "-") != label ||
			strings.ContainsFunc(label, func(c rune) bool { return c != '-' && !isWordCharacter(c) }) {
			return errors.New("is not a host name such as \"example.com\" or \"*.example.com\"")
		}
	}
	return nil
}

func checkURI(text string) error {
	if u, err := url.Parse(text); err != nil || u.Scheme == "" || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return errors.New("is not an absolute URI in ASCII, such as \"spiffe://example.com/web\"")
	}
	return nil
}

func (d *decoder) caBundle(n *node) *CABundle {
	b := &CABundle{
		Name:        n.label(),
		Signers:     n.words("signers"),
		Destination: d.destination(n, "destination", "local/"+n.label()+".crt"),
		Change:      d.changeMode(n),
		Range:       n.rng,
		FilesRange:  n.at("files"),
	}
	for i, path := range d.texts(n, "files", forPaths) {
		if path == "" {
			d.errorf(n.itemAt("files", i), ruleInvalidValue, "files: a path cannot be empty.")
		}
		b.Files = append(b.Files, readPath(path))
	}
	if len(b.Signers)+len(b.Files) == 0 && !n.attr("signers").failed() && !n.attr("files").failed() {
		d.errorf(n.rng, ruleEmptyCABundle, "A ca_bundle block needs signers, files or both.")
	}
	return b
}

// checkSigners checks the signers of all jobs, which share one set of names,
// and adds the built-in signer to the jobs that need it.
func checkSigners(jobs []*Job, complete bool, r *report) {
	declared := map[string]*Signer{}
	for _, job := range jobs {
		for _, s := range job.Signers {
			if first := declared[s.Name]; first == nil {
				declared[s.Name] = s
			} else if differs := signerDifference(first, s); differs != "" {
				r.errorf(s.Range, ruleSignersDisagree, "All jobs share the signer %q, and its declaration at %s differs in %s.", s.Name, place(first.Range), differs)
			}
		}
	}
	var builtIn *Signer
	if declared[defaultName] == nil {
		builtIn = &Signer{Name: defaultName, KeyType: ECDSAP256}
		builtIn.TTL, builtIn.RenewAfter = r.lifetime(nil, signerTTL)
		declared[defaultName] = builtIn
	}
	for _, job := range jobs {
		needsBuiltIn := false
		use := func(name string, at hcl.Range) *Signer {
			s := declared[name]
			if s == nil && complete {
				r.errorf(at, ruleUnknownSigner, "No job declares a signer %q.%s", name, r.suggest(name, maps.Keys(declared)))
			}
			needsBuiltIn = needsBuiltIn || s != nil && s == builtIn
			return s
		}
		for _, g := range job.Groups {
			for _, t := range g.Tasks {
				checkSignerUses(t, use, r)
			}
		}
		if needsBuiltIn {
			s := *builtIn
			s.Range = job.Range
			job.Signers = append(job.Signers, &s)
		}
	}
}

func checkSignerUses(t *Task, use func(string, hcl.Range) *Signer, r *report) {
	for _, n := range t.source.node.blocks {
		if n.name != "certificate" && n.name != "ca_bundle" {
			continue
		}
		for _, list := range []string{"trust", "signers"} {
			for i, name := range n.words(list) {
				use(name, n.itemAt(list, i))
			}
		}
		if n.name == "ca_bundle" || n.attr("signer").failed() {
			continue
		}
		s := use(n.word("signer", defaultName), n.at("signer"))
		if ttl, _ := new(report).lifetime(n, 24*time.Hour); s != nil && s.TTL != 0 && ttl > s.TTL && !n.attr("ttl").failed() {
			r.warnf(n.at("ttl"), ruleCertificateOutlastsItsSigner, "Its ttl is %s and that of the signer %q is %s, so it will be cut short to the signer's end.",
				formatDuration(ttl), s.Name, formatDuration(s.TTL))
		}
	}
}

func signerDifference(a, b *Signer) string {
	differs := map[string]bool{
		"ttl":         a.TTL != b.TTL,
		"renew_after": a.TTL == b.TTL && a.RenewAfter != b.RenewAfter,
		"key_type":    a.KeyType != b.KeyType,
		"cert_file":   a.CertFile != b.CertFile,
		"key_file":    a.KeyFile != b.KeyFile,
	}
	maps.DeleteFunc(differs, func(_ string, differs bool) bool { return !differs })
	return strings.Join(slices.Sorted(maps.Keys(differs)), ", ")
}
