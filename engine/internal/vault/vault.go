// Package vault is the source for Vault and OpenBao, and the vault block. It owns
// the tokens that tasks log in for, the secrets that are read with them, and the
// leases of both: it renews them, replaces them before they end, and revokes
// them once they are replaced or their tasks have ended, and no process holds them.
package vault

import (
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	loginKind  = "vault"
	secretKind = "secret"

	tokenPath = "secrets/vault_token"
)

// Vault makes the nodes of one engine, which share its connections.
type Vault struct {
	env    *resource.Env
	graph  Graph
	client *client
	began  time.Time

	readers  readers
	subjects sync.Map // of *subject, by address
	warned   sync.Map // the addresses of which it has been said that Vault will not revoke

	// refused holds, by the address of a login, the ID of a token that one of its
	// readers found Vault to know no longer.
	refused sync.Map
}

// Graph is what a Vault needs to know of the nodes around its own.
type Graph struct {
	Tasks func() []string // every task, also those that have left their jobs
	Wake  func(addresses ...string)
}

// New returns a Vault that contacts nothing until one of its nodes has to.
func New(env *resource.Env, graph Graph) *Vault {
	return &Vault{
		env: env, graph: graph, client: newClient(env.Now), began: env.Now(),
		readers: readers{asked: map[string]map[string]bool{}, siblings: map[string][]string{}},
	}
}

// untilTick returns the time to the next multiple of period. Secrets that are read again
// on the same tick, and were changed together, cost a task one action.
func (v *Vault) untilTick(now time.Time, period time.Duration) time.Duration {
	return period - (now.Sub(v.began)%period+period)%period
}

// Inputs is the [resource.Kind] of the vault block.
func (v *Vault) Inputs(env *resource.Env, t *resource.Task) []resource.Input {
	v.readers.define(t)
	spec := t.Spec.Vault
	if spec == nil {
		return nil
	}
	n := &login{Keeper: resource.Keeper[session]{Env: env, Task: t, Address: loginAddress(t)}, vault: v, spec: spec}
	in := resource.Input{
		Spec:   loop.Spec{Address: n.Address, Kind: loginKind, Node: n, Inputs: []string{n.identity()}},
		Change: spec.Change,
	}
	if spec.Env {
		in.InEnv, in.EnvName = true, "VAULT_TOKEN"
	}
	if !spec.DisableFile {
		in.Paths = []string{tokenPath}
	} else if !spec.Env {
		// A token that the task never sees is no reason to disturb it.
		in.Change = jobspec.ChangeMode{}
	}
	return []resource.Input{in}
}

// Source is the [resource.Source] of every kind of Vault query.
func (v *Vault) Source(t *resource.Task, q query.Query) loop.Demand {
	r := request{verb: read, path: strings.Trim(q.Path, "/")}
	name := secretKind + "." + r.path
	switch q.Kind {
	case query.VaultList:
		r.verb, name = list, "secrets."+r.path
	case query.VaultWrite, query.VaultPKI:
		// These are one request, so that a key from one matches a certificate from the other.
		if r.verb, r.args = write, q.Args; r.args == "" {
			r.args = "{}"
		}
		name += "@" + v.env.Store.Digest("vault arguments", []byte(r.args))[:16]
	}

	address, token := name, v.engineToken()
	if t.Spec.Vault != nil {
		address, token = t.Address+"/"+name, loop.Demand{Address: loginAddress(t)}
	}
	if v.readers.add(address, t.Address) {
		v.graph.Wake(address) // to put it on record
	}
	return loop.Demand{Address: address, Kind: secretKind, New: func() loop.Node {
		return &secret{vault: v, env: v.env, address: address, request: r, token: token, jitter: t.RenewAt}
	}}
}

func loginAddress(t *resource.Task) string { return t.Address + "/" + loginKind }
