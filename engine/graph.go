package engine

import (
	"context"
	"io"

	"github.com/reconcile/reconcile/engine/internal/inspect/draw"
)

// Graph is the resources of some jobs and what each is made from, as far as the
// files tell. The instances of a group share their nodes, so addresses have no index.
type Graph struct {
	Nodes []GraphNode `json:"nodes"`
	Edges []GraphEdge `json:"edges"`
}

// GraphNode is a resource, or a source that one reads.
type GraphNode struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`

	// Task is the address of the task that it belongs to, if any. Name is the rest of its own.
	Task string `json:"task,omitempty"`
	Name string `json:"name"`
}

// GraphEdge leads from an input to what needs it. One that ends at a task is labelled
// with a change mode, or with why the other task comes first.
type GraphEdge struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Label string `json:"label,omitempty"`
}

// LoadGraph returns the graph of job files, offline. It needs none of their drivers.
func LoadGraph(ctx context.Context, in Input) (Graph, Report, error) {
	in.AllowUnknownDrivers = true
	l := load(ctx, in, 0)
	if l.Diagnostics.HasErrors() {
		return Graph{}, l.Report, ErrInvalid
	}
	d := draw.Of(l.groups)
	g := Graph{Nodes: make([]GraphNode, len(d.Nodes)), Edges: make([]GraphEdge, len(d.Edges))}
	for i, n := range d.Nodes {
		g.Nodes[i] = GraphNode(n)
	}
	for i, e := range d.Edges {
		g.Edges[i] = GraphEdge(e)
	}
	return g, l.Report, nil
}

func (g Graph) drawing() (d draw.Graph) {
	for _, n := range g.Nodes {
		d.Nodes = append(d.Nodes, draw.Node(n))
	}
	for _, e := range g.Edges {
		d.Edges = append(d.Edges, draw.Edge(e))
	}
	return d
}

// WriteTree writes each task above what it needs.
func (g Graph) WriteTree(w io.Writer) error { return draw.Tree(w, g.drawing()) }

// WriteDOT writes the graph for Graphviz.
func (g Graph) WriteDOT(w io.Writer) error { return draw.DOT(w, g.drawing()) }

// WriteMermaid writes the graph as a Mermaid flowchart.
func (g Graph) WriteMermaid(w io.Writer) error { return draw.Mermaid(w, g.drawing()) }
