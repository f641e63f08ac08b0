package graph

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Declare describes a task's inputs, of every kind. It needs no store, and the task may
// have errors. Only a [Graph] can build their nodes.
func Declare(t *jobspec.Task) []*resource.Declaration { return declare(kinds(nil, nil, nil), t) }

func declare(kinds []resource.Kind, t *jobspec.Task) (all []*resource.Declaration) {
	for _, kind := range kinds {
		declared := kind.Declare(t)
		for i := range declared {
			declared[i].Kind = kind.Name
			all = append(all, &declared[i])
		}
	}
	return all
}

// NamesBlock reports whether a query asks for one of the task's own blocks.
func NamesBlock(q query.Query) bool {
	return slices.ContainsFunc(kinds(nil, nil, nil), func(k resource.Kind) bool { return k.Name == string(q.Kind) })
}

// blockSource answers a query that names a block.
func blockSource(t *resource.Task, q query.Query) loop.Demand {
	return loop.Demand{Address: t.Child(string(q.Kind), q.Path)}
}

// newInput builds a declared block for one instance of its task.
func newInput(env *resource.Env, t *resource.Task, d *resource.Declaration) resource.Input {
	address := t.Child(d.Kind, d.Name)
	in := resource.Input{
		Spec:  loop.Spec{Address: address, Kind: d.Kind, Node: d.NewNode(env, t, address)},
		Paths: d.Files, ForDriver: d.ForDriver, Served: d.Served, Confirms: d.Confirms, EnvName: d.EnvName, InEnv: d.EnvName != "" || d.InLaunch || (d.Template != nil && d.Template.Env),
	}
	if len(d.Installs) > 0 {
		if t.Installs == nil {
			t.Installs = map[loop.Address][]resource.Install{}
		}
		t.Installs[address] = d.Installs
	}
	if d.InTree != nil {
		t.Tree, t.InTree = address, d.InTree
	}
	// What the task never sees is no reason to disturb it.
	if in.InEnv || len(in.Paths) > 0 || d.InTree != nil {
		in.Change = d.Change
	}
	// Files and outside sources join the graph only when the node asks for them.
	for _, need := range d.Needs {
		if need.Shared != "" {
			in.Inputs = append(in.Inputs, need.Shared)
		} else if NamesBlock(need.Query) {
			in.Inputs = append(in.Inputs, blockSource(t, need.Query).Address)
		}
	}
	return in
}
