package graph

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// Dynamic ports lie below the kernel's ephemeral range, where an outgoing
// connection cannot take one while its task is restarting.
const (
	FirstPort = 20000
	PortCount = 12000
)

const allocPrefix = "alloc/"

// alloc is what one instance of a group keeps for as long as it exists.
type alloc struct {
	ID    string         `json:"id"`
	Ports map[string]int `json:"ports,omitempty"`

	// Dynamic is the labels whose ports the engine picked.
	Dynamic []string `json:"dynamic,omitempty"`

	// Cores has the CPUs of each task that asks for some, by its name.
	Cores map[string][]int `json:"cores,omitempty"`
}

func (a alloc) equal(b alloc) bool {
	return a.ID == b.ID && maps.Equal(a.Ports, b.Ports) && slices.Equal(a.Dynamic, b.Dynamic) && maps.EqualFunc(a.Cores, b.Cores, slices.Equal)
}

type allocator struct {
	env    *resource.Env
	stored map[loop.Address]alloc // by JOB/GROUP.INDEX
	live   map[loop.Address]alloc // what processes have that are newer than the store
	wanted map[loop.Address]alloc
	taken  map[int]bool
	static map[int]bool // what the jobs' instances ask for by number
	users  map[int]int  // how many tasks have each CPU; nil until one asks
}

func loadAllocs(env *resource.Env, jobs []*jobspec.Job, unrecorded []task.ProcessFile) (*allocator, error) {
	a := &allocator{env: env, stored: map[loop.Address]alloc{}, live: map[loop.Address]alloc{}, wanted: map[loop.Address]alloc{}, taken: map[int]bool{}, static: map[int]bool{}}
	keys, err := env.Store.Keys(allocPrefix)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		var record alloc
		name := loop.Address(strings.TrimPrefix(key, allocPrefix))
		if _, err := env.Store.Get(key, &record); errors.Is(err, store.ErrDamaged) {
			env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "giving {label} a new ID and ports: {error}", Label: string(name), Err: err})
		} else if err != nil {
			return nil, err
		}
		a.stored[name] = record
		for _, port := range record.Ports {
			a.taken[port] = true
		}
	}
	for _, p := range unrecorded {
		a.live[p.Address.Instance()] = alloc{ID: p.AllocID, Ports: p.Ports, Dynamic: slices.Collect(maps.Keys(p.Ports))}
		for _, port := range p.Ports {
			a.taken[port] = true
		}
	}
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, port := range group.Ports {
				a.taken[port.Static] = true
				a.static[port.Static] = a.static[port.Static] || group.Count > 0
			}
		}
	}
	return a, nil
}

// last returns the ID and ports that an instance had until now.
func (a *allocator) last(name loop.Address) alloc {
	if live, ok := a.live[name]; ok {
		return live
	}
	return a.stored[name]
}

// keep has an instance that is leaving hold on to its ID and ports, in case it comes back.
func (a *allocator) keep(name loop.Address) {
	if _, ok := a.wanted[name]; !ok {
		a.wanted[name] = a.last(name)
	}
}

// get returns an instance's ID and ports, which are the stored ones where it has them. A
// dynamic port gives way to a static one of the same number.
func (a *allocator) get(name loop.Address, ports []jobspec.Port) (alloc, error) {
	old := a.last(name)
	next := alloc{ID: old.ID}
	if next.ID == "" {
		next.ID = a.env.Random.UUID()
	}
	for _, p := range ports {
		number := p.Static
		if number == 0 {
			next.Dynamic = append(next.Dynamic, p.Label)
			if number = old.Ports[p.Label]; !slices.Contains(old.Dynamic, p.Label) || a.static[number] {
				if number = a.pick(); number == 0 {
					return alloc{}, fmt.Errorf("no port is free from %d to %d for %q", FirstPort, FirstPort+PortCount-1, p.Label)
				}
			}
		}
		if next.Ports == nil {
			next.Ports = map[string]int{}
		}
		next.Ports[p.Label] = number
	}
	a.wanted[name] = next
	return next, nil
}

func (a *allocator) pick() int {
	start := int(a.env.Random.Fraction() * PortCount)
	for i := range PortCount {
		port := FirstPort + (start+i)%PortCount
		if !a.taken[port] {
			if a.taken[port] = true; a.env.PortIsFree(port) {
				return port
			}
		}
	}
	return 0
}

// writes returns what brings the store in line with the instances that were asked for.
func (a *allocator) writes(inScope func(job string) bool) []store.Write {
	var writes []store.Write
	for _, name := range slices.Sorted(maps.Keys(a.wanted)) {
		if next := a.wanted[name]; !next.equal(a.stored[name]) {
			writes = append(writes, store.Write{Key: allocPrefix + string(name), Record: next})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.stored)) {
		if _, ok := a.wanted[name]; !ok && inScope(name.Job()) {
			writes = append(writes, store.Write{Key: allocPrefix + string(name)})
		}
	}
	return writes
}
