// Package diff says which settings an edit changes, from the summaries before and after it.
package diff

import (
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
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

// Changes lists the tasks, inputs and signers that were added, edited or removed. What
// belongs to a task that comes or goes is left out.
func Changes(before, after summary.Set) (changes []api.Change) {
	add := func(address loop.Address, action string, reason event.Reason, diff []api.Difference) {
		changes = append(changes, api.Change{Address: string(address), Action: action, Reason: string(reason), Diff: diff})
	}
	onlyIn := func(set, other summary.Set, action string, reason event.Reason) {
		for owner, r := range set {
			twin, both := other[owner]
			if !both {
				add(owner, action, reason, nil)
			}
			for ending := range r.Resources {
				// A summary that could not be read says nothing of what there was.
				if _, has := twin.Resources[ending]; twin.Resources != nil && !has {
					add(owner+loop.Address(ending), action, reason, nil)
				}
			}
		}
	}
	onlyIn(after, before, "add", event.New)
	onlyIn(before, after, "remove", event.LeftJob)
	for address, diff := range Between(before, after) {
		add(address, "edit", event.Edited, diff)
	}
	slices.SortFunc(changes, func(a, b api.Change) int {
		return loop.CompareAddresses(loop.Address(a.Address), loop.Address(b.Address))
	})
	return changes
}
