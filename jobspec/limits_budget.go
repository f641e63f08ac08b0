package jobspec

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// budget bounds the time and memory that a file's expressions can take. Once it
// is broken it stays so, which keeps try() from hiding that.
type budget struct {
	spent int
	err   error
	at    hcl.Range
}

var (
	errValueTooLarge = fmt.Errorf("a value may hold at most %d MiB of text or %d elements, nested %d deep", maxValueSize>>20, maxValueSize/elementSize, maxDepth)
	errNumberRange   = fmt.Errorf("a number must lie between 2^-%d and 2^%[1]d", maxExponent)
	errTooMuchWork   = fmt.Errorf("the expressions of a file may compute at most %d MiB of text or %d elements in all", maxWork>>20, maxWork/elementSize)
)

func (b *budget) fail(err error, at hcl.Range) {
	if b.err == nil {
		b.err, b.at = err, at
	}
}

func (b *budget) spend(size int, at hcl.Range) bool {
	if b.spent += size; b.spent > maxWork {
		b.fail(errTooMuchWork, at)
	}
	return b.err == nil
}

// charge spends the size of a value.
func (b *budget) charge(v cty.Value, at hcl.Range) bool {
	size := 0
	if err := measure(v, 0, &size); err != nil {
		b.fail(err, at)
	}
	return b.spend(size, at)
}

// measure stops at the limit, since a value whose parts are shared can be
// exponentially larger than the memory that it takes.
func measure(v cty.Value, depth int, size *int) error {
	*size += elementSize
	switch {
	case !v.IsKnown() || v.IsNull():
	case v.Type() == cty.String:
		*size += len(v.AsString())
	case v.Type() == cty.Number:
		if e := v.AsBigFloat().MantExp(nil); e > maxExponent || e < -maxExponent {
			return errNumberRange
		}
	case v.CanIterateElements() && depth < maxDepth:
		for it := v.ElementIterator(); it.Next(); {
			key, element := it.Element()
			if isMap(v) {
				*size += len(key.AsString())
			}
			if err := measure(element, depth+1, size); err != nil {
				return err
			}
		}
	case v.CanIterateElements():
		return errValueTooLarge
	}
	if *size > maxValueSize {
		return errValueTooLarge
	}
	return nil
}

// hugeNumberText reports whether a string, if read as a number, would be out of range.
func hugeNumberText(v cty.Value) bool {
	return v.Type() == cty.String && v.IsKnown() && !v.IsNull() && hugeNumber(v.AsString())
}

// hashesHugeNumber reports whether a conversion could put a number that is out
// of range in a set, which would write out all its digits before it is measured.
func hashesHugeNumber(v cty.Value, to cty.Type) bool {
	name := typeexpr.TypeString(to)
	if !strings.Contains(name, "set(") || !strings.Contains(name, "number") {
		return false
	}
	for _, part := range cty.DeepValues(v) {
		if hugeNumberText(part) {
			return true
		}
	}
	return false
}

// A meter finds its evaluator in the context, under a name that no user can write.
const evaluatorVariable = "\x00evaluator"

var evaluatorType = cty.Capsule("evaluator", reflect.TypeFor[evaluator]())

// meter is an expression whose values are charged to the budget.
type meter struct {
	hclsyntax.Expression
	numeric      bool // the value is about to be read as a number
	interpolated bool // the value is a part of a string
}

// UnwrapExpression lets HCL's static analysis see through the meter.
func (m *meter) UnwrapExpression() hcl.Expression { return m.Expression }

// Value evaluates the expression, unless the budget is broken.
func (m *meter) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	var e *evaluator
	for c := ctx; c != nil && e == nil; c = c.Parent() {
		if v, ok := c.Variables[evaluatorVariable]; ok {
			e, _ = v.EncapsulatedValue().(*evaluator)
		}
	}
	if e == nil {
		return m.Expression.Value(ctx)
	}
	if e.budget.err != nil {
		return cty.DynamicVal, nil
	}
	v, diags := m.Expression.Value(ctx)
	if diags.HasErrors() {
		e.failures++
	}
	if m.numeric && hugeNumberText(v) && !e.lenient {
		e.budget.fail(errNumberRange, m.Range())
	}
	if m.numeric && hugeNumberText(v) || !e.budget.charge(v, m.Range()) {
		return cty.DynamicVal, nil
	}
	if m.interpolated && e.lenient && (diags.HasErrors() || !v.IsKnown()) {
		if e.masked {
			return cty.StringVal(Mask), nil
		}
		return cty.StringVal(e.file.asTyped(m.Range())), nil
	}
	// A loop can fail once for each turn; each failure costs memory.
	e.budget.spend(len(diags)*16*elementSize, m.Range())
	return v, diags
}

// addMeters wraps the operands of a node.
func addMeters(n hclsyntax.Node) {
	wrap := func(m meter, operands ...*hclsyntax.Expression) {
		for _, operand := range operands {
			if *operand != nil {
				*operand = &meter{*operand, m.numeric, m.interpolated}
			}
		}
	}
	switch n := n.(type) {
	case *hclsyntax.ForExpr:
		wrap(meter{}, &n.CollExpr, &n.KeyExpr, &n.ValExpr, &n.CondExpr)
	case *hclsyntax.SplatExpr:
		wrap(meter{}, &n.Source)
	case *hclsyntax.IndexExpr:
		wrap(meter{}, &n.Key)
	case *hclsyntax.ConditionalExpr:
		wrap(meter{}, &n.TrueResult, &n.FalseResult)
	case *hclsyntax.UnaryOpExpr:
		wrap(meter{numeric: n.Op == hclsyntax.OpNegate}, &n.Val)
	case *hclsyntax.BinaryOpExpr:
		wrap(meter{numeric: n.Op.Impl.Params()[0].Type == cty.Number}, &n.LHS, &n.RHS)
	case *hclsyntax.FunctionCallExpr:
		for i := range n.Args {
			wrap(meter{numeric: takesNumber(n.Name, i)}, &n.Args[i])
		}
	case *hclsyntax.TemplateWrapExpr:
		wrap(meter{interpolated: true}, &n.Wrapped)
	case *hclsyntax.TemplateExpr:
		for i, part := range n.Parts {
			if _, literal := part.(*hclsyntax.LiteralValueExpr); !literal {
				wrap(meter{interpolated: true}, &n.Parts[i])
			}
		}
	}
}

func takesNumber(function string, argument int) bool {
	f, ok := pureFunctions().Functions[function]
	if !ok {
		return false
	}
	if params := f.Params(); argument < len(params) {
		return params[argument].Type == cty.Number || function == "tonumber"
	}
	return f.VarParam() != nil && f.VarParam().Type == cty.Number
}

// unmetered returns an expression as it was parsed.
func unmetered(e hclsyntax.Expression) hclsyntax.Expression {
	if m, ok := e.(*meter); ok {
		return m.Expression
	}
	return e
}
