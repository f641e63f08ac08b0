package jobspec

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// What a task with a spiffe block gets.
const (
	SPIFFESocket   = "secrets/spiffe.sock"
	SPIFFEVariable = "SPIFFE_ENDPOINT_SOCKET"
)

const (
	spiffeScheme       = "spiffe://"
	defaultTrustDomain = "reconcile"

	maxSPIFFEID    = 2048
	maxTrustDomain = 255
)

// SPIFFE is a spiffe block.
type SPIFFE struct {
	ID          string
	TrustDomain string // empty while ID is wrong, or waits for run time

	// Leaf is the X509-SVID. It is no block of the task.
	Leaf *Certificate

	JWTTTL      time.Duration
	Federations []Federation
	Range       hcl.Range
}

// Federation is a federate block: another trust domain, and either the File or the URL of its bundle.
type Federation struct {
	TrustDomain string
	File        string

	URL string

	// EndpointID is set if the server at URL presents an X509-SVID, and not a certificate for its host.
	EndpointID string

	// CAFile has the roots of that server. Without it they are the host's.
	CAFile string

	FileRange, CAFileRange hcl.Range
}

var spiffeSchema = &blockSchema{
	args:   "id signer:name dns_names:texts ttl:duration jwt_ttl:duration",
	public: "id signer",
	blocks: []nested{{"federate*", &blockSchema{label: labelRequired, args: "file url endpoint_id ca_file", public: "file endpoint_id ca_file"}}},
}

func init() {
	registerInput(inputBlock[SPIFFE]{name: "spiffe", schema: spiffeSchema, decode: (*decoder).spiffe})
}

var (
	ruleInvalidSPIFFEID          = NewRule("invalid-spiffe-id", "Invalid SPIFFE ID")
	ruleInvalidFederate          = NewRule("invalid-federate", "Invalid federate")
	ruleTrustDomainHasTwoSigners = NewRule("trust-domain-has-two-signers", "Trust domain has two signers")
)

func (d *decoder) spiffe(n *node) *SPIFFE {
	s := &SPIFFE{ID: d.text(n, "id", forInputs), JWTTTL: d.atLeast(n, "jwt_ttl", 5*time.Minute, minTTL), Range: n.rng}
	var err error
	switch g := d.source.group; {
	case !n.has("id"):
		s.ID = spiffeScheme + strings.Join([]string{defaultTrustDomain, g.job.Name, g.Name, d.source.loaded.Name}, "/")
		if s.TrustDomain, err = TrustDomainOf(s.ID); err != nil {
			d.errorf(n.rng, ruleInvalidSPIFFEID, "The default ID %q %s Set id.", s.ID, clause(err))
		}
	case !n.attr("id").failed() && !d.pending(n, "id", s.ID):
		if s.TrustDomain, err = TrustDomainOf(s.ID); err != nil {
			d.errorf(n.at("id"), ruleInvalidSPIFFEID, "%q %s", s.ID, clause(err))
		}
	}

	signer := n.word("signer", defaultName)
	s.Leaf = &Certificate{
		Signer: signer, Trust: []string{signer}, URIs: []string{s.ID}, DNSNames: d.dnsNames(n),
		Server: true, Client: true, KeyType: ECDSAP256, Stated: Stated{TTL: n.duration("ttl", 0), Usages: true}, Range: n.rng,
	}
	s.Leaf.TTL, s.Leaf.RenewAfter = d.lifetime(n, time.Hour)
	if !n.attr("signer").failed() {
		d.usesSigner(signerUse{name: signer, at: n.at("signer"), cert: s.Leaf, node: n, svid: s})
	}

	seen := names{}
	for b := range n.all("federate") {
		if first, twice := seen[b.label()]; twice {
			d.duplicate("federate", b.label(), b.rng, first)
			continue
		}
		seen[b.label()] = b.rng
		s.Federations = append(s.Federations, d.federation(b, s.TrustDomain))
	}
	d.setsVariable(n, SPIFFEVariable, ruleVariableSetTwice)
	d.writesFile(n, SPIFFESocket)
	return s
}

