package jobspec

import "time"

// Outside says which server signs for a signer. At most one field is set. Stores hold it
// as JSON, so a field may be added but not changed.
type Outside struct {
	ACME  *ACME        `json:"acme,omitempty"`
	Vault *VaultSigner `json:"vault,omitempty"`
}

// IsOutside reports whether another server signs.
func (o Outside) IsOutside() bool { return o != Outside{} }

// HasRoots reports whether the signer has roots that a task can be given to trust.
func (o Outside) HasRoots() bool { return !o.IsOutside() || o.Vault != nil }

// outsideBlocks are the blocks that make a signer an outside one.
var outsideBlocks = []nested{
	{"acme", acmeSchema},
	{"vault", vaultSignerSchema},
}

// Stated is what a certificate block itself says, with no defaults. An outside signer is
// asked for nothing else.
type Stated struct {
	TTL, RenewAfter time.Duration
	Usages, KeyType bool
}

var ruleSignerHasNoRoots = NewRule("signer-has-no-roots", "Signer has no roots")

func (l *loader) outside(n *node) (o Outside) {
	first := n.blocks[0]
	for _, b := range n.blocks[1:] {
		l.errorf(b.rng, ruleConflictingArguments, "A signer has one CA, and this one has its %s block already. Declare a second signer.", first.name)
	}
	for _, name := range []string{"ttl", "renew_after", "key_type", "cert_file", "key_file"} {
		if n.has(name) {
			l.errorf(n.at(name), ruleConflictingArguments, "%s is for a CA whose key is on this host, and this signer has its %s block.", name, first.name)
		}
	}
	if b := n.block("acme"); b != nil {
		o.ACME = l.acme(b)
	}
	if b := n.block("vault"); b != nil {
		o.Vault = l.vaultSigner(b)
	}
	return o
}

// checkOutside checks a use of an outside signer against what that can do.
func (use signerUse) checkOutside(s *Signer, r *report) {
	if use.cert == nil {
		if !s.HasRoots() {
			r.errorf(use.at, ruleSignerHasNoRoots, "The signer %q does not publish its roots. Those of a public CA are in the host's own trust store. For others, name a file in a ca_bundle block.", s.Name)
		}
		return
	}
	if use.svid != nil && !s.HasRoots() {
		r.errorf(use.at, ruleSignerHasNoRoots, "The signer %q does not publish its roots, and a trust domain needs them. Use a built-in signer, a CA of your own, or Vault.", s.Name)
		return
	}
	if s.ACME != nil {
		s.ACME.checkCertificate(use, r)
	}
	if s.Vault != nil {
		s.Vault.checkCertificate(use, r)
	}
}
