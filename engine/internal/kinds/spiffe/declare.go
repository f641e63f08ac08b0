package spiffe

import (
	"github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

const kind = "spiffe"

// Kind returns the spiffe block. Sockets may be nil if no node is built.
func Kind(sockets *Sockets) resource.Kind {
	return resource.Kind{Name: kind, Declare: sockets.declare, Facts: facts}
}

func (s *Sockets) declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range jobspec.Blocks[jobspec.SPIFFE](t) {
		d := resource.Declaration{
			Range: spec.Range, EnvName: jobspec.SPIFFEVariable, Served: true,
			Needs:  append(signer.Needs(spec.Leaf.Trust), resource.Need{Shared: tokenkey.Address(tokenkey.SVIDAlgorithm)}),
			Fields: func(sheet fields.Sheet) { describe(sheet, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{
					Leaf:    certificate.InMemory(env, t, address, spec.Leaf),
					sockets: s, env: env, task: t, address: address, spec: spec, parsed: map[string]parsed{},
				}
			},
		}
		for _, f := range spec.Federations {
			if f.File != "" {
				d.Needs = append(d.Needs, resource.NeedFile("file", f.File, f.FileRange))
			}
			if f.CAFile != "" {
				d.Needs = append(d.Needs, resource.NeedFile("ca_file", f.CAFile, f.CAFileRange))
			}
			if f.URL != "" {
				d.Needs = append(d.Needs, resource.Need{Query: federationQuery(f.TrustDomain)})
			}
		}
		all = append(all, d)
	}
	return all
}

func describe(s fields.Sheet, spec *jobspec.SPIFFE) {
	s.Plain("id", spec.ID)
	s.Plain("signer", spec.Leaf.Signer)
	s.Texts("dns_names", spec.Leaf.DNSNames)
	s.Duration("ttl", spec.Leaf.TTL)
	s.Duration("jwt_ttl", spec.JWTTTL)
	for _, f := range spec.Federations {
		at := "federate." + f.TrustDomain + "."
		s.Text(at+"file", f.File)
		s.Text(at+"url", f.URL)
		s.Text(at+"endpoint_id", f.EndpointID)
		s.Text(at+"ca_file", f.CAFile)
	}
}

func facts(v *resource.Value) []resource.Fact {
	if v.Socket == nil {
		return nil
	}
	all := append([]resource.Fact{{Name: "SPIFFE ID", Value: v.Socket.ID}, {Name: "Socket", Value: v.Socket.Path}}, certificate.Kind.Facts(v)...)
	for _, line := range v.Socket.Summary() {
		all = append(all, resource.Fact{Name: "Streams", Value: line})
	}
	return all
}