func (d *decoder) federation(n *node, ownDomain string) Federation {
	f := Federation{
		TrustDomain: n.label(), URL: d.text(n, "url", forInputs), EndpointID: d.text(n, "endpoint_id", forInputs),
		File: readPath(d.text(n, "file", forPaths)), FileRange: n.at("file"),
		CAFile: readPath(d.text(n, "ca_file", forPaths)), CAFileRange: n.at("ca_file"),
	}
	if strings.HasPrefix(f.TrustDomain, spiffeScheme) {
		d.errorf(n.rng, ruleInvalidFederate, "Write the trust domain's name alone, without %q.", spiffeScheme)
	} else if err := checkTrustDomain(f.TrustDomain); err != nil {
		d.errorf(n.rng, ruleInvalidFederate, "%q %s", f.TrustDomain, clause(err))
	} else if f.TrustDomain == ownDomain {
		d.errorf(n.rng, ruleInvalidFederate, "%q is the task's own trust domain, whose bundle comes from its signer.", ownDomain)
	}
	switch {
	case n.has("file") == n.has("url"):
		d.errorf(n.rng, ruleInvalidFederate, "A federate block needs either file or url.")
	case n.has("file") && (n.has("endpoint_id") || n.has("ca_file")):
		d.errorf(n.rng, ruleInvalidFederate, "endpoint_id and ca_file are for the server at a url, and this bundle is a file.")
	case n.has("endpoint_id") && !n.has("ca_file"):
		d.errorf(n.at("endpoint_id"), ruleInvalidFederate, "endpoint_id needs ca_file, with a bundle of that ID's trust domain.")
	}
	if f.URL != "" && !d.pending(n, "url", f.URL) {
		if u, err := url.Parse(f.URL); err != nil || !IsBundleEndpoint(u) {
			d.errorf(n.at("url"), ruleInvalidFederate, "url must start with https:// and a host, and cannot hold a user or a password.")
		}
	}
	if f.EndpointID != "" && !d.pending(n, "endpoint_id", f.EndpointID) {
		if _, err := TrustDomainOf(f.EndpointID); err != nil {
			d.errorf(n.at("endpoint_id"), ruleInvalidSPIFFEID, "%q %s", f.EndpointID, clause(err))
		}
	}
	return f
}

// IsBundleEndpoint reports whether a trust domain's bundle may be fetched from a URL.
func IsBundleEndpoint(u *url.URL) bool {
	return u.Scheme == "https" && u.Hostname() != "" && u.User == nil
}

// TrustDomainOf returns the trust domain of a workload's SPIFFE ID, or says what is wrong
// with the ID, in words that follow it.
func TrustDomainOf(id string) (string, error) {
	rest, ok := strings.CutPrefix(id, spiffeScheme)
	domain, path, _ := strings.Cut(rest, "/")
	switch err := checkTrustDomain(domain); {
	case !ok:
		return "", fmt.Errorf("does not start with %q", spiffeScheme)
	case len(id) > maxSPIFFEID:
		return "", fmt.Errorf("is longer than %d bytes", maxSPIFFEID)
	case err != nil:
		return "", fmt.Errorf("has a trust domain that %w", err)
	case path == "":
		return "", errors.New("has no path, so it names a trust domain and not a workload")
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "" || segment == "." || segment == ".." {
			return "", errors.New(`has a part of its path that is empty, "." or ".."`)
		}
		if strings.ContainsFunc(segment, notInSPIFFEID) {
			return "", errors.New("may hold only letters, digits, dots, dashes and underscores in the parts of its path")
		}
	}
	return domain, nil
}

func checkTrustDomain(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > maxTrustDomain:
		return fmt.Errorf("is longer than %d bytes", maxTrustDomain)
	case strings.ContainsFunc(name, notInSPIFFEID) || name != strings.ToLower(name):
		return errors.New("may hold only lower-case letters, digits, dots, dashes and underscores")
	case strings.Contains("."+name+".", ".."): // X.509 parsers refuse such a host
		return errors.New("starts or ends with a dot, or has two in a row")
	}
	return nil
}

func notInSPIFFEID(c rune) bool { return c != '.' && c != '-' && !isWordCharacter(c) }

// trustDomains has the first use of a signer for each trust domain.
type trustDomains map[string]signerUse

// check warns of tasks that would not trust one another, though their IDs say that they do.
func (seen trustDomains) check(use signerUse, r *report) {
	if use.svid == nil || use.svid.TrustDomain == "" {
		return
	}
	if first, known := seen[use.svid.TrustDomain]; !known {
		seen[use.svid.TrustDomain] = use
	} else if first.name != use.name {
		r.warnf(use.at, ruleTrustDomainHasTwoSigners, "The trust domain %q has the signer %q here and %q at %s, so these tasks will not trust each other's certificates.",
			use.svid.TrustDomain, use.name, first.name, place(first.at))
	}
}
