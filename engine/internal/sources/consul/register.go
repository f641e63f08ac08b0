package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// Entry is a service as the agent should have it.
type Entry struct {
	// Service has an ID that changes with its settings, and the present status of each
	// check. The Output of each check that has a TTL is in Outputs.
	Service *api.AgentServiceRegistration
	Outputs map[string]string

	// Slot starts the ID, and that of any earlier edition of the service.
	Slot string

	// Keep lets an earlier edition stand in for it. Wait says not to register it yet.
	Keep, Wait bool
}

// Agent keeps services in the agent that Consul's own variables describe. It remembers
// nothing of them, so it mends whatever has happened to either side.
type Agent struct{ client *client }

// NewAgent contacts nothing.
func NewAgent(log hclog.Logger) *Agent { return &Agent{newClient(log)} }

// Close closes the connections.
func (a *Agent) Close() { a.client.use()() }

// Sync makes the entries the agent's only services whose IDs start with prefix. One that
// the agent refuses does not hold up the others.
func (a *Agent) Sync(ctx context.Context, prefix string, entries []Entry) error {
	conn, err := a.client.connect()
	if err != nil {
		return misconfigured(err)
	}
	defer a.client.release(conn)
	s := &syncer{ctx: ctx, conn: conn}
	if s.run(prefix, entries); s.failures == nil {
		return nil
	}
	a.client.discard(conn)
	if more := len(s.failures) - 1; more > 0 {
		return fmt.Errorf("%w; %d more requests failed", s.failures[0], more)
	}
	return s.failures[0]
}

// syncer is one call of Sync.
type syncer struct {
	ctx      context.Context
	conn     *connection
	failures []*failure
	down     bool // the agent does not answer, so nothing more is tried
}

// do sends one request, and reports whether it succeeded.
func (s *syncer) do(what string, request func(context.Context) error) bool {
	if s.down {
		return false
	}
	ctx, cancel := context.WithTimeout(s.ctx, requestTimeout)
	defer cancel()
	err := request(ctx)
	if err == nil {
		return true
	}
	answer, answered := errors.AsType[api.StatusError](err)
	f := s.conn.explain(query.Query{}, err)
	if answered && f.class == refused {
		f = s.conn.refuses(what, s.conn.detail(answer))
	} else if answered && answer.Code <= http.StatusInternalServerError && answer.Code != http.StatusTooManyRequests {
		// Old agents answer 500 to a service that they find invalid.
		f = &failure{unusable, fmt.Sprintf("Consul could not %s: %s", what, s.conn.detail(answer))}
	}
	s.failures, s.down = append(s.failures, f), !answered || f.class == unreachable
	return false
}

func queryOptions(ctx context.Context) *api.QueryOptions {
	return new(api.QueryOptions).WithContext(ctx)
}

func (s *syncer) run(prefix string, entries []Entry) {
	agent := s.conn.Agent()
	var services map[string]*api.AgentService
	var checks map[string]*api.AgentCheck
	if !s.do("list the agent's services", func(ctx context.Context) (err error) {
		if services, err = agent.ServicesWithFilterOpts("", queryOptions(ctx)); err == nil && len(entries) > 0 {
			checks, err = agent.ChecksWithFilterOpts("", queryOptions(ctx))
		}
		return err
	}) {
		return
	}
	maps.DeleteFunc(services, func(id string, service *api.AgentService) bool {
		return service == nil || !strings.HasPrefix(id, prefix)
	})
	ids := slices.Sorted(maps.Keys(services))

	for _, e := range entries {
		id, earlier := e.Service.ID, ""
		if i, _ := slices.BinarySearch(ids, e.Slot); i < len(ids) && strings.HasPrefix(ids[i], e.Slot) {
			earlier = ids[i]
		}
		whole := services[id] != nil && !slices.ContainsFunc(e.Service.Checks, func(c *api.AgentServiceCheck) bool { return checks[c.CheckID] == nil })
		switch {
		case whole:
		case services[id] == nil && earlier != "" && (e.Keep || e.Wait):
			id = earlier
		case e.Wait:
		case !s.register(e.Service):
			id = cmp.Or(earlier, id) // which is better than none
		}
		if had := services[id] != nil; had && !e.Wait {
			s.report(e, id, checks)
		}
		delete(services, id)
	}
	for _, id := range slices.Sorted(maps.Keys(services)) {
		s.do(fmt.Sprintf("deregister the service %q", services[id].Service), func(ctx context.Context) error {
			return agent.ServiceDeregisterOpts(id, queryOptions(ctx))
		})
	}
}

func (s *syncer) register(service *api.AgentServiceRegistration) bool {
	return s.do(fmt.Sprintf("register the service %q", service.Name), func(ctx context.Context) error {
		return s.conn.Agent().ServiceRegisterOpts(service, api.ServiceRegisterOpts{}.WithContext(ctx))
	})
}

// report renews the checks with a TTL that the agent has for an edition of a service.
func (s *syncer) report(e Entry, id string, checks map[string]*api.AgentCheck) {
	for _, c := range e.Service.Checks {
		if checkID := id + strings.TrimPrefix(c.CheckID, e.Service.ID); c.TTL != "" && checks[checkID] != nil {
			s.do(fmt.Sprintf("update a check of the service %q", e.Service.Name), func(ctx context.Context) error {
				return s.conn.Agent().UpdateTTLOpts(checkID, e.Outputs[c.CheckID], c.Status, queryOptions(ctx))
			})
		}
	}
}
