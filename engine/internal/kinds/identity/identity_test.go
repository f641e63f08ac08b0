package identity

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

func nodeOf(spec jobspec.Identity) *node {
	t := &resource.Task{
		Job: &jobspec.Job{ID: "j", Name: "j", Namespace: "ns", Region: "eu"}, Group: &jobspec.Group{Label: "g", Name: "g"},
		Spec: &jobspec.Task{Name: "t", Vault: &jobspec.Vault{Role: "app", Namespace: "team"}},
	}
	return &node{Output: resource.NewOutput[issuance](new(resource.Env), t, ""), spec: &spec}
}

func TestOnlyTokensForVaultNameItsRole(t *testing.T) {
	want := nodeOf(jobspec.Identity{Name: "vault_default"}).wanted()
	must.Eq(t, "eu:ns:j:g:t:vault_default", want.Subject)
	must.Eq(t, vaultClaims{"app", "team"}, want.vaultClaims)
	must.Eq(t, vaultClaims{}, nodeOf(jobspec.Identity{Name: "other"}).wanted().vaultClaims)
}

func TestNewDefaultsWaitForTheRenewalAndEditsDoNot(t *testing.T) {
	earlier := issuance{Algorithm: jobspec.ES256, Subject: "global:ns:j:g:t:vault_default"}
	spec := jobspec.Identity{Name: "vault_default", Algorithm: jobspec.RS256, Audience: []string{"a"}}
	must.False(t, nodeOf(spec).edited(earlier))
	current := nodeOf(spec).wanted()
	must.False(t, nodeOf(spec).edited(current))

	for name, edit := range map[string]func(*node){
		"algorithm": func(n *node) { n.spec.AlgorithmStated = true },
		"audience":  func(n *node) { n.spec.AudienceStated = true },
		"namespace": func(n *node) { n.Task.Job.Namespace = "other" },
	} {
		n := nodeOf(spec)
		edit(n)
		must.True(t, n.edited(earlier), must.Sprint(name))
	}
	for name, edit := range map[string]func(*node){
		"algorithm": func(n *node) { n.spec.Algorithm = jobspec.ES256 },
		"region":    func(n *node) { n.Task.Job.Region = "us" },
		"role":      func(n *node) { n.Task.Spec.Vault.Role = "other" },
	} {
		n := nodeOf(spec)
		edit(n)
		must.True(t, n.edited(current), must.Sprint(name))
	}
}
