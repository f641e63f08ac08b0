package validate

import (
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
)

// maxSteps is how much of a long cycle is listed.
const maxSteps = 50

// step is a block on the path of the search, and how many of its needs have been followed.
type step struct {
	block *outline.Block
	next  int
}

// cycles reports the blocks of a group that wait for one another. It searches in
// depth with a stack of its own, as a chain may be as long as the file.
func (c *checker) cycles(g *outline.Group) {
	const done = -1
	depth := map[*outline.Block]int{} // from 1, for a block on the path
	for _, t := range g.Tasks {
		for _, root := range t.Blocks {
			if depth[root] != 0 {
				continue
			}
			depth[root] = 1
			for path := []step{{block: root}}; len(path) > 0 && !c.full(); {
				top := &path[len(path)-1]
				if top.next == len(top.block.Reads) {
					depth[top.block], path = done, path[:len(path)-1]
					continue
				}
				next := top.block.Reads[top.next].Block
				switch top.next++; {
				case next == nil || depth[next] == done:
				case depth[next] == 0:
					path = append(path, step{block: next})
					depth[next] = len(path)
				default:
					c.cycle(path[depth[next]-1:])
				}
			}
		}
	}
}

func (c *checker) cycle(steps []step) {
	first := steps[0].block
	name := func(b *outline.Block) string {
		if b.Task != first.Task {
			return b.Task.Spec.Name + "/" + b.Label()
		}
		return b.Label()
	}
	var detail strings.Builder
	detail.WriteString("None of these could be made first:")
	for _, s := range steps[:min(len(steps), maxSteps)] {
		n := s.block.Reads[s.next-1]
		by := n.By
		if n.Call != nil {
			by = n.Call.Function
		}
		fmt.Fprintf(&detail, "\n  %s: %s reads %s (%s)", line(s.block.Where(n)), name(s.block), name(n.Block), by)
	}
	if len(steps) > maxSteps {
		fmt.Fprintf(&detail, "\n  and %d more steps", len(steps)-maxSteps)
	}
	c.errorf(first.Where(first.Reads[steps[0].next-1]), jobspec.RuleDependencyCycle, "%s", detail.String())
}
