// Package diff says which settings an edit changes, from the summaries before and after it.
package diff

import (
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
)

// Between returns the changed settings of the resources that both sets have, by address.
func Between(before, after summary.Set) map[loop.Address][]api.Difference {
	diffs := map[loop.Address][]api.Difference{}
	for owner, r := range after {
		for ending, next := range r.Resources {
			old, existed := before[owner].Resources[ending]
			if !existed || maps.Equal(old, next) {
				continue
			}
			names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
			slices.Sort(names)
			for _, name := range slices.Compact(names) {
				wasDefault := name == "perms" && !before[owner].StatedPerms && old[name].Shown == "-rw-r--r--" && next[name] == fields.Field{}
				if old[name].Digest != next[name].Digest && !wasDefault {
					diffs[owner+loop.Address(ending)] = append(diffs[owner+loop.Address(ending)], api.Difference{Field: name, Old: old[name].Shown, New: next[name].Shown})
				}
			}
		}
	}
	return diffs
}
