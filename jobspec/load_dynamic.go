package jobspec

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// scope is one turn of a dynamic block, inside the turns of those around it.
type scope struct {
	parent     *scope
	name       string
	index      int
	key, value cty.Value
	collection *expression
	forEach    *expression // the collection, if it is evaluated again when value is not known on loading
}

var ruleInvalidDynamicBlock = NewRule("invalid-dynamic-block", "Invalid dynamic block")

func (s *scope) find(name string) *scope {
	for s != nil && s.name != name {
		s = s.parent
	}
	return s
}

// expand adds the blocks that a dynamic block stands for.
func (l *loader) expand(p position, b *hclsyntax.Block) {
	errorsBefore := l.errors
	if !l.expandTurns(p, b) || l.errors > errorsBefore {
		p.node.partial = true
	}
}

func (l *loader) expandTurns(p position, b *hclsyntax.Block) bool {
	if !l.count(b.DefRange()) || !l.checkLabels(b.Type, labelRequired, b.Labels, b.DefRange()) ||
		!l.checkNames(b, []string{"for_each", "iterator", "labels"}, "content") || !l.require(b, "for_each") {
		return false
	}
	if len(b.Body.Blocks) != 1 {
		l.errorf(b.DefRange(), ruleInvalidDynamicBlock, "A dynamic block needs exactly one content block.")
		return false
	}
	name, iterator := b.Labels[0], b.Labels[0]
	if _, known := p.node.schema.blocks[name]; !known && p.node.schema.free != typeAny {
		l.errorf(b.DefRange(), ruleUnknownBlock, "This %s block cannot hold %q blocks.%s", p.node.name, name, l.whereElse(p.node.schema, name))
		return false
	}
	if a := b.Body.Attributes["iterator"]; a != nil {
		if iterator = hcl.ExprAsKeyword(a.Expr); iterator == "" {
			l.errorf(a.Expr.Range(), ruleInvalidDynamicBlock, "iterator must be a single name, without quotes.")
			return false
		}
	}
	forEach := l.site(b.Body.Attributes["for_each"].Expr, p.scope)
	collection, ok := l.strict.evaluate(forEach)
	switch at := forEach.expr.syntax.Range(); {
	case !ok:
		return false
	case !collection.IsKnown() || collection.Type().IsSetType() && !collection.IsWhollyKnown():
		l.errorf(at, ruleValueNotKnownUntilRunTime, "The keys of for_each must be known when the job is read.")
		return false
	case collection.IsNull() || !collection.CanIterateElements():
		l.errorf(at, ruleInvalidForEach, "A list or a map is required, not %s.", describe(collection))
		return false
	}
	index := 0
	for it := collection.ElementIterator(); it.Next() && !l.stopped(); index++ {
		turn := p
		turn.scope = &scope{parent: p.scope, name: iterator, index: index, collection: forEach.expr}
		if turn.scope.key, turn.scope.value = it.Element(); !turn.scope.value.IsWhollyKnown() {
			turn.scope.forEach = forEach.expr
		}
		labels := &attr{name: "labels", typ: typeNames, value: cty.EmptyTupleVal}
		if a := b.Body.Attributes["labels"]; a != nil {
			labels.site, labels.rng, labels.value = l.site(a.Expr, turn.scope), a.Expr.Range(), cty.DynamicVal
			if v, ok := l.strict.evaluate(labels.site); ok {
				l.setValue(labels, v, false)
			}
		}
		if !labels.usable() {
			return false
		}
		if labels.expr != nil && labels.expr.sensitive && p.node.schema.free != typeAny && l.masked.dependsOnUnknown(labels) {
			l.refuseSensitive("The label", labels.rng)
			return false
		}
		l.addBlock(turn, header{name, stringsOf(labels.value), b.DefRange()}, b.Body.Blocks[0].Body)
	}
	return true
}
