package jobspec

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
)

// ConfigOption returns where an option of the config block is set, or else where the block
// is, and whether its value is final before the task starts. The empty name is the block.
func (t *Task) ConfigOption(name string) (at hcl.Range, final bool) {
	if t.source == nil || t.source.node.block("config") == nil {
		return t.Range, true
	}
	config := t.source.node.block("config")
	if a := config.attr(name); a != nil {
		return a.rng, a.final()
	}
	at, final = config.rng, true
	if config.block(name) == nil {
		return at, config.final()
	}
	for b := range config.all(name) {
		final = final && b.final()
	}
	return config.block(name).rng, final
}

func (a *attr) final() bool { return !a.runtime && a.value.IsWhollyKnown() }

func (n *node) final() bool {
	return !n.partial && !slices.ContainsFunc(n.attrs, func(a *attr) bool { return !a.final() }) &&
		!slices.ContainsFunc(n.blocks, func(b *node) bool { return !b.final() })
}
