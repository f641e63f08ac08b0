package shared

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// View is the reading half of a [Store]: entries in memory, and who watches them.
type View struct {
	wake func(addresses ...loop.Address)

	mu       sync.Mutex
	entries  map[string]Entry
	watchers map[string]map[loop.Address]bool // by prefix, then address
	prefixes map[loop.Address][]string        // by address
}

// NewView returns an empty view that calls wake for the watchers of a change.
func NewView(wake func(addresses ...loop.Address)) *View {
	return &View{wake: wake, entries: map[string]Entry{}, watchers: map[string]map[loop.Address]bool{}, prefixes: map[loop.Address][]string{}}
}

// Get implements [Store].
func (v *View) Get(key string) Entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	e := v.entries[key]
	e.Key = key
	return e
}

// List implements [Store].
func (v *View) List(prefix string) []Entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	var found []Entry
	for key, e := range v.entries {
		if strings.HasPrefix(key, prefix) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return found
}

// Watch implements [Store].
func (v *View) Watch(address loop.Address, prefixes ...string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if slices.Equal(v.prefixes[address], prefixes) {
		return
	}
	for _, p := range v.prefixes[address] {
		if delete(v.watchers[p], address); len(v.watchers[p]) == 0 {
			delete(v.watchers, p)
		}
	}
	delete(v.prefixes, address)
	for _, p := range prefixes {
		if v.watchers[p] == nil {
			v.watchers[p] = map[loop.Address]bool{}
		}
		v.watchers[p][address] = true
		v.prefixes[address] = append(v.prefixes[address], p)
	}
}

// Set changes entries and wakes their watchers, all at once. An entry with no
// revision is deleted.
func (v *View) Set(entries ...Entry) {
	v.mu.Lock()
	woken := map[loop.Address]bool{}
	for _, e := range entries {
		if e.Revision == 0 {
			delete(v.entries, e.Key)
		} else {
			v.entries[e.Key] = e
		}
		for end := range len(e.Key) + 1 {
			maps.Copy(woken, v.watchers[e.Key[:end]])
		}
	}
	v.mu.Unlock()
	if len(woken) > 0 {
		v.wake(slices.Sorted(maps.Keys(woken))...)
	}
}

// WakeAll wakes every watcher.
func (v *View) WakeAll() {
	v.mu.Lock()
	all := slices.Sorted(maps.Keys(v.prefixes))
	v.mu.Unlock()
	v.wake(all...)
}
