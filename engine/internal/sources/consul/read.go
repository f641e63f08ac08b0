package consul

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// read sends a query. What Consul gives in no fixed order is sorted, so that the
// same content is the same answer.
func (c *connection) read(q query.Query, options *api.QueryOptions) (answer query.Answer, _ *api.QueryMeta, _ error) {
	switch q.Kind {
	case query.ConsulKey:
		pair, meta, err := c.KV().Get(q.Path, options)
		if answer.Absent = pair == nil; pair != nil {
			answer.Text = pair.Value
		}
		return answer, meta, err

	case query.ConsulTree:
		pairs, meta, err := c.KV().List(q.Path, options)
		for _, p := range pairs {
			if p != nil {
				answer.Pairs = append(answer.Pairs, query.Pair{
					Path: p.Key, Value: p.Value, Flags: p.Flags,
					CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex, LockIndex: p.LockIndex, Session: p.Session,
				})
			}
		}
		return answer, meta, err

	case query.ConsulNode:
		return c.readNode(q, options)

	case query.ConsulNodes:
		return c.readNodes(q, options)

	case query.ConsulService:
		entries, meta, err := c.Health().Service(q.Path, q.Tag, false, options)
		for _, e := range entries {
			if e != nil && e.Node != nil && e.Service != nil {
				answer.Instances = append(answer.Instances, instance(e))
			}
		}
		if q.Near == "" {
			slices.SortFunc(answer.Instances, func(a, b query.Instance) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
		}
		return answer, meta, err
	}

	services, meta, err := c.Catalog().Services(options)
	for _, name := range slices.Sorted(maps.Keys(services)) {
		answer.Catalog = append(answer.Catalog, query.CatalogEntry{Name: name, Tags: slices.Sorted(slices.Values(services[name]))})
	}
	return answer, meta, err
}

func instance(e *api.ServiceEntry) query.Instance {
	checks := slices.DeleteFunc(e.Checks, func(c *api.HealthCheck) bool { return c == nil })
	in := query.Instance{
		ID: e.Service.ID, Name: e.Service.Service, Address: e.Service.Address, Port: e.Service.Port,
		Tags: slices.Sorted(slices.Values(e.Service.Tags)), Meta: e.Service.Meta, Status: checks.AggregatedStatus(),
		Node: e.Node.Node, NodeID: e.Node.ID, NodeAddress: e.Node.Address, NodeTaggedAddresses: e.Node.TaggedAddresses, NodeMeta: e.Node.Meta,
		Weights: query.Weights(e.Service.Weights), TaggedAddresses: map[string]query.Endpoint{},
	}
	for name, address := range e.Service.TaggedAddresses {
		in.TaggedAddresses[name] = query.Endpoint(address)
	}
	for _, c := range checks {
		in.Checks = append(in.Checks, query.Check{
			Node: c.Node, CheckID: c.CheckID, Name: c.Name, Status: c.Status, Notes: c.Notes, Output: c.Output,
			ServiceID: c.ServiceID, ServiceName: c.ServiceName, ServiceTags: c.ServiceTags, Type: c.Type, Namespace: c.Namespace, Partition: c.Partition,
		})
	}
	return in
}
