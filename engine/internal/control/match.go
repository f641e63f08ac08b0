package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// ErrNoMatch says that an ending fits nothing.
var ErrNoMatch = errors.New("`reconcile status` lists them")

// NoMatch returns an [ErrNoMatch] that says what was looked for.
func NoMatch(what, ending string) error {
	return fmt.Errorf("no %s has an address that ends in %q; %w", what, ending, ErrNoMatch)
}

// SelectTasks returns the job, group, instance or task that a user means by an ending of
// its address. With no index it stands for every instance. If things of several sizes have
// the name, it is the task's, or else the job's; after a slash it is never a task's.
func SelectTasks(tasks []loop.Address, ending string) (task.Selector, error) {
	name, whole := strings.CutSuffix(ending, "/")
	type candidate struct {
		name string
		task.Selector
	}
	sizes := []func(loop.Address, loop.Parts) []candidate{
		func(a loop.Address, p loop.Parts) []candidate {
			return []candidate{
				{a.WithoutIndex(), task.Selector{Job: p.Job, Group: p.Group, Index: task.AnyIndex, Task: p.Task}},
				{a.Group() + "/" + p.Task, task.Selector{Job: p.Job, Launch: p.Launch, Group: p.Group, Index: task.AnyIndex, Task: p.Task}},
				{string(a), task.Selector{Job: p.Job, Launch: p.Launch, Group: p.Group, Index: p.Index, Task: p.Task}},
			}
		},
		func(_ loop.Address, p loop.Parts) []candidate {
			return []candidate{
				{p.Job, task.Selector{Job: p.Job, Index: task.AnyIndex}},
				{p.Scope(), task.Selector{Job: p.Job, Launch: p.Launch, Index: task.AnyIndex}},
			}
		},
		func(a loop.Address, p loop.Parts) []candidate {
			return []candidate{
				{p.Job + "/" + p.Group, task.Selector{Job: p.Job, Group: p.Group, Index: task.AnyIndex}},
				{a.Group(), task.Selector{Job: p.Job, Launch: p.Launch, Group: p.Group, Index: task.AnyIndex}},
				{string(a.Instance()), task.Selector{Job: p.Job, Launch: p.Launch, Group: p.Group, Index: p.Index}},
			}
		},
	}
	if whole {
		sizes = sizes[1:]
	}
	for _, candidates := range sizes {
		var names []string
		var found task.Selector
		for _, a := range tasks {
			all := candidates(a, a.Parts())
			if i := slices.IndexFunc(all, func(c candidate) bool { return loop.Address(c.name).EndsIn(name) }); i >= 0 {
				names, found = append(names, all[i].name), all[i].Selector
			}
		}
		if len(names) > 0 {
			return found, one(names, ending)
		}
	}
	return task.Selector{}, NoMatch("job, group or task", ending)
}

// WholeJob returns the name by which an ending would mean a periodic or parameterized job,
// whether or not that has tasks at present. It is "" if a task of another job has the name.
func WholeJob(tasks []loop.Address, ending string) string {
	if a := loop.Address(ending); a == loop.LaunchesAddress(a.Job()) {
		return a.Job()
	}
	job, whole := strings.CutSuffix(ending, "/")
	if !whole && slices.ContainsFunc(tasks, func(a loop.Address) bool { p := a.Parts(); return p.Task == job && p.Job != job }) {
		return ""
	}
	return job
}

// Selected returns the tasks that a user means by an ending, as for [SelectTasks].
func Selected(tasks []loop.Address, ending string) ([]loop.Address, task.Selector, error) {
	s, err := SelectTasks(tasks, ending)
	if err != nil {
		return nil, s, err
	}
	tasks = slices.DeleteFunc(slices.Clone(tasks), func(a loop.Address) bool { return !s.Selects(a) })
	slices.SortFunc(tasks, loop.CompareAddresses)
	return tasks, s, nil
}

// Match returns the resource that a user means by an ending of its address, in each
// instance that the ending fits. It returns none, and no error, if nothing has that ending.
func Match(addresses []loop.Address, ending string) (found []loop.Address, _ error) {
	var names []string
	for _, a := range addresses {
		if string(a) == ending {
			return []loop.Address{a}, nil
		}
		if a.EndsIn(ending) {
			found, names = append(found, a), append(names, a.WithoutIndex())
		}
	}
	slices.SortFunc(found, loop.CompareAddresses)
	return found, one(names, ending)
}

// one returns an error if the names that an ending fits are not all the same.
func one(names []string, ending string) error {
	const most = 8
	slices.Sort(names)
	switch names = slices.Compact(names); {
	case len(names) <= 1:
		return nil
	case len(names) > most:
		names = append(names[:most], fmt.Sprintf("%d more", len(names)-most))
	}
	return fmt.Errorf("%q could be any of: %s", ending, strings.Join(names, ", "))
}

// SelectOne returns the one task that a user means by an ending.
func SelectOne(tasks []loop.Address, ending string) (loop.Address, error) {
	found, _, err := Selected(tasks, ending)
	if err != nil {
		return "", err
	}
	return found[0], one(loop.Strings(found), ending)
}
