package jobspec

import (
	"slices"
	"strings"
	"time"
)

// VaultSigner is the vault block of a signer: a role of a PKI secrets engine.
type VaultSigner struct {
	Mount string `json:"mount"`
	Role  string `json:"role"`

	// Issuer, if set, names the issuer that signs in place of the role's.
	Issuer string `json:"issuer,omitempty"`

	// Namespace is the mount's. Unless it was written, it is that of the vault blocks of
	// the tasks that use the signer.
	Namespace string `json:"namespace,omitempty"`
}

var vaultSignerSchema = &blockSchema{args: "mount:name +role:name issuer:name namespace:name"}

var ruleSignerNamespaceUnclear = NewRule("signer-namespace-unclear", "Signer's namespace is unclear")

func (l *loader) vaultSigner(n *node) *VaultSigner {
	v := &VaultSigner{
		Mount: strings.Trim(n.word("mount", "pki"), "/"), Role: n.word("role", ""), Issuer: n.word("issuer", ""),
		Namespace: n.word("namespace", ""),
	}
	if slices.ContainsFunc(strings.Split(v.Mount, "/"), notVaultName) {
		l.errorf(n.at("mount"), ruleInvalidValue, "mount: a path such as \"pki\" or \"pki/issuing\" is required.")
	}
	for _, name := range []string{"role", "issuer"} {
		if value := n.word(name, ""); value != "" && notVaultName(value) {
			l.errorf(n.at(name), ruleInvalidValue, "%s: its name alone is required, such as \"web\".", name)
		}
	}
	return v
}

// notVaultName reports whether text cannot be one element of a path in Vault.
func notVaultName(text string) bool {
	return text == "" || text == "." || text == ".." || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || strings.ContainsRune(`/?#%\`, c) })
}

func (*VaultSigner) checkCertificate(use signerUse, r *report) {
	if use.cert.Stated.TTL%time.Second != 0 {
		r.errorf(use.node.at("ttl"), ruleInvalidValue, "ttl: Vault counts in whole seconds.")
	}
}

// settleNamespaces gives each Vault signer that names no namespace that of the tasks which
// log in to have it sign. Its roots are read with no login, and must come from the same mount.
func settleNamespaces(jobs []*Job, declared map[string]*Signer, r *report) {
	found := map[string]string{} // by signer
	for _, job := range jobs {
		for _, g := range job.Groups {
			for _, t := range g.Tasks {
				for _, use := range t.source.claims.signers {
					if s := declared[use.name]; use.cert == nil || t.Vault == nil || s == nil || s.Vault == nil || s.Vault.Namespace != "" {
						continue
					}
					if other, seen := found[use.name]; strings.Contains(t.Vault.Namespace, "${") || (seen && other != t.Vault.Namespace) {
						r.errorf(use.at, ruleSignerNamespaceUnclear, "The tasks that use the signer %q log in to different namespaces. Write its mount's namespace in its vault block.", use.name)
					} else {
						found[use.name] = t.Vault.Namespace
					}
				}
			}
		}
	}
	for _, job := range jobs {
		for _, s := range job.Signers {
			if namespace := found[s.Name]; namespace != "" && s.Vault != nil {
				s.Vault.Namespace = namespace
			}
		}
	}
}
