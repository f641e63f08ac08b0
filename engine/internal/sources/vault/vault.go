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
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const (
	loginKind  = "vault"
	secretKind = "secret"
	listKind   = "secrets"

	tokenPath = "secrets/vault_token"
)

// Vault makes the nodes of one engine, which share its connections.
type Vault struct {
	env    *resource.Env
	config Config
	graph  Graph
	client *client
	began  time.Time

	readers  readers
	subjects sync.Map // of *subject, by address
	warned   sync.Map // the addresses of which it has been said that Vault will not revoke

	// refused holds, by the address of a login, the ID of a token that one of its
	// readers found Vault to know no longer.
	refused sync.Map

	// relogged holds the same for calls of other packages, until one succeeds.
	relogged sync.Map
}

// Graph is what a Vault needs to know of the nodes around its own.
type Graph struct {
	Tasks func() []loop.Address // every task, also those that have left their jobs
	Wake  func(addresses ...loop.Address)
}

// New returns a Vault that contacts nothing until one of its nodes has to.
func New(env *resource.Env, config Config, graph Graph) *Vault {
	return &Vault{
		env: env, config: config, graph: graph, client: &client{config.Server, env.Now}, began: env.Now(),
		readers: readers{asked: map[loop.Address]map[loop.Address]bool{}, siblings: map[loop.Address][]loop.Address{}},
	}
}

// untilTick returns the time to the next multiple of period. Secrets that are read again
// on the same tick, and were changed together, cost a task one action.
func (v *Vault) untilTick(now time.Time, period time.Duration) time.Duration {
	return period - (now.Sub(v.began)%period+period)%period
}

// Source is the [resource.Source] of every kind of Vault query.
func (v *Vault) Source(t *resource.Task, q query.Query) loop.Demand {
	r, kind, suffix := request{verb: Read, path: strings.Trim(q.Path, "/")}, secretKind, ""
	switch q.Kind {
	case query.VaultList:
		r.verb, kind = List, listKind
	case query.VaultWrite, query.VaultPKI:
		// These are one request, so that a key from one matches a certificate from the other.
		if r.verb, r.args = Write, q.Args; r.args == "" {
			r.args = "{}"
		}
		suffix = "@" + v.env.Store.Digest("vault arguments", []byte(r.args))[:16]
	}

	token, addressOf := v.engineToken(), loop.NewAddress
	if t.Spec.Vault != nil {
		token, addressOf = loop.Demand{Address: loginAddress(t)}, t.Address.Child
	}
	address := addressOf(kind, r.path+suffix)
	if q.Alias != "" && !v.hasMade(address, r) {
		address = addressOf(kind, q.Alias+suffix)
	}
	if v.readers.add(address, t.Address) {
		v.graph.Wake(address) // to put it on record
	}
	return loop.Demand{Address: address, Kind: secretKind, New: func() loop.Node {
		return &secret{vault: v, env: v.env, address: address, request: r, alias: q.Alias, token: token, jitter: t.RenewAt}
	}}
}

// hasMade reports whether the record at an address holds what asking again would replace.
// A request with an alias stays at that address, so that its task is not disturbed.
func (v *Vault) hasMade(address loop.Address, r request) bool {
	var stored record
	found, _ := v.get(resource.SourcePrefix+string(address), &stored) // its node reports a store that fails
	return found && (stored.Lease.ID != "" || r.verb == Write)
}

func loginAddress(t *resource.Task) loop.Address { return t.Address.Child(loginKind, "") }
