package service

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/task"
)

const (
	registrarKind    = "registration"
	registrarAddress = "registration.consul"

	// syncInterval bounds how long an agent that has lost a service goes without it.
	syncInterval = 3 * time.Second

	// withdrawTimeout is how long an agent can hold up the end of a run.
	withdrawTimeout = 5 * time.Second
)

// Registrar keeps this host's services in a Consul agent.
type Registrar struct {
	env   *resource.Env
	agent *consul.Agent

	// prefix starts the ID of each of this engine's services, and of no other's.
	prefix string

	// These belong to the node, and outlast its editions.
	sent     []consul.Entry
	syncedAt time.Time // zero after a failure
	output   *registered
}

// registered is the node's output.
type registered struct{ services int }

// Describe implements [resource.Describer].
func (r *registered) Describe() resource.Description {
	return resource.Description{Notes: []string{fmt.Sprintf("services in Consul: %d", r.services)}}
}

// NewRegistrar returns nil, which registers nothing, if there is no agent.
func NewRegistrar(env *resource.Env, agent *consul.Agent, dataDir string) *Registrar {
	if agent == nil {
		return nil
	}
	// The digest is keyed by the store, which tells apart engines with one path and one host name.
	return &Registrar{env: env, agent: agent, prefix: "_reconcile-" + env.Store.Digest("consul owner", []byte(dataDir))[:12] + "-"}
}

// Nodes returns the node that registers the tasks' services.
func (r *Registrar) Nodes(tasks []*task.Definition) []loop.Spec {
	if r == nil {
		return nil
	}
	return []loop.Spec{{Address: registrarAddress, Kind: registrarKind, Node: &registrarNode{r, r.plan(tasks)}}}
}

// Finish is for when the loop has stopped. It removes every service if the run is over, and
// leaves them to the next engine otherwise.
func (r *Registrar) Finish(over bool) {
	if r == nil {
		return
	}
	defer r.agent.Close()
	if !over {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), withdrawTimeout)
	defer cancel()
	if err := r.agent.Sync(ctx, r.prefix, nil); err != nil {
		r.env.Emit(event.Event{Address: registrarAddress, Type: event.Warning, Reason: event.ReasonOf(err), Err: err,
			Form: "services may be left in Consul until the next run with --consul-register: {error}"})
	}
}

type registrarNode struct {
	*Registrar
	services []*registration
}

func (n *registrarNode) Reconcile(ctx context.Context, p *loop.Pass) (result loop.Result) {
	var entries []consul.Entry
	count := 0
	for _, s := range n.services {
		if e, wanted := s.entry(p); wanted {
			if entries = append(entries, e); !e.Wait {
				count++
			}
		}
	}
	due := len(entries) > 0 && resource.Elapsed(n.env.Now(), n.syncedAt, syncInterval)
	if due || n.syncedAt.IsZero() || !reflect.DeepEqual(entries, n.sent) {
		p.Blocking(func() { result.Err = n.agent.Sync(ctx, n.prefix, entries) })
		n.sent, n.syncedAt = entries, n.env.Now()
	}
	if result.Err != nil {
		// The engine's stop is no failure of Consul's.
		n.syncedAt, result.Passive, result.WakeAt = time.Time{}, ctx.Err() != nil, n.env.Now().Add(syncInterval)
		return result
	}
	if n.output == nil || n.output.services != count {
		n.output = &registered{count}
	}
	if result.Output = n.output; len(entries) > 0 {
		result.WakeAt = n.syncedAt.Add(syncInterval)
	}
	return result
}
