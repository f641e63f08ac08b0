package jobspec

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// KeyType is the kind and size of a private key.
type KeyType string

// The key types.
const (
	ECDSAP256 KeyType = "ecdsa-p256"
	ECDSAP384 KeyType = "ecdsa-p384"
	Ed25519   KeyType = "ed25519"
	RSA2048   KeyType = "rsa-2048"
	RSA4096   KeyType = "rsa-4096"
)

const keyTypeArg = "key_type:ecdsa-p256|ecdsa-p384|ed25519|rsa-2048|rsa-4096"

// Signer is a signer block. It is generated, read from CertFile and KeyFile, or [Outside].
type Signer struct {
	Name       string
	TTL        time.Duration
	RenewAfter time.Duration // at most 80% of TTL
	KeyType    KeyType
	CertFile   string // absolute
	KeyFile    string // absolute
	Outside
	Range hcl.Range
}

var signerSchema = &blockSchema{
	label:  labelRequired,
	args:   "ttl:duration renew_after:duration cert_file:name key_file:name " + keyTypeArg,
	public: "cert_file key_file",
	blocks: outsideBlocks,
}

const signerTTL = 365 * 24 * time.Hour

var (
	ruleCertificateOutlastsItsSigner = NewRule("certificate-outlasts-its-signer", "Certificate outlasts its signer")
	ruleConflictingArguments         = NewRule("conflicting-arguments", "Conflicting arguments")
	ruleRenewAfterIsTooLate          = NewRule("renew-after-is-too-late", "renew_after is too late")
	ruleSignersDisagree              = NewRule("signers-disagree", "Signers disagree")
	ruleUnknownSigner                = NewRule("unknown-signer", "Unknown signer")
)

func (l *loader) signer(n *node) *Signer {
	s := &Signer{Name: n.label(), Range: n.rng}
	if len(n.blocks) > 0 {
		s.Outside = l.outside(n)
		return s
	}
	if !n.has("cert_file") && !n.has("key_file") {
		s.TTL, s.RenewAfter = l.lifetime(n, signerTTL)
		l.checkRenewAfter(n, s.RenewAfter)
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

// lifetime reads ttl and renew_after.
func (r *report) lifetime(n *node, fallback time.Duration) (ttl, renewAfter time.Duration) {
	ttl = r.atLeast(n, "ttl", fallback, minTTL)
	return ttl, min(r.atLeast(n, "renew_after", ttl/3*2, time.Second), ttl/5*4)
}

// checkRenewAfter warns if lifetime has brought renew_after forward.
func (r *report) checkRenewAfter(n *node, renewAfter time.Duration) {
	if n.duration("renew_after", 0) > renewAfter && !n.attr("ttl").failed() {
		r.warnf(n.at("renew_after"), ruleRenewAfterIsTooLate, "Renewal comes at 80%% of the ttl at the latest, which is after %s.", formatDuration(renewAfter))
	}
}

// signerUse is a place where a block names a signer.
type signerUse struct {
	name string
	at   hcl.Range

	// The certificate that it is to sign, if any, and its block.
	cert *Certificate
	node *node

	// svid is set if that certificate is a spiffe block's.
	svid *SPIFFE
}

// usesSigners records the signers in a list. They are checked once all files are loaded.
func (d *decoder) usesSigners(n *node, list string) []string {
	all := n.words(list)
	for i, name := range all {
		d.usesSigner(signerUse{name: name, at: n.itemAt(list, i)})
	}
	return all
}

func (d *decoder) usesSigner(use signerUse) {
	if d.instance == nil { // no signer's name waits for run time
		d.signers = append(d.signers, use)
	}
}

// check checks a use against its signer, which is nil if no file declares it.
func (use signerUse) check(s *Signer, r *report) {
	if s != nil && s.IsOutside() {
		use.checkOutside(s, r)
	}
	if use.cert == nil {
		return
	}
	// How long an outside signer's leaves last is not known, unless a ttl is asked for.
	if (s != nil && !s.IsOutside()) || use.node.has("ttl") {
		r.checkRenewAfter(use.node, use.cert.RenewAfter)
	}
	if s != nil && s.TTL != 0 && use.cert.TTL > s.TTL && !use.node.attr("ttl").failed() {
		r.warnf(use.node.at("ttl"), ruleCertificateOutlastsItsSigner, "Its ttl is %s and that of the signer %q is %s, so it will be cut short to the signer's end.",
			formatDuration(use.cert.TTL), s.Name, formatDuration(s.TTL))
	}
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
	settleNamespaces(jobs, declared, r)
	var builtIn *Signer
	if declared[defaultName] == nil {
		builtIn = &Signer{Name: defaultName, KeyType: ECDSAP256}
		builtIn.TTL, builtIn.RenewAfter = r.lifetime(nil, signerTTL)
		declared[defaultName] = builtIn
	}
	domains := trustDomains{}
	for _, job := range jobs {
		needsBuiltIn := false
		for _, g := range job.Groups {
			for _, t := range g.Tasks {
				for _, use := range t.source.claims.signers {
					s := declared[use.name]
					use.check(s, r)
					domains.check(use, r)
					if s == nil && complete {
						r.errorf(use.at, ruleUnknownSigner, "No job declares a signer %q.%s", use.name, r.suggest(use.name, maps.Keys(declared)))
					}
					needsBuiltIn = needsBuiltIn || s != nil && s == builtIn
				}
			}
		}
		if needsBuiltIn {
			s := *builtIn
			s.Range = job.Range
			job.Signers = append(job.Signers, &s)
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
		"its CA":      !reflect.DeepEqual(a.Outside, b.Outside),
	}
	maps.DeleteFunc(differs, func(_ string, differs bool) bool { return !differs })
	return strings.Join(slices.Sorted(maps.Keys(differs)), ", ")
}
