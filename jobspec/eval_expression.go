package jobspec

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// expression is an HCL expression, prepared once to be evaluated many times.
//
// Preparing rewrites the syntax tree in two ways. Each dotted name, such as
// local.a or attr.cpu.arch, becomes a single variable, so that only what the
// expression uses has to be computed. And each place where a value can grow is
// wrapped in a meter.
type expression struct {
	syntax    hclsyntax.Expression
	refs      []reference
	usesUUID  bool
	sensitive bool // it refers to a sensitive variable, perhaps not directly; set when it is first evaluated
	broken    bool // an error has been reported
}

type referenceKind int

const (
	toDefinition referenceKind = iota // var.NAME or local.NAME
	toNamespace                       // all of var or local
	toIterator                        // of a dynamic block
	toRuntime                         // anything else
)

type reference struct {
	kind referenceKind
	name string
	rng  hcl.Range
}

var (
	ruleFunctionNotSupported = NewRule("function-not-supported", "Function not supported")
	ruleUnknownFunction      = NewRule("unknown-function", "Unknown function")
	ruleUnknownLocalValue    = NewRule("unknown-local-value", "Unknown local value")
)

// prepare must be called once only for a syntax tree.
func (f *file) prepare(syntax hclsyntax.Expression, in *scope, r *report) *expression {
	x := &expression{syntax: syntax}
	if isLiteral(syntax) {
		return x
	}
	free := map[int]bool{}
	for _, t := range syntax.Variables() {
		free[t.SourceRange().Start.Byte] = true
	}
	var nodes []hclsyntax.Node
	_ = hclsyntax.VisitAll(syntax, func(n hclsyntax.Node) hcl.Diagnostics {
		nodes = append(nodes, n)
		return nil
	})

	types := map[int]bool{} // where nodes start in the second argument of convert, which is a type
	for _, n := range nodes {
		if types[n.Range().Start.Byte] {
			continue
		}
		switch n := n.(type) {
		case *hclsyntax.ObjectConsKeyExpr:
			if _, bare := n.Wrapped.(*hclsyntax.ScopeTraversalExpr); bare && !n.ForceNonLiteral {
				delete(free, n.Range().Start.Byte)
			}
		case *hclsyntax.ScopeTraversalExpr:
			if free[n.Traversal.SourceRange().Start.Byte] {
				ref := flatten(n, in)
				x.refs = append(x.refs, ref)
				x.broken = !f.checkReference(ref, r) || x.broken
			}
		case *hclsyntax.FunctionCallExpr:
			if n.Name == "uuidv4" {
				x.usesUUID = true
				f.uuids.used.Store(true)
			}
			x.broken = !f.checkCall(n, r) || x.broken
			if n.Name == "convert" && len(n.Args) == 2 {
				_ = hclsyntax.VisitAll(n.Args[1], func(n hclsyntax.Node) hcl.Diagnostics {
					types[n.Range().Start.Byte] = true
					return nil
				})
			}
		}
		addMeters(n)
	}
	return x
}

func isLiteral(syntax hclsyntax.Expression) bool {
	switch e := syntax.(type) {
	case *hclsyntax.LiteralValueExpr:
		return true
	case *hclsyntax.TemplateExpr:
		return e.IsStringLiteral()
	}
	return false
}

func isQuoted(syntax hclsyntax.Expression) bool {
	switch syntax.(type) {
	case *hclsyntax.TemplateExpr, *hclsyntax.TemplateWrapExpr:
		return true
	}
	return false
}

// flatten folds the steps of a traversal that belong to the name into its root.
func flatten(e *hclsyntax.ScopeTraversalExpr, in *scope) reference {
	ref := reference{kind: toRuntime, name: e.Traversal.RootName(), rng: e.SrcRange}
	steps := len(e.Traversal)
	switch {
	case in.find(ref.name) != nil:
		ref.kind = toIterator
		return ref
	case (ref.name == "var" || ref.name == "local") && steps == 1:
		ref.kind = toNamespace
		return ref
	case ref.name == "var" || ref.name == "local":
		ref.kind, steps = toDefinition, 2
	}
	for _, step := range e.Traversal[1:steps] {
		switch step := step.(type) {
		case hcl.TraverseAttr:
			ref.name += "." + step.Name
		case hcl.TraverseIndex:
			if key, err := primitive(step.Key, cty.String); err == nil && !key.IsNull() {
				ref.name += "." + key.AsString()
			}
		}
	}
	root := hcl.TraverseRoot{Name: ref.name, SrcRange: e.Traversal[:steps].SourceRange()}
	e.Traversal = append(hcl.Traversal{root}, e.Traversal[steps:]...)
	return ref
}

func (f *file) checkReference(ref reference, r *report) bool {
	if ref.kind == toDefinition && f.definitions[ref.name] == nil {
		rule := ruleUnknownVariable
		if strings.HasPrefix(ref.name, "local.") {
			rule = ruleUnknownLocalValue
		}
		r.errorf(ref.rng, rule, "%s is not declared in this file.%s", ref.name, r.suggest(ref.name, maps.Keys(f.definitions)))
		return false
	}
	return true
}

func (f *file) checkCall(call *hclsyntax.FunctionCallExpr, r *report) bool {
	if instead, ok := unstableFunctions[call.Name]; ok {
		// One that has a stand-in is Nomad's, and so no mistake.
		_, standsIn := pureFunctions().Functions[call.Name]
		say := r.errorf
		if standsIn {
			say = r.refusef
		}
		say(call.NameRange, ruleFunctionNotSupported,
			"%s() gives a new result each time the job is read, so every reload would restart the task. %s", call.Name, instead)
		return standsIn
	}
	_, pure := pureFunctions().Functions[call.Name]
	if _, local := f.context.Functions[call.Name]; pure || local || call.Name == "uuidv4" {
		return true
	}
	names := slices.AppendSeq([]string{"uuidv4"}, maps.Keys(pureFunctions().Functions))
	names = slices.AppendSeq(names, maps.Keys(f.context.Functions))
	r.errorf(call.NameRange, ruleUnknownFunction, "There is no function named %q.%s", call.Name, r.suggest(call.Name, slices.Values(names)))
	return false
}

// elementRange finds where an element of a list or map is written, as nearly as it can.
func elementRange(syntax hclsyntax.Expression, index int) hcl.Range {
	if list, ok := syntax.(*hclsyntax.TupleConsExpr); ok && index < len(list.Exprs) {
		return list.Exprs[index].Range()
	}
	return syntax.Range()
}

// writtenItems returns the items of a map that is written out with plain keys.
func writtenItems(syntax hclsyntax.Expression) map[string]hclsyntax.ObjectConsItem {
	object, ok := syntax.(*hclsyntax.ObjectConsExpr)
	if !ok {
		return nil
	}
	items := make(map[string]hclsyntax.ObjectConsItem, len(object.Items))
	for _, item := range object.Items {
		key, ok := item.KeyExpr.(*hclsyntax.ObjectConsKeyExpr)
		if !ok || !isLiteral(key.Wrapped) && hcl.ExprAsKeyword(key.Wrapped) == "" {
			continue
		}
		if name, diags := key.Value(nil); !diags.HasErrors() && name.Type() == cty.String {
			items[name.AsString()] = item
		}
	}
	return items
}
