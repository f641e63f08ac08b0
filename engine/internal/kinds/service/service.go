// Package service is the service blocks. It lists each while its task is ready,
// announces it to other hosts, and is the source for nomadService and nomadServices.
package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const (
	kind = "service"

	// registryAddress is the node that outputs the registry. It has no kind, which keeps
	// it out of a status.
	registryAddress = "service-roster"

	format = 1
)

// announcement is a registration in the shared store.
type announcement struct {
	Format int `json:"format"`
	query.Registration
}

// registry is the addresses of this host's service nodes, by namespace and name.
type registry map[string]map[string][]loop.Address

func (r *registry) Reconcile(context.Context, *loop.Pass) loop.Result { return loop.Result{Output: r} }

// New returns the nodes of the tasks' services. A service that several tasks of
// an instance have, as they do their group's, gets one, and needs them all ready.
func New(env *resource.Env, tasks []*task.Definition) []loop.Spec {
	all := registry{}
	specs := []loop.Spec{{Address: registryAddress, Node: &all}}
	nodes := map[string]*node{}
	for _, def := range tasks {
		t, names := def.Task, resource.Names{}
		for _, s := range t.Spec.Services {
			r := query.Registration{
				Name: s.Name, Tags: slices.Compact(slices.Sorted(slices.Values(s.Tags))),
				Node: env.Node, Namespace: t.Job.Namespace, Datacenter: t.Spec.Environ()["NOMAD_DC"], JobID: t.Job.Name, AllocID: t.Instance.AllocID,
			}
			r.Address, r.Port = t.Endpoint(s.Address, s.Port)
			same := fmt.Sprintf("%q %q %q %d %q", t.Address.Instance(), r.Name, r.Address, r.Port, r.Tags)
			if nodes[same] == nil {
				name := names.Unique(s.Name)
				r.ID = r.AllocID + "-" + t.Spec.Name + "-" + name
				n := &node{env: env, address: t.Child(kind, name), registration: r}
				if all[r.Namespace] == nil {
					all[r.Namespace] = map[string][]loop.Address{}
				}
				nodes[same], all[r.Namespace][s.Name] = n, append(all[r.Namespace][s.Name], n.address)
				specs = append(specs, loop.Spec{Address: n.address, Kind: kind, Node: n})
			}
			// Those that are leaving come last, and take no service from those that stay.
			if n := nodes[same]; len(n.tasks) == 0 || n.tasks[0].Leaving != task.NotDismissed || def.Leaving == task.NotDismissed {
				n.tasks = append(n.tasks, def)
			}
		}
	}
	return specs
}

// listing is a registration and the processes behind it. It is stored, so that a
// new engine goes on listing them while its checks have yet to say otherwise.
type listing struct {
	Registration query.Registration `json:"registration"`
	Processes    map[string]string  `json:"processes"` // their IDs, by task
}

// node outputs a [query.Registration] while the service is listed.
type node struct {
	env          *resource.Env
	address      loop.Address
	registration query.Registration
	tasks        []*task.Definition

	loaded         bool
	listed, stored *listing
}

// undecided is what a node waits for until its tasks have looked for their processes.
const undecided = "its task to be found"

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	if !n.loaded {
		if _, err := n.env.Store.Get(n.recordKey(), &n.stored); errors.Is(err, store.ErrDamaged) {
			n.stored = &listing{}
		} else if err != nil {
			return loop.Result{Err: err}
		}
		n.listed, n.loaded = n.stored, true
	}
	next, waiting := n.decide(p)
	if slices.Contains(waiting, undecided) {
		return loop.Result{Waiting: []string{undecided}}
	}
	if !reflect.DeepEqual(next, n.listed) {
		n.listed = next
	}

	result := loop.Result{Withdraw: true, Waiting: waiting}
	var value []byte
	if n.listed != nil {
		result = loop.Result{Output: &n.listed.Registration}
		value, _ = json.Marshal(announcement{format, n.listed.Registration}) // it is strings and numbers
	}
	n.env.Shared.Announce(n.sharedKey(), value)
	if n.stored != n.listed {
		write := store.Write{Key: n.recordKey()}
		if n.listed != nil {
			write.Record = n.listed
		}
		if result.Err = n.env.Store.Apply(write); result.Err == nil {
			n.stored = n.listed
		}
	}
	return result
}

// decide returns what to list, or else what that waits for.
func (n *node) decide(p *loop.Pass) (_ *listing, waiting []string) {
	next, outdated := &listing{Registration: n.registration, Processes: map[string]string{}}, false
	for _, def := range n.tasks {
		in := loop.Observe[resource.TaskState](p, def.Task.Address)
		if !in.Passed {
			return nil, []string{undecided}
		}
		state := in.Value
		if state == nil || state.ProcessID == "" || state.Stopping {
			waiting = append(waiting, string(in.Address))
			continue
		}
		next.Processes[string(in.Address)], outdated = state.ProcessID, outdated || def.Outdates(state)
		wasListed := n.listed != nil && n.listed.Processes[string(in.Address)] == state.ProcessID
		for _, check := range def.Checks {
			health := loop.Observe[resource.Health](p, check).Value
			if decided := health != nil && health.ProcessID == state.ProcessID; (decided && !health.Passing) || (!decided && !wasListed) {
				waiting = append(waiting, string(check))
			}
		}
	}
	switch {
	case waiting != nil:
		return nil, waiting
	case outdated && n.listed != nil && maps.Equal(next.Processes, n.listed.Processes):
		// It listens where it did, until its turn comes to restart.
		return n.listed, nil
	}
	return next, nil
}

func (n *node) recordKey() string { return resource.SourcePrefix + string(n.address) }
func (n *node) sharedKey() string { return shared.Services + n.env.Node + "/" + string(n.address) }

// Drop implements [loop.Dropper].
func (n *node) Drop(context.Context) {
	n.env.Shared.Announce(n.sharedKey(), nil)
	_ = n.env.Store.Delete(n.recordKey()) // a later sweep does it otherwise
}
