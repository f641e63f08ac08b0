package graph

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// Facts returns what anyone may know of a node's output.
func (g *Graph) Facts(v loop.View) (facts []resource.Fact) {
	switch output := v.Output.(type) {
	case resource.Public:
		facts = output.Facts()
	case *resource.Value:
		for _, kind := range kinds(g.vault, g.Sockets, g.artifacts) {
			if kind.Name == v.Kind && kind.Facts != nil {
				facts = kind.Facts(output)
			}
		}
	}
	return slices.DeleteFunc(facts, func(f resource.Fact) bool { return f.Value == "" })
}
