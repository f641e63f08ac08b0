package dialect

import (
	"maps"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// parseNode reads "NAME@DATACENTER", where either may be left out.
func parseNode(q *query.Query, args []string) error {
	if q.Path, q.Datacenter, _ = strings.Cut(strings.TrimSpace(strings.Join(args, "")), "@"); strings.Contains(q.Path, "?") {
		return errScope
	} else if strings.Contains(q.Path, "/") || strings.HasPrefix(q.Path, ".") {
		return refusal("the argument is not the name of a node")
	}
	return nil
}

// parseNodes reads "@DATACENTER~NEAR", likewise.
func parseNodes(q *query.Query, args []string) error {
	rest, near, _ := strings.Cut(strings.Join(args, ""), "~")
	q.Near = near
	return parseCatalog(q, []string{rest})
}

type catalogNode struct {
	Node     query.Node
	Services []nodeService
}

type nodeService struct {
	ID, Service string
	Tags        []string
	Meta        map[string]string
	Port        int
	Address     string
}

func cloneNode(n query.Node) query.Node {
	n.TaggedAddresses, n.Meta = maps.Clone(n.TaggedAddresses), maps.Clone(n.Meta)
	return n
}

func shapeNode(_ query.Query, a query.Answer, _ []string) (any, error) {
	if len(a.Nodes) != 1 {
		return nil, errMalformed
	}
	node := catalogNode{cloneNode(a.Nodes[0]), []nodeService{}}
	for _, s := range a.Instances {
		node.Services = append(node.Services, nodeService{s.ID, s.Name, sorted(s.Tags), maps.Clone(s.Meta), s.Port, s.Address})
	}
	return node, nil
}

func shapeNodes(_ query.Query, a query.Answer, _ []string) (any, error) {
	list := []query.Node{}
	for _, n := range a.Nodes {
		list = append(list, cloneNode(n))
	}
	return list, nil
}
