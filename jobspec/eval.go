package jobspec

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// evaluator computes expressions under one view of the run-time variables.
//
// Loading uses two. The first takes those variables as unknown: it finds the
// errors, and the values that never need computing again. The second is lenient
// and has each variable stand for itself, to give the rest a text to show.
// Resolving a task uses evaluators that know the real values.
type evaluator struct {
	file    *file
	report  *report
	budget  *budget
	runtime func(reference) cty.Value
	loading bool // the first of the two; it alone writes to the file's definitions
	lenient bool
	masked  bool                // sensitive variables are unknown
	standIn func(string) string // with masked: what their strings become, rather than unknown
	secret  bool                // runtime has returned a secret, which no message may repeat
	awaits  bool                // runtime has left as typed a value that a secret block has yet to give

	// cuts counts the references that runtime left as typed to break a cycle. A
	// value computed across one holds only there, and is not remembered.
	cuts int

	// failures counts the operands that had an error, also those that try() then hid.
	failures int

	memo  map[site]outcome
	stack []*definition
}

// site is an expression in one turn of the dynamic blocks around it.
type site struct {
	expr  *expression
	scope *scope
}

type outcome struct {
	value cty.Value
	ok    bool
}

var ruleCycleInLocalValues = NewRule("cycle-in-local-values", "Cycle in local values")

// evaluate returns false if there is an error, which is then reported already.
func (e *evaluator) evaluate(s site) (cty.Value, bool) {
	x := s.expr
	if x.broken || e.budget.err != nil {
		return cty.DynamicVal, false
	}
	var ctx *hcl.EvalContext
	if !isLiteral(x.syntax) {
		ctx = e.file.context.NewChild()
		ctx.Variables = make(map[string]cty.Value, len(x.refs)+1)
		ctx.Variables[evaluatorVariable] = cty.CapsuleVal(evaluatorType, e)
		for _, ref := range x.refs {
			v, ok := e.lookup(ref, s.scope)
			if !ok {
				return cty.DynamicVal, false
			}
			ctx.Variables[ref.name] = v
			if e.loading && e.file.isSensitive(ref, s.scope) {
				x.sensitive = true
			}
		}
		if x.usesUUID {
			ctx.Functions = map[string]function.Function{"uuidv4": stableUUID(e.file.seed, s)}
		}
	}
	v, diags := x.syntax.Value(ctx)
	if !e.budget.charge(v, x.syntax.Range()) {
		return cty.DynamicVal, e.overBudget()
	}
	if e.awaits && diags.HasErrors() {
		// A function may well take the real value. If not, that shows when the task starts.
		return fillUnknown(v, e.file.asTyped(x.syntax.Range())), true
	}
	for _, d := range diags {
		if e.secret {
			d.Detail = "The expression uses a variable that may be secret, so the details are left out."
		} else if x.sensitive {
			d.Detail = detailsLeftOut
		} else if before, _, found := strings.Cut(d.Detail, "\ngoroutine "); found {
			d.Detail = before + "." // cty turns a function's panic into an error with a stack trace
		}
	}
	e.report.addHCL(diags, x.syntax.Range())
	return v, !diags.HasErrors()
}

// fillUnknown puts a text wherever a value could not be computed.
func fillUnknown(v cty.Value, text string) cty.Value {
	switch t := v.Type(); {
	case v.IsWhollyKnown():
		return v
	case v.IsKnown() && (t.IsTupleType() || t.IsListType()):
		items := v.AsValueSlice()
		for i, item := range items {
			items[i] = fillUnknown(item, text)
		}
		return cty.TupleVal(items)
	case v.IsKnown() && isMap(v):
		items := v.AsValueMap()
		for key, item := range items {
			items[key] = fillUnknown(item, text)
		}
		return cty.ObjectVal(items)
	}
	return cty.StringVal(text)
}

