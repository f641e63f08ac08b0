package consul

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// authorizePath tells any token what it may do. Consul's own web page relies on it,
// but it is not a promised API, so a server that lacks it is no failure.
const authorizePath = "/v1/internal/acl/authorize"

// checkACLs returns nil if an answer can be believed to be whole. Consul refuses a list by
// leaving out what may not be read, and not every version says that it did.
func (c *connection) checkACLs(ctx context.Context, q query.Query, answer query.Answer, meta *api.QueryMeta) *failure {
	hidden := meta.ResultsFilteredByACLs
	if hidden && q.Kind == query.ConsulTree && !strings.HasSuffix(q.Path, "/") {
		// The prefix "app" also matches "app-secrets/", which is not part of the folder.
		options := &api.QueryOptions{Datacenter: q.Datacenter, AllowStale: true}
		_, inside, err := c.KV().List(q.Path+"/", options.WithContext(ctx))
		if err != nil {
			return c.explain(q, err)
		}
		hidden = inside.ResultsFilteredByACLs
	}
	empty := len(answer.Pairs)+len(answer.Instances)+len(answer.Catalog)+len(answer.Nodes) == 0
	switch {
	case q.Kind == query.ConsulKey:
	case hidden && empty:
		return c.denied(q, "its ACLs hide every result")
	case hidden:
		return c.denied(q, "its ACLs hide some of the results")
	case empty:
		return c.checkEmpty(ctx, q)
	}
	return nil
}

// checkEmpty returns nil if the token would see what an empty list lacks.
func (c *connection) checkEmpty(ctx context.Context, q query.Query) *failure {
	lacks, err := "", error(nil)
	switch q.Kind {
	case query.ConsulServices:
		// A catalog holds Consul itself, but for a moment after its first start.
		lacks, err = "read on any service that exists", c.mayRead(ctx, q, "service", "consul")
	case query.ConsulNodes:
		lacks, err = "read on any node", c.seesNodes(ctx, q)
	case query.ConsulNode:
		if lacks = "read on that node"; q.Path != "" {
			err = c.mayRead(ctx, q, "node", q.Path)
		} else {
			err = c.seesNodes(ctx, q)
		}
	case query.ConsulTree:
		lacks = "read on that prefix"
		err = c.mayRead(ctx, q, "key", q.Path, strings.TrimSuffix(q.Path, "/")+"/")
	default:
		lacks = "read on that service"
		if err = c.mayRead(ctx, q, "service", q.Path); err == nil {
			lacks, err = "read on any node", c.seesNodes(ctx, q)
		}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errMayNot):
		return c.denied(q, "it lacks "+lacks)
	}
	return c.explain(q, err)
}

var errMayNot = errors.New("not allowed")

// mayRead returns errMayNot if Consul says that the token may read none of the names.
func (c *connection) mayRead(ctx context.Context, q query.Query, resource string, names ...string) error {
	type right struct {
		Resource, Segment, Access string
		Allow                     bool `json:",omitempty"`
	}
	var asked, answered []right
	for _, name := range names {
		asked = append(asked, right{Resource: resource, Segment: name, Access: "read"})
	}
	_, err := c.Raw().Write(authorizePath, asked, &answered, (&api.WriteOptions{Datacenter: q.Datacenter}).WithContext(ctx))
	if answer, ok := errors.AsType[api.StatusError](err); ok && answer.Code < http.StatusInternalServerError && answer.Code != http.StatusTooManyRequests {
		return nil
	}
	if err == nil && slices.Equal(asked, answered) {
		return errMayNot
	}
	return err
}

// seesNodes returns errMayNot if the token may read no node, which hides every instance.
func (c *connection) seesNodes(ctx context.Context, q query.Query) error {
	if err := c.mayRead(ctx, q, "node", ""); !errors.Is(err, errMayNot) {
		return err
	}
	nodes, _, err := c.Catalog().Nodes((&api.QueryOptions{Datacenter: q.Datacenter, AllowStale: true}).WithContext(ctx))
	if err == nil && len(nodes) == 0 {
		return errMayNot
	}
	return err
}
