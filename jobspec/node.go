package jobspec

import (
	"iter"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// node is a block that has been checked against the grammar, with its dynamic
// blocks expanded. A nil node is a block that is not there, and has defaults
// for everything. Nodes do not change once their file is loaded.
type node struct {
	schema *compiledSchema
	name   string
	labels []string
	rng    hcl.Range // the header
	attrs  []*attr
	blocks []*node
	whole  *attr // the map that it is written as, if only an instance knows its keys

	runtime bool // something inside depends on a run-time variable
	partial bool // a block inside was dropped for an error, so absence proves nothing
}

// attr is an argument.
type attr struct {
	name      string
	typ       valueType
	nameRange hcl.Range
	rng       hcl.Range // of the value
	site
	keyed bool // the value is the element of the expression that has this name

	// value has the attribute's type. It is null when it is set to nothing, and
	// unknown when it has an error or cannot be shown before run time.
	value   cty.Value
	runtime bool

	sensitive bool // the value is computed from a sensitive variable
}

func (a *attr) usable() bool { return a != nil && a.value.IsKnown() && !a.value.IsNull() }

// failed reports whether the attribute has an error that is reported already.
func (a *attr) failed() bool { return a != nil && !a.runtime && !a.value.IsKnown() }

func (n *node) attr(name string) *attr {
	if n != nil {
		for _, a := range n.attrs {
			if a.name == name {
				return a
			}
		}
	}
	return nil
}

// has reports whether an argument is set to something, valid or not.
func (n *node) has(name string) bool {
	a := n.attr(name)
	return a != nil && !a.value.IsNull() && (!a.usable() || a.value.Type() != cty.String || a.value.AsString() != "" || a.runtime)
}

// at is the range of an argument's value, or else of the block's header.
func (n *node) at(name string) hcl.Range {
	if a := n.attr(name); a != nil {
		return a.rng
	}
	return n.rng
}

// itemAt is the range of one element of a list.
func (n *node) itemAt(name string, index int) hcl.Range {
	if a := n.attr(name); a != nil && a.expr != nil {
		return elementRange(a.expr.syntax, index)
	}
	return n.rng
}

func (n *node) label() string {
	if len(n.labels) == 0 {
		return ""
	}
	return n.labels[0]
}

func (n *node) all(name string) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if n == nil {
			return
		}
		for _, b := range n.blocks {
			if b.name == name && !yield(b) {
				return
			}
		}
	}
}

func (n *node) block(name string) *node {
	for b := range n.all(name) {
		return b
	}
	return nil
}

// eachRuntime visits the attributes in and under the node that depend on run-time variables.
func (n *node) eachRuntime(visit func(*attr)) {
	if n == nil || !n.runtime {
		return
	}
	for _, a := range n.attrs {
		if a.runtime {
			visit(a)
		}
	}
	for _, b := range n.blocks {
		b.eachRuntime(visit)
	}
}

// The methods below read arguments as they were loaded.

func (n *node) word(name, fallback string) string {
	if a := n.attr(name); a.usable() && a.value.AsString() != "" {
		return a.value.AsString()
	}
	return fallback
}

func (n *node) words(name string) []string {
	if a := n.attr(name); a.usable() {
		return stringsOf(a.value)
	}
	return nil
}

func (n *node) flag(name string, fallback bool) bool {
	if a := n.attr(name); a.usable() {
		return a.value.True()
	}
	return fallback
}

func (n *node) number(name string, fallback int64) int64 {
	if a := n.attr(name); a.usable() {
		fallback, _ = a.value.AsBigFloat().Int64()
	}
	return fallback
}

func (n *node) duration(name string, fallback time.Duration) time.Duration {
	return time.Duration(n.number(name, int64(fallback)))
}

func stringsOf(list cty.Value) []string {
	var all []string
	for _, v := range list.AsValueSlice() {
		if v.IsKnown() {
			all = append(all, v.AsString())
		}
	}
	return all
}
