// Package summary remembers the settings that were last applied to each resource,
// in a form that is safe to show, so that a plan can say what an edit changes.
// Nothing is decided from it.
package summary

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// prefix is where the store keeps a [Record], by the address of a task or a signer.
const prefix = "summary/"

// format changes when fields are named or written in another way. A record of
// another format is no basis for a difference, and is replaced.
const format = 1

// Record is the settings of a task and of its inputs, by what each adds to the task's address.
type Record struct {
	Format    int                   `json:"format"`
	Resources map[string]fields.Set `json:"resources"`

	// StatedPerms says that perms is there only where it was written. Without it, the
	// default is there too.
	StatedPerms bool `json:"stated_perms,omitempty"`

	// Like names the instance whose record stands for this one, which is stored without
	// its own. [Load] fills it in.
	Like loop.Address `json:"like,omitempty"`
}

func newRecord(resources map[string]fields.Set) Record {
	return Record{Format: format, Resources: resources, StatedPerms: true}
}

func (r Record) equal(other Record) bool {
	return r.StatedPerms == other.StatedPerms && maps.EqualFunc(r.Resources, other.Resources, maps.Equal)
}

// Set is the summaries of some tasks and signers.
type Set map[loop.Address]Record

// Load returns the stored summaries. One that cannot be read is empty.
func Load(s *store.Store) (Set, error) {
	keys, err := s.Keys(prefix)
	if err != nil {
		return nil, err
	}
	set := make(Set, len(keys))
	for _, key := range keys {
		var r Record
		if _, err := s.Get(key, &r); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		} else if err != nil || r.Format != format {
			r = Record{}
		}
		set[loop.Address(strings.TrimPrefix(key, prefix))] = r
	}
	for owner, r := range set {
		if r.Like != "" {
			r.Resources, r.StatedPerms = set[r.Like].Resources, set[r.Like].StatedPerms
			set[owner] = r
		}
	}
	return set, nil
}

// Writes returns what makes the store hold the set. It drops the summaries of other
// tasks of the jobs in scope, and keeps those of signers, as the signers are kept.
func (set Set) Writes(s *store.Store, inScope func(job string) bool) ([]store.Write, error) {
	stored, err := Load(s)
	if err != nil {
		return nil, err
	}
	var writes []store.Write
	firsts := map[[2]string]loop.Address{} // by group and task
	for _, owner := range slices.Sorted(maps.Keys(set)) {
		old, next := stored[owner], set[owner]
		if task := [2]string{owner.Group(), owner.Parts().Task}; firsts[task] == "" {
			firsts[task] = owner
		} else if owner.Task() != "" && next.equal(set[firsts[task]]) {
			next = Record{Format: format, Like: firsts[task]}
		}
		if current := (old.Like == "" && old.equal(set[owner])) || (old.Like != "" && old.Like == next.Like); !current {
			writes = append(writes, store.Write{Key: prefix + string(owner), Record: next})
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(stored)) {
		if _, wanted := set[owner]; owner.Job() != "" && !wanted && inScope(owner.Job()) {
			writes = append(writes, store.Write{Key: prefix + string(owner)})
		}
	}
	return writes, nil
}
