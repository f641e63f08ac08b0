package consul

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

func nodeOf(n *api.Node) query.Node {
	return query.Node{ID: n.ID, Node: n.Node, Address: n.Address, Datacenter: n.Datacenter, TaggedAddresses: n.TaggedAddresses, Meta: n.Meta}
}

func (c *connection) readNodes(q query.Query, options *api.QueryOptions) (answer query.Answer, _ *api.QueryMeta, _ error) {
	nodes, meta, err := c.Catalog().Nodes(options)
	for _, n := range nodes {
		if n != nil {
			answer.Nodes = append(answer.Nodes, nodeOf(n))
		}
	}
	if q.Near == "" {
		slices.SortFunc(answer.Nodes, func(a, b query.Node) int { return cmp.Compare(a.Node, b.Node) })
	}
	return answer, meta, err
}

// readNode reads the agent's own node if the query names none.
func (c *connection) readNode(q query.Query, options *api.QueryOptions) (answer query.Answer, _ *api.QueryMeta, _ error) {
	var self struct{ Config struct{ NodeName string } }
	if q.Path == "" {
		// The client's own call for this takes no context.
		if _, err := c.Raw().Query("/v1/agent/self", &self, queryOptions(options.Context())); err != nil {
			return answer, nil, err
		}
	}
	found, meta, err := c.Catalog().Node(cmp.Or(q.Path, self.Config.NodeName), options)
	if answer.Absent = found == nil || found.Node == nil; answer.Absent {
		return answer, meta, err
	}
	answer.Nodes = []query.Node{nodeOf(found.Node)}
	for _, id := range slices.Sorted(maps.Keys(found.Services)) {
		if s := found.Services[id]; s != nil {
			answer.Instances = append(answer.Instances, query.Instance{
				ID: s.ID, Name: s.Service, Address: s.Address, Port: s.Port, Tags: slices.Sorted(slices.Values(s.Tags)), Meta: s.Meta,
			})
		}
	}
	return answer, meta, err
}
