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
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/shared"
	"github.com/reconcile/reconcile/engine/internal/store"
)

const (
	sourceKind = "services"

	// syncPoll keeps readers waiting for a shared store that is about to answer.
	syncPoll = 100 * time.Millisecond
)

// Source returns the [resource.Source] of a service's instances, and of all names.
func Source(env *resource.Env) resource.Source {
	return func(_ *resource.Task, q query.Query) loop.Demand {
		address := sourceKind + ".*"
		if q.Kind == query.Service {
			address = sourceKind + "." + strings.TrimPrefix(q.String(), string(q.Kind)+" ")
		}
		return loop.Demand{Address: address, Kind: sourceKind, New: func() loop.Node {
			return &source{env: env, address: address, query: q}
		}}
	}
}

// source reads this host's services from their nodes, and not from the shared
// store. So they are listed in an outage, and a task that depends on one sees it
// in the list that it starts with.
type source struct {
	env     *resource.Env
	address string
	query   query.Query

	// remote is the other hosts' part, which stands while the store is out of reach.
	remote        []query.Registration
	loaded, dirty bool
	output        *resource.Value
}

func (s *source) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	s.env.Shared.Watch(s.address, shared.Services)
	found, waiting := s.local(p)
	if waiting != nil {
		return loop.Result{Waiting: waiting}
	}
	trouble := s.refreshRemote()
	if s.env.DryRun {
		trouble = nil
	} else if errors.Is(trouble, shared.ErrSyncing) {
		return loop.Result{Waiting: []string{"the shared store"}, WakeAt: s.env.Now().Add(syncPoll), Renewal: true}
	}

	found = append(found, s.remote...)
	slices.SortFunc(found, func(a, b query.Registration) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	answer, cause := query.Answer{Registrations: found}, s.query.String()+" changed"
	if s.query.Kind == query.Services {
		answer = query.Answer{Catalog: catalog(found)}
	}
	encoded, _ := json.Marshal(answer) // it is strings and numbers
	if version := resource.VersionOf(encoded); s.output == nil || s.output.Version != version {
		s.output = &resource.Value{Version: version, Cause: []string{cause}, Content: resource.Content{Answer: answer}}
	}
	return loop.Result{Output: s.output, Err: trouble}
}

func (s *source) wants(r query.Registration) bool {
	return s.query.Kind == query.Services || (r.Name == s.query.Path && (s.query.Tag == "" || slices.Contains(r.Tags, s.query.Tag)))
}

// local returns this host's registrations, or the nodes that do not know theirs
// yet. A list without those would be a change that never happened.
func (s *source) local(p *loop.Pass) (found []query.Registration, waiting []string) {
	all := loop.Read[roster](p, rosterAddress).Value
	if all == nil {
		return nil, []string{"the services of this host"}
	}
	names := []string{s.query.Path}
	if s.query.Kind == query.Services {
		names = slices.Sorted(maps.Keys(*all))
	}
	for _, name := range names {
		for _, address := range (*all)[name] {
			switch in := loop.Read[query.Registration](p, address); {
			case in.Value != nil && s.wants(*in.Value):
				found = append(found, *in.Value)
			case in.Value == nil && (!in.Passed || slices.Contains(in.Waiting, undecided)):
				waiting = append(waiting, address)
			}
		}
	}
	return found, waiting
}

func (s *source) refreshRemote() error {
	key := resource.SourcePrefix + s.address
	if !s.loaded {
		_, err := s.env.Store.Get(key, &s.remote)
		if s.dirty = errors.Is(err, store.ErrDamaged); err != nil && !s.dirty {
			return err
		}
		s.loaded = true
	}
	if err := s.env.Shared.Health(); err != nil {
		return err
	}
	var remote []query.Registration
	for _, e := range s.env.Shared.List(shared.Services) {
		if strings.HasPrefix(e.Key, shared.Services+s.env.Node+"/") {
			continue
		}
		var a announcement
		if e.Err != nil || json.Unmarshal(e.Value, &a) != nil || a.Format != format {
			s.env.Log.Warn("leaving out a service that this release cannot read", "key", e.Key)
		} else if s.wants(a.Registration) {
			remote = append(remote, a.Registration)
		}
	}
	if s.dirty = s.dirty || !reflect.DeepEqual(remote, s.remote); !s.dirty {
		return nil
	}
	err := s.env.Store.Put(key, remote)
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
	_ = s.env.Store.Delete(resource.SourcePrefix + s.address) // a later sweep does it otherwise
}
