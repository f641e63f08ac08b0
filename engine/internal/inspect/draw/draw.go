// Package draw turns the outlines of jobs into one graph, and writes it as a
// tree, for Graphviz, or for Mermaid.
package draw

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

type builder struct {
	api.Graph
	nodes map[string]bool
	edges map[api.GraphEdge]bool
}

// Of returns the graph of some outlines.
func Of(groups []*outline.Group) api.Graph {
	b := builder{Graph: api.Graph{Nodes: []api.GraphNode{}, Edges: []api.GraphEdge{}}, nodes: map[string]bool{}, edges: map[api.GraphEdge]bool{}}
	for _, g := range groups {
		for _, t := range g.Tasks {
			b.task(t)
		}
	}
	return b.Graph
}

func (b *builder) node(kind, task, name string) string {
	address := task + "/" + name
	if task == "" {
		address = name
	}
	if !b.nodes[address] {
		b.nodes[address], b.Nodes = true, append(b.Nodes, api.GraphNode{Address: address, Kind: kind, Task: task, Name: name})
	}
	return address
}

func (b *builder) edge(from, to, label string) {
	if e := (api.GraphEdge{From: from, To: to, Label: label}); !b.edges[e] {
		b.edges[e], b.Edges = true, append(b.Edges, e)
	}
}

func (b *builder) task(t *outline.Task) {
	address := b.node(resource.TaskKind, "", t.Address())
	for _, block := range t.Blocks {
		self := b.block(block)
		b.edge(self, address, Change(block.Change, block.Served))
		for _, n := range block.Reads {
			b.edge(b.need(t, n), self, "")
		}
	}
	for _, ref := range t.Spec.DependsOn {
		b.edge(b.node(resource.TaskKind, "", loop.AnyInstance(cmp.Or(ref.Job, t.Group.Job.Name), ref.Group, ref.Task)), address, "depends_on")
	}
	if t.Spec.Lifecycle.Hook == jobspec.Main {
		return
	}
	for _, other := range t.Group.Tasks {
		if other.Spec.Lifecycle.Hook != jobspec.Main {
			continue
		}
		from, to := b.node(resource.TaskKind, "", other.Address()), address
		if t.Spec.Lifecycle.Hook == jobspec.Prestart {
			from, to = to, from
		}
		b.edge(from, to, string(t.Spec.Lifecycle.Hook))
	}
}

func (b *builder) block(block *outline.Block) string {
	return b.node(block.Kind, block.Task.Address(), block.Label())
}

func (b *builder) need(t *outline.Task, n outline.Read) string {
	switch q := n.Query; {
	case n.Block != nil:
		return b.block(n.Block)
	case n.Shared != "":
		return b.node(n.Shared.Parts().Kind, "", string(n.Shared))
	case n.Call != nil && n.Call.Dynamic:
		return b.source(t, q, t.Address(), string(q.Kind)+" (computed)")
	case q.Kind == query.File && filepath.IsAbs(t.Relative(q.Path)):
		return b.node(string(q.Kind), "", q.String())
	case q.Kind == query.File && n.Call == nil:
		return b.node(string(q.Kind), "", "file "+filepath.ToSlash(filepath.Join(filepath.Dir(t.Group.Job.Range.Filename), q.Path)))
	case q.Kind == query.File:
		return b.node(string(q.Kind), t.Address(), "file "+t.Relative(q.Path))
	default:
		return b.source(t, q, "", q.String())
	}
}

// source adds an outside source. It is the task's own if the task logs in for it.
func (b *builder) source(t *outline.Task, q query.Query, owner, name string) string {
	login := t.Login(q.Kind)
	if login == nil {
		return b.node(string(q.Kind), owner, name)
	}
	address := b.node(string(q.Kind), t.Address(), name)
	b.edge(b.block(login), address, "")
	return address
}

// Change returns how a task is told of a change, as the label of an edge.
func Change(c jobspec.ChangeMode, served bool) string {
	if served {
		return "stream"
	}
	switch c.Mode {
	case jobspec.Noop:
		return "noop"
	case jobspec.ModeSignal:
		return fmt.Sprint(c.Mode, " ", c.Signal)
	}
	return string(c.Mode)
}
