package draw

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// maxDepth is where a tree is cut off, as its lines grow with it.
const maxDepth = 64

// Tree writes each task above what it needs. What has inputs is unfolded only once.
func Tree(w io.Writer, g api.Graph) error {
	out := bufio.NewWriter(w)
	nodes, inputs := map[string]api.GraphNode{}, map[string][]api.GraphEdge{}
	for _, n := range g.Nodes {
		nodes[n.Address] = n
	}
	for _, e := range g.Edges {
		inputs[e.To] = append(inputs[e.To], e)
	}
	shown := map[string]bool{}
	var unfold func(root, address, indent string, depth int)
	unfold = func(root, address, indent string, depth int) {
		for i, e := range inputs[address] {
			branch, below := "├── ", "│   "
			if i == len(inputs[address])-1 {
				branch, below = "└── ", "    "
			}
			n, text := nodes[e.From], e.From
			if n.Task == root {
				text = n.Name
			}
			if e.Label != "" {
				text += " [" + e.Label + "]"
			}
			more := n.Kind != resource.TaskKind && len(inputs[e.From]) > 0
			if more && (shown[e.From] || depth == maxDepth) {
				text, more = text+" ...", false
			}
			fmt.Fprintln(out, indent+branch+api.Printable(text))
			if more {
				shown[e.From] = true
				unfold(root, e.From, indent+below, depth+1)
			}
		}
	}
	for _, n := range g.Nodes {
		if n.Kind == resource.TaskKind {
			fmt.Fprintln(out, api.Printable(n.Address))
			unfold(n.Address, n.Address, "", 1)
		}
	}
	return out.Flush()
}

// boxed calls box for each task, with its address and the numbers of its own node and
// of those that belong to it, and once for all other nodes with no address.
func boxed(g api.Graph, box func(task string, members []int)) (ids map[string]int) {
	ids, members := map[string]int{}, map[string][]int{}
	order := []string{""}
	for i, n := range g.Nodes {
		owner := n.Task
		if n.Kind == resource.TaskKind {
			owner, order = n.Address, append(order, n.Address)
		}
		ids[n.Address], members[owner] = i, append(members[owner], i)
	}
	for _, task := range order {
		box(task, members[task])
	}
	return ids
}

// DOT writes the graph for Graphviz, with a cluster for each task.
func DOT(w io.Writer, g api.Graph) error {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
	quote := func(text string) string { return `"` + escape.Replace(api.Printable(text)) + `"` }
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, "digraph reconcile {\n  rankdir=LR")
	ids := boxed(g, func(task string, members []int) {
		indent := "  "
		if task != "" {
			fmt.Fprintf(out, "  subgraph cluster_%d {\n", members[0])
			defer fmt.Fprintln(out, "  }")
			indent = "    "
		}
		for _, i := range members {
			shape := "ellipse"
			if g.Nodes[i].Kind == resource.TaskKind {
				shape = "box"
			}
			fmt.Fprintf(out, "%sn%d [label=%s, shape=%s]\n", indent, i, quote(g.Nodes[i].Name), shape)
		}
	})
	for _, e := range g.Edges {
		if fmt.Fprintf(out, "  n%d -> n%d", ids[e.From], ids[e.To]); e.Label != "" {
			fmt.Fprintf(out, " [label=%s]", quote(e.Label))
		}
		fmt.Fprintln(out)
	}
	fmt.Fprintln(out, "}")
	return out.Flush()
}

// Mermaid writes the graph as a flowchart, with a subgraph for each task.
func Mermaid(w io.Writer, g api.Graph) error {
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, "flowchart LR")
	ids := boxed(g, func(task string, members []int) {
		indent := "  "
		if task != "" {
			fmt.Fprintf(out, "  subgraph s%d [\" \"]\n", members[0])
			defer fmt.Fprintln(out, "  end")
			indent = "    "
		}
		for _, i := range members {
			if label := mermaidText(g.Nodes[i].Name); g.Nodes[i].Kind == resource.TaskKind {
				fmt.Fprintf(out, "%sn%d[%s]\n", indent, i, label)
			} else {
				fmt.Fprintf(out, "%sn%d(%s)\n", indent, i, label)
			}
		}
	})
	for _, e := range g.Edges {
		arrow := "-->"
		if e.Label != "" {
			arrow += "|" + mermaidText(e.Label) + "|"
		}
		fmt.Fprintf(out, "  n%d %s n%d\n", ids[e.From], arrow, ids[e.To])
	}
	return out.Flush()
}

// mermaidText quotes a label. Mermaid reads HTML and Markdown in one, so all that
// could be either is written as an entity.
func mermaidText(text string) string {
	var b strings.Builder
	for _, c := range api.Printable(text) {
		if unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune(" ./-_()", c) {
			b.WriteRune(c)
		} else {
			fmt.Fprintf(&b, "#%d;", c)
		}
	}
	return `"` + b.String() + `"`
}
