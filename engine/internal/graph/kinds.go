package graph

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/kinds/artifact"
	"github.com/reconcile/reconcile/engine/internal/kinds/bundle"
	"github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/check"
	"github.com/reconcile/reconcile/engine/internal/kinds/confirm"
	"github.com/reconcile/reconcile/engine/internal/kinds/identity"
	"github.com/reconcile/reconcile/engine/internal/kinds/payload"
	"github.com/reconcile/reconcile/engine/internal/kinds/registryauth"
	"github.com/reconcile/reconcile/engine/internal/kinds/secretblock"
	"github.com/reconcile/reconcile/engine/internal/kinds/service"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/order"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/vaultpki"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/kinds/template"
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// kinds is every kind of input that a task can have. Where two set the same
// variable, the later wins.
func kinds(v *vault.Vault, sockets *spiffe.Sockets, cache *artifact.Cache) []resource.Kind {
	return []resource.Kind{
		artifact.Kind(cache),
		identity.Kind,
		certificate.Kind,
		bundle.Kind,
		spiffe.Kind(sockets),
		vault.Kind(v),
		registryauth.Kind,
		payload.Kind,
		secretblock.Kind,
		template.Kind,
	}
}

// The kinds below are no inputs of a task, so each has its own place in a compile.

// sharedNodes returns what tasks need and the whole host shares.
func (c *compiler) sharedNodes() (specs []loop.Spec) {
	declared, jobs := map[loop.Address]bool{}, slices.Concat(c.jobs.List, c.launching.pinned)
	for job, spec := range signer.Declared(jobs) {
		address, sheet := signer.Address(spec.Name), c.summaries.Sheet(job)
		if signer.Describe(sheet, spec); spec.IsOutside() {
			c.outsideCA(spec).Describe(sheet)
		}
		c.summaries.AddShared(address, sheet)
		specs, declared[address] = append(specs, c.signerNodes(spec)...), true
	}
	withTokens := new(jobspec.Group) // the leaving tasks that have any
	for _, def := range c.definitions[c.staying:] {
		for _, spec := range def.Task.Job.Signers {
			address := signer.Address(spec.Name)
			if !declared[address] && slices.ContainsFunc(def.Inputs, func(in resource.Input) bool { return slices.Contains(in.Inputs, address) }) {
				for _, node := range c.signerNodes(spec) {
					specs, c.leftovers.nodes = append(specs, node), append(c.leftovers.nodes, node.Address)
				}
				declared[address] = true
			}
		}
		if tokenkey.UsedBy(def.Task.Spec) {
			withTokens.Tasks = append(withTokens.Tasks, def.Task.Spec)
		}
	}
	keys := tokenkey.Nodes(c.env, append(slices.Clip(jobs), &jobspec.Job{Groups: []*jobspec.Group{withTokens}}), c.config.IssuerKeyTTL)
	if g := c.Graph; len(withTokens.Tasks) > 0 {
		for _, key := range keys {
			c.leftovers.nodes = append(c.leftovers.nodes, key.Address)
		}
		c.leftovers.without = func() []loop.Spec { return tokenkey.Nodes(g.env, jobs, g.config.IssuerKeyTTL) }
	}
	return append(specs, keys...)
}

// outsideCA returns the client of an outside signer. It contacts no one.
func (g *Graph) outsideCA(spec *jobspec.Signer) (ca signer.CA) {
	if spec.Vault != nil {
		ca = vaultpki.New(g.vault, spec.Vault)
	}
	if spec.ACME != nil {
		ca = acme.New(g.env, spec.ACME)
	}
	return ca
}

func (g *Graph) signerNodes(spec *jobspec.Signer) []loop.Spec {
	if !spec.IsOutside() {
		return []loop.Spec{signer.New(g.env, spec)}
	}
	ca := g.outsideCA(spec)
	if g.config.ReplaceCA != nil {
		ca = g.config.ReplaceCA(ca)
	}
	return []loop.Spec{signer.NewOutside(g.env, spec, ca), order.NewSweeper(g.env, spec.Name)}
}

// addChecks adds what says whether a task is healthy, and presents its certificates.
func (c *compiler) addChecks(def *task.Definition) {
	for _, spec := range check.New(c.Tasks, c.config.Prober, def) {
		c.specs, def.Checks = append(c.specs, spec), append(def.Checks, spec.Address)
	}
	for _, in := range def.Inputs {
		for i := range in.Confirms {
			c.specs = append(c.specs, confirm.New(c.env, c.config.Dialer, def.Task, in, i))
		}
	}
}

// addServices comes after all tasks, as several may stand behind one service.
func (c *compiler) addServices() {
	c.specs = slices.Concat(c.specs, service.New(c.env, c.definitions), c.registrar.Nodes(c.definitions))
}

// describeServices adds a task's services and checks to its own settings.
func describeServices(s fields.Sheet, t *jobspec.Task) {
	service.Describe(s, t)
	check.Describe(s, t)
}

// addSources says who answers each kind of query.
func (g *Graph) addSources() {
	env, v := g.env, g.vault
	fromConsul := consul.Source(env, g.config.Consul, g.Loop.Poke)
	env.Sources = map[query.Kind]resource.Source{
		query.Variable:     variable.Source(env),
		query.VariableList: variable.Source(env),
		query.Service:      service.Source(env),
		query.Services:     service.Source(env),

		query.ConsulKey:      fromConsul,
		query.ConsulTree:     fromConsul,
		query.ConsulService:  fromConsul,
		query.ConsulServices: fromConsul,
		query.ConsulNode:     fromConsul,
		query.ConsulNodes:    fromConsul,
	}
	for _, kind := range vault.Queries {
		env.Sources[kind] = v.Source
	}
	for _, kind := range kinds(v, g.Sockets, g.artifacts) {
		env.Sources[query.Kind(kind.Name)] = blockSource
	}
}
