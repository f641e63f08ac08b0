package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const sourceKind = "services"

// Source returns the [resource.Source] of a service's instances, and of all names
// in a namespace.
func Source(env *resource.Env) resource.Source {
	return func(t *resource.Task, q query.Query) loop.Demand {
		q.Namespace = cmp.Or(q.Namespace, t.Job.Namespace)
		address := addressOf(q)
		return loop.Demand{Address: address, Kind: sourceKind, New: func() loop.Node {
			return &source{env: env, address: address, query: q}
		}}
	}
}

func addressOf(q query.Query) loop.Address {
	name := cmp.Or(q.Subject(), "*")
	if q.Namespace != query.DefaultNamespace {
		name += "@" + q.Namespace
	}
	return loop.NewAddress(sourceKind, name)
}

// source reads this host's services from their nodes, and not from the shared
// store. So they are listed in an outage, and a task that depends on one sees it
// in the list that it starts with.
type source struct {
	env     *resource.Env
	address loop.Address
	query   query.Query

	// remote is the other hosts' part, which stands while the store is out of reach.
	remote        []instance
	loaded, dirty bool
	output        *resource.Value
}

func (s *source) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	s.env.Shared.Watch(s.address, shared.Services)
	found, names, waiting := s.local(p)
	if waiting != nil {
		return loop.Result{Waiting: waiting}
	}
	trouble := s.refreshRemote()
	if errors.Is(trouble, shared.ErrSyncing) {
		return loop.Result{Waiting: []string{"the shared store"}, WakeAt: s.env.Now().Add(shared.SyncPoll), Renewal: true}
	}

	found = s.choose(append(found, s.remote...), names)
	slices.SortFunc(found, func(a, b instance) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	next := s.value(found, false)
	next.Steady = s.value(found, true)
	if s.output == nil || s.output.Version != next.Version || s.output.Steady.Version != next.Steady.Version {
		s.output = next
	}
	return loop.Result{Output: s.output, Err: trouble}
}

// value returns the answer that lists the ready instances, and perhaps those that are restarting.
func (s *source) value(found []instance, withRestarting bool) *resource.Value {
	var answer query.Answer
	for _, in := range found {
		if withRestarting || !in.Restarting {
			answer.Registrations = append(answer.Registrations, in.Registration)
		}
	}
	if s.query.Kind == query.Services {
		answer = query.Answer{Catalog: catalog(answer.Registrations)}
	}
	encoded, _ := json.Marshal(answer) // it is strings and numbers
	return &resource.Value{Version: resource.VersionOf(encoded), Chain: event.ChainOf(event.Changed(s.query.String())), Content: resource.Content{Answer: answer}}
}

func (s *source) inNamespace(namespace string) bool {
	return s.query.Namespace == query.AnyNamespace || s.query.Namespace == namespace
}

// mayMean reports whether the query could be for the service of a name.
func (s *source) mayMean(name string) bool {
	meant, _ := s.query.Service([]string{name})
	return s.query.Kind == query.Services || meant == name
}

// choose returns the instances that were asked for. This host's services count by
// their names even while they have no instance, so that the meaning does not shift then.
func (s *source) choose(found []instance, names []string) []instance {
	if s.query.Kind == query.Services {
		return found
	}
	for _, r := range found {
		names = append(names, r.Name)
	}
	name, tag := s.query.Service(names)
	return slices.DeleteFunc(found, func(r instance) bool { return r.Name != name || (tag != "" && !slices.Contains(r.Tags, tag)) })
}

func (s *source) unwanted(r instance) bool {
	return !s.inNamespace(r.Namespace) || !s.mayMean(r.Name)
}

// local returns this host's registrations and names, or the nodes that do not know
// theirs yet. A list without those would be a change that never happened.
func (s *source) local(p *loop.Pass) (found []instance, names, waiting []string) {
	all := loop.Read[registry](p, registryAddress).Value
	if all == nil {
		return nil, nil, []string{"the services of this host"}
	}
	var addresses []loop.Address
	for namespace, services := range *all {
		for name, nodes := range services {
			if s.inNamespace(namespace) && s.mayMean(name) {
				names, addresses = append(names, name), append(addresses, nodes...)
			}
		}
	}
	slices.Sort(addresses)
	for _, address := range addresses {
		switch in := loop.Read[instance](p, address); {
		case in.Value != nil && !s.unwanted(*in.Value):
			found = append(found, *in.Value)
		case in.Value == nil && in.Defined && (!in.Passed || errors.Is(in.Err, errUndecided)):
			waiting = append(waiting, string(address))
		}
	}
	return found, names, waiting
}

func (s *source) load() error {
	found, err := s.env.Store.Get(resource.SourcePrefix+string(s.address), &s.remote)
	if !found && err == nil && s.query.Namespace != query.DefaultNamespace {
		// A store may have one list for all namespaces, under the address of the default one.
		q := s.query
		q.Namespace = query.DefaultNamespace
		s.dirty, err = s.env.Store.Get(resource.SourcePrefix+string(addressOf(q)), &s.remote)
	}
	if errors.Is(err, store.ErrDamaged) {
		s.dirty, err = true, nil
	}
	s.remote, s.loaded = slices.DeleteFunc(s.remote, s.unwanted), err == nil
	return err
}

func (s *source) refreshRemote() error {
	if !s.loaded {
		if err := s.load(); err != nil {
			return err
		}
	}
	if err := s.env.Shared.Health(); err != nil {
		return err
	}
	var remote []instance
	for _, e := range s.env.Shared.List(shared.Services) {
		if strings.HasPrefix(e.Key, shared.Services+s.env.Node+"/") {
			continue
		}
		var a announcement
		if e.Err != nil || json.Unmarshal(e.Value, &a) != nil || a.Format != a.format() {
			s.env.Log.Warn("leaving out a service that this release cannot read", "key", e.Key)
		} else if !s.unwanted(a.instance) {
			remote = append(remote, a.instance)
		}
	}
	if s.dirty = s.dirty || !reflect.DeepEqual(remote, s.remote); !s.dirty {
		return nil
	}
	err := s.env.Store.Put(resource.SourcePrefix+string(s.address), remote)
	s.remote, s.dirty = remote, err != nil
	return err
}

func catalog(all []query.Registration) []query.CatalogEntry {
	tags := map[string][]string{}
	for _, r := range all {
		tags[r.Name] = append(tags[r.Name], r.Tags...)
	}
	var entries []query.CatalogEntry
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		slices.Sort(tags[name])
		entries = append(entries, query.CatalogEntry{Name: name, Tags: slices.Compact(tags[name])})
	}
	return entries
}

// Drop implements [loop.Dropper].
func (s *source) Drop(context.Context) {
	s.env.Shared.Watch(s.address)
	_ = s.env.Store.Delete(resource.SourcePrefix + string(s.address)) // a later sweep does it otherwise
}
