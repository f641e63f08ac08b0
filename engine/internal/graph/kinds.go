package graph

import (
	"github.com/reconcile/reconcile/engine/internal/kinds/bundle"
	"github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/identity"
	"github.com/reconcile/reconcile/engine/internal/kinds/registryauth"
	"github.com/reconcile/reconcile/engine/internal/kinds/service"
	"github.com/reconcile/reconcile/engine/internal/kinds/template"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// kinds is every kind of input that a task can have. Where two set the same
// variable, the later wins.
func kinds(v *vault.Vault) []resource.Kind {
	return []resource.Kind{
		identity.Inputs,
		certificate.Inputs,
		bundle.Inputs,
		v.Inputs,
		registryauth.Inputs,
		template.Inputs,
	}
}

// addSources says who answers each kind of query.
func (g *Graph) addSources() {
	env, v := g.env, g.vault
	fromConsul := consul.Source(env, g.config.Consul, g.Loop.Poke)
	env.Sources = map[query.Kind]resource.Source{
		query.Identity:    identity.Source,
		query.Certificate: certificate.Source,
		query.VaultRead:   v.Source,
		query.VaultWrite:  v.Source,
		query.VaultList:   v.Source,
		query.VaultPKI:    v.Source,

		query.Variable:     variable.Source(env),
		query.VariableList: variable.Source(env),
		query.Service:      service.Source(env),
		query.Services:     service.Source(env),

		query.ConsulKey:      fromConsul,
		query.ConsulTree:     fromConsul,
		query.ConsulService:  fromConsul,
		query.ConsulServices: fromConsul,
	}
}