// once is evaluate for an expression whose value is used many times.
func (e *evaluator) once(s site) (cty.Value, bool) {
	if o, done := e.memo[s]; done {
		return o.value, o.ok
	}
	cuts := e.cuts
	v, ok := e.evaluate(s)
	if e.cuts == cuts {
		e.remember(s, v, ok)
	}
	return v, ok
}

func (e *evaluator) remember(s site, v cty.Value, ok bool) {
	if e.memo == nil {
		e.memo = map[site]outcome{}
	}
	e.memo[s] = outcome{v, ok}
}

func (e *evaluator) lookup(ref reference, in *scope) (cty.Value, bool) {
	switch ref.kind {
	case toDefinition:
		return e.definition(e.file.definitions[ref.name])
	case toNamespace:
		all := map[string]cty.Value{}
		for _, def := range e.file.order {
			if name, found := strings.CutPrefix(def.name, ref.name+"."); found {
				v, ok := e.definition(def)
				if !ok {
					return v, false
				}
				all[name] = v
			}
		}
		return cty.ObjectVal(all), e.budget.spend(len(e.file.order)*elementSize, ref.rng) || e.overBudget()
	case toIterator:
		return e.iterator(in.find(ref.name), ref)
	}
	return e.runtime(ref), true
}

// overBudget reports the broken budget, and returns false.
func (e *evaluator) overBudget() bool {
	e.report.errorf(e.budget.at, ruleExpressionTooLarge, "%s.", sentence(e.budget.err))
	return false
}

func (e *evaluator) iterator(s *scope, ref reference) (cty.Value, bool) {
	if e.masked && s.collection.sensitive {
		return e.maskedIterator(s), true
	}
	value := s.value
	if s.forEach != nil && !e.loading {
		all, ok := e.once(site{s.forEach, s.parent})
		if !ok {
			return all, false
		}
		if value, ok = element(all, s.key); !ok {
			e.report.errorf(ref.rng, ruleInvalidForEach, "The collection has other keys at run time than it had when the job was read.")
			return value, false
		}
	}
	return cty.ObjectVal(map[string]cty.Value{"key": s.key, "value": value}), true
}

func element(collection, key cty.Value) (cty.Value, bool) {
	v, diags := hcl.Index(collection, key, nil)
	return v, !diags.HasErrors()
}

func (e *evaluator) definition(def *definition) (cty.Value, bool) {
	switch {
	case e.standIn != nil && def.sensitive && def.settled:
		return withStrings(def.value, e.standIn), !def.failed
	case e.masked && def.sensitive && def.settled:
		return withUnknownLeaves(def.value), !def.failed
	case e.masked && def.sensitive:
		return cty.DynamicVal, true
	case def.settled && (def.failed || !e.masked || !def.derived()):
		return def.value, !def.failed
	}
	s := site{expr: def.expr}
	if o, done := e.memo[s]; done {
		return o.value, o.ok
	}
	if e.loading && !e.canEnter(def) {
		return cty.DynamicVal, false
	}
	cuts := e.cuts
	e.stack = append(e.stack, def)
	v, ok := e.evaluate(s)
	e.stack = e.stack[:len(e.stack)-1]
	if ok {
		v, ok = def.conform(v, def.expr.syntax.Range(), e.report)
	}
	if e.loading && (!ok || v.IsWhollyKnown()) {
		def.settle(v, ok)
	} else if e.cuts == cuts {
		e.remember(s, v, ok)
	}
	return v, ok
}

func (e *evaluator) canEnter(def *definition) bool {
	if len(e.stack) >= maxDepth {
		e.report.errorf(def.rng, ruleNestedTooDeeply, "Local values may refer to one another at most %d deep.", maxDepth)
		return false
	}
	start := slices.Index(e.stack, def)
	if start < 0 {
		return true
	}
	var steps []string
	for _, step := range e.stack[start:] {
		steps = append(steps, step.name+" ("+place(step.rng)+")")
	}
	e.report.errorf(def.rng, ruleCycleInLocalValues, "%s uses %s.", strings.Join(steps, " uses "), def.name)
	return false
}
