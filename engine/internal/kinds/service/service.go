// Package service is the service blocks. It lists each while its task is ready,
// announces it to other hosts and to Consul, and is the source for nomadService and nomadServices.
package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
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

	// An instance that is restarting has a format of its own, which the first release leaves out.
	readyFormat, restartingFormat = 1, 2
)

// instance is one entry of a service's list.
type instance struct {
	query.Registration

	// Restarting says that it takes no clients, but is expected back.
	Restarting bool `json:"restarting,omitempty"`
}

func (i instance) format() int {
	if i.Restarting {
		return restartingFormat
	}
	return readyFormat
}

// announcement is an instance in the shared store.
type announcement struct {
	Format int `json:"format"`
	instance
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
				Node: env.Node, Namespace: t.Job.Namespace, Datacenter: t.Spec.Environ()["NOMAD_DC"], JobID: t.Job.ID, AllocID: t.Instance.AllocID,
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

	// RestartingSince is when it was withdrawn, if that was only for a restart.
	RestartingSince time.Time `json:"restarting_since,omitzero"`
}

// node outputs an instance while the service is listed.
type node struct {
	env          *resource.Env
	address      loop.Address
	registration query.Registration
	tasks        []*task.Definition

	loaded         bool
	listed, stored *listing
	output         *instance
}

// errUndecided is a node's state until its tasks have looked for their processes.
var errUndecided = event.WaitingForTask.Wrap(errors.New("its task has yet to be found"))

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	if !n.loaded {
		if _, err := n.env.Store.Get(n.recordKey(), &n.stored); errors.Is(err, store.ErrDamaged) {
			n.stored = &listing{}
		} else if err != nil {
			return loop.Result{Err: err}
		}
		n.listed, n.loaded = n.stored, true
	}
	states := make([]resource.TaskState, len(n.tasks))
	for i, def := range n.tasks {
		in := loop.Observe[resource.TaskState](p, def.Task.Address)
		if !in.Passed {
			return loop.Result{Err: errUndecided, Passive: true, Waiting: []string{string(in.Address)}}
		} else if in.Value != nil {
			states[i] = *in.Value
		}
	}
	next, result := n.decide(p, states)
	if !reflect.DeepEqual(next, n.listed) {
		n.listed = next
	}

	var value []byte
	if result.Withdraw = n.listed == nil; !result.Withdraw {
		current := instance{n.listed.Registration, !n.listed.RestartingSince.IsZero()}
		if n.output == nil || !reflect.DeepEqual(*n.output, current) {
			n.output = &current
		}
		result.Output = n.output
		value, _ = json.Marshal(announcement{current.format(), current}) // it is strings and numbers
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

// decide returns what to list, and what keeps the service from being ready.
func (n *node) decide(p *loop.Pass, states []resource.TaskState) (_ *listing, result loop.Result) {
	next := &listing{Registration: n.registration, Processes: map[string]string{}}
	outdated, restarting := false, n.listed != nil && n.listed.Processes != nil
	for i, def := range n.tasks {
		state := &states[i]
		waiting := n.waitsFor(p, def, state)
		// A new engine does not know that a process which it finds comes of a restart.
		startingUp := restarting && !n.listed.RestartingSince.IsZero() && state.ProcessID != "" && !state.Stopping
		restarting = restarting && (waiting == nil || state.Restarting || startingUp)
		result.Waiting = append(result.Waiting, waiting...)
		next.Processes[string(def.Task.Address)], outdated = state.ProcessID, outdated || def.Outdates(state)
	}
	switch {
	case result.Waiting != nil && restarting:
		next = n.whileRestarting(&result)
	case result.Waiting != nil:
		return nil, result
	case outdated && n.listed != nil && maps.Equal(next.Processes, n.listed.Processes):
		// It listens where it did, until its turn comes to restart.
		next.Registration = n.listed.Registration
	}
	return next, result
}

// waitsFor lists what keeps one task from taking clients.
func (n *node) waitsFor(p *loop.Pass, def *task.Definition, state *resource.TaskState) (waiting []string) {
	if state.ProcessID == "" || state.Stopping {
		return []string{string(def.Task.Address)}
	}
	wasListed := n.listed != nil && n.listed.Processes[string(def.Task.Address)] == state.ProcessID
	for _, check := range def.Checks {
		health := loop.Observe[resource.Health](p, check).Value
		if decided := health != nil && health.ProcessID == state.ProcessID; (decided && !health.Passing) || (!decided && !wasListed) {
			waiting = append(waiting, string(check))
		}
	}
	return waiting
}

// whileRestarting returns the last listing as that of an instance which is expected back, or
// nil once it has had the time to stop and to become healthy.
func (n *node) whileRestarting(result *loop.Result) *listing {
	held, now := *n.listed, n.env.Now()
	if held.RestartingSince.IsZero() {
		held.RestartingSince = now
	}
	limit := n.tasks[0].Task.Group.Update.HealthyDeadline
	if limit <= 0 {
		return &held
	}
	for _, def := range n.tasks {
		limit += def.Task.Spec.ShutdownDelay + def.Task.Spec.KillTimeout
	}
	if resource.Elapsed(now, held.RestartingSince, limit) {
		return nil
	}
	result.WakeAt = held.RestartingSince.Add(limit)
	return &held
}

func (n *node) recordKey() string { return resource.SourcePrefix + string(n.address) }
func (n *node) sharedKey() string { return shared.Services + n.env.Node + "/" + string(n.address) }

// Drop implements [loop.Dropper].
func (n *node) Drop(context.Context) {
	n.env.Shared.Announce(n.sharedKey(), nil)
	_ = n.env.Store.Delete(n.recordKey()) // a later sweep does it otherwise
}
