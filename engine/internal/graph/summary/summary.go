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
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// prefix is where the store keeps a [record], by the address of a task or a signer.
const prefix = "summary/"

// format changes when fields are named or written in another way. A record of
// another format is no basis for a difference, and is replaced.
const format = 1

// Hidden is shown in place of a value that may be secret.
const Hidden = "(hidden)"

// Field is one setting. What is unset has none.
type Field struct {
	Shown string `json:"shown"`

	// Digest is what is compared. It is kept only in sealed records.
	Digest string `json:"digest"`
}

// Fields is the settings of one resource, by name.
type Fields map[string]Field

// record is the settings of a task and of its inputs, by what each adds to the task's address.
type record struct {
	Format    int               `json:"format"`
	Resources map[string]Fields `json:"resources"`

	// StatedPerms says that perms is there only where it was written. Without it, the
	// default is there too.
	StatedPerms bool `json:"stated_perms,omitempty"`
}

func newRecord(resources map[string]Fields) record { return record{format, resources, true} }

// Set is the summaries of some tasks and signers.
type Set map[loop.Address]record

// Load returns the stored summaries. One that cannot be read is empty.
func Load(s *store.Store) (Set, error) {
	keys, err := s.Keys(prefix)
	if err != nil {
		return nil, err
	}
	set := make(Set, len(keys))
	for _, key := range keys {
		var r record
		if _, err := s.Get(key, &r); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		} else if err != nil || r.Format != format {
			r = record{}
		}
		set[loop.Address(strings.TrimPrefix(key, prefix))] = r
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
	for _, owner := range slices.Sorted(maps.Keys(set)) {
		if !stored[owner].StatedPerms || !maps.EqualFunc(stored[owner].Resources, set[owner].Resources, maps.Equal) {
			writes = append(writes, store.Write{Key: prefix + string(owner), Record: set[owner]})
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(stored)) {
		if _, wanted := set[owner]; owner.Task() != "" && !wanted && inScope(owner.Job()) {
			writes = append(writes, store.Write{Key: prefix + string(owner)})
		}
	}
	return writes, nil
}

// Difference is a setting that changed. Old or New is empty where it is unset.
type Difference struct {
	Field, Old, New string
}

// Diff returns the changed settings of the resources that both sets have, by address.
func Diff(before, after Set) map[loop.Address][]Difference {
	diffs := map[loop.Address][]Difference{}
	for owner, r := range after {
		for ending, next := range r.Resources {
			old, existed := before[owner].Resources[ending]
			if !existed || maps.Equal(old, next) {
				continue
			}
			names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
			slices.Sort(names)
			for _, name := range slices.Compact(names) {
				wasDefault := name == "perms" && !before[owner].StatedPerms && old[name].Shown == "-rw-r--r--" && next[name] == Field{}
				if old[name].Digest != next[name].Digest && !wasDefault {
					diffs[owner+loop.Address(ending)] = append(diffs[owner+loop.Address(ending)], Difference{name, old[name].Shown, next[name].Shown})
				}
			}
		}
	}
	return diffs
}
