package jobspec

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// definition is an input variable or a local value.
type definition struct {
	name   string // with "var." or "local."
	rng    hcl.Range
	syntax hclsyntax.Expression // the local's value or the variable's default
	expr   *expression

	typ         cty.Type
	defaults    *typeexpr.Defaults
	validations []*hclsyntax.Block
	given       bool // the value comes from outside the file
	sensitive   bool // it is declared so

	// A definition is settled unless it depends on a run-time variable.
	settled, failed bool
	value           cty.Value
}

var (
	ruleDuplicateDeclaration    = NewRule("duplicate-declaration", "Duplicate declaration")
	ruleInvalidValueForVariable = NewRule("invalid-value-for-variable", "Invalid value for variable")
	ruleVariableHasNoValue      = NewRule("variable-has-no-value", "Variable has no value")
)

// derived reports whether the definition's own expression refers to a sensitive variable.
func (def *definition) derived() bool { return !def.given && def.expr != nil && def.expr.sensitive }

func (def *definition) settle(v cty.Value, ok bool) {
	def.settled, def.failed, def.value = true, !ok, v
}

// conform converts a value to the definition's type.
func (def *definition) conform(v cty.Value, at hcl.Range, r *report) (cty.Value, bool) {
	if def.typ == cty.DynamicPseudoType {
		return v, true
	}
	if def.defaults != nil && !v.IsNull() {
		v = def.defaults.Apply(v)
	}
	err := errNumberRange
	if !hashesHugeNumber(v, def.typ) {
		if v, err = convert.Convert(v, def.typ); err == nil {
			err = measure(v, 0, new(int))
		}
	}
	if err != nil {
		r.errorf(at, ruleInvalidValueForVariable, "%s has the type %s: %s", def.name, typeexpr.TypeString(def.typ), clause(err))
		return cty.DynamicVal, false
	}
	return v, true
}

func sortedAttributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	all := slices.AppendSeq(make([]*hclsyntax.Attribute, 0, len(body.Attributes)), maps.Values(body.Attributes))
	slices.SortFunc(all, func(a, b *hclsyntax.Attribute) int { return cmp.Compare(a.SrcRange.Start.Byte, b.SrcRange.Start.Byte) })
	return all
}

func (l *loader) define(name string, at hcl.Range, syntax hclsyntax.Expression) *definition {
	def := &definition{name: name, rng: at, syntax: syntax, typ: cty.DynamicPseudoType}
	if first := l.file.definitions[name]; first != nil {
		l.errorf(at, ruleDuplicateDeclaration, "%s is already declared at %s.", name, place(first.rng))
		return def
	}
	l.file.definitions[name] = def
	l.file.order = append(l.file.order, def)
	return def
}

// declareAll reads a locals block, or a variables block, which lists defaults.
func (l *loader) declareAll(b *hclsyntax.Block, prefix string) {
	l.checkLabels(b.Type, labelNone, b.Labels, b.DefRange())
	for _, inner := range b.Body.Blocks {
		l.errorf(inner.TypeRange, ruleUnexpectedBlock, "This %s block holds only arguments. Write %s = { ... }.", b.Type, inner.Type)
	}
	for _, a := range sortedAttributes(b.Body) {
		l.define(prefix+a.Name, a.NameRange, a.Expr)
	}
}

func (l *loader) declareVariable(b *hclsyntax.Block) {
	if !l.checkLabels(b.Type, labelRequired, b.Labels, b.DefRange()) {
		return
	}
	def := l.define("var."+b.Labels[0], b.DefRange(), nil)
	if !l.checkNames(b, []string{"default", "description", "sensitive", "type"}, "validation") {
		def.settle(cty.DynamicVal, false)
	}
	if a := b.Body.Attributes["default"]; a != nil {
		def.syntax = a.Expr
	}
	if a := b.Body.Attributes["sensitive"]; a != nil {
		l.declareSensitive(def, a)
	}
	if a := b.Body.Attributes["type"]; a != nil {
		typ, defaults, diags := typeexpr.TypeConstraintWithDefaults(a.Expr)
		l.addHCL(diags, a.SrcRange)
		if !diags.HasErrors() {
			def.typ, def.defaults = typ, defaults
		}
	}
	for _, inner := range b.Body.Blocks {
		if inner.Type == "validation" && l.checkNames(inner, []string{"condition", "error_message"}, "") && l.require(inner, "condition", "error_message") {
			def.validations = append(def.validations, inner)
		}
	}
}

// declareSensitive reads a variable's sensitive argument. In doubt the variable is.
func (l *loader) declareSensitive(def *definition, a *hclsyntax.Attribute) {
	v, diags := a.Expr.Value(nil)
	v, err := primitive(v, cty.Bool)
	if diags.HasErrors() || err != nil {
		l.errorf(a.Expr.Range(), ruleInvalidValue, "sensitive: write true or false.")
	} else if v.IsNull() || v.False() {
		return
	}
	def.sensitive = true
	shown := l.files[l.file.name]
	if l.file.sensitive == nil {
		l.file.sensitive, shown.Bytes = &Sensitive{values: map[string]bool{}}, slices.Clone(shown.Bytes)
	}
	if def.syntax != nil {
		blank(shown.Bytes, def.syntax.Range())
	}
}

// checkNames checks a block of HCL's own, which the grammar does not cover.
func (l *loader) checkNames(b *hclsyntax.Block, args []string, block string) bool {
	ok := true
	for _, a := range sortedAttributes(b.Body) {
		if !slices.Contains(args, a.Name) {
			l.errorf(a.NameRange, ruleUnknownArgument, "This %s block has no argument %q.%s", b.Type, a.Name, l.suggest(a.Name, slices.Values(args)))
			ok = false
		}
	}
	for _, inner := range b.Body.Blocks {
		if inner.Type != block {
			l.errorf(inner.TypeRange, ruleUnknownBlock, "This %s block cannot hold %q blocks.%s", b.Type, inner.Type, l.suggest(inner.Type, slices.Values([]string{block})))
			ok = false
		}
	}
	return ok
}

func (l *loader) require(b *hclsyntax.Block, args ...string) bool {
	for _, name := range args {
		if b.Body.Attributes[name] == nil {
			l.errorf(b.DefRange(), ruleMissingArgument, "This %s block needs %q.", b.Type, name)
			return false
		}
	}
	return true
}

// settleDefinitions gives every variable and local its value.
func (l *loader) settleDefinitions(given *givenValues) {
	f := l.file
	seed := sha256.New()
	fmt.Fprintf(seed, "%d:%s", len(f.src), f.src)
	for _, def := range f.order {
		if def.syntax != nil {
			def.expr = f.prepare(def.syntax, nil, l.report)
			def.expr.sensitive = def.sensitive
		}
		name, isVariable := strings.CutPrefix(def.name, "var.")
		switch g, ok := given.values[name]; {
		case !isVariable || def.settled:
		case ok:
			def.given = true
			def.settle(l.givenValue(def, g, given))
			fmt.Fprintf(seed, "%q=%s", name, canonical(def.value))
		case def.syntax == nil:
			if !given.incomplete {
				l.errorf(def.rng, ruleVariableHasNoValue, "Give %s a default, or set it with --var, --var-file or NOMAD_VAR_%s.", def.name, name)
			}
			def.settle(cty.DynamicVal, false)
		}
	}
	f.seed = f.uuids.keyed([32]byte(seed.Sum(nil)), "")
	for _, def := range f.order {
		if v, _ := l.strict.definition(def); def.sensitive {
			f.sensitive.addDifference(v, withUnknownLeaves(v))
		}
	}
	for _, def := range f.order {
		for _, b := range def.validations {
			l.validate(def, b)
		}
	}
}

func (l *loader) givenValue(def *definition, g givenValue, given *givenValues) (cty.Value, bool) {
	if g.origin == "" {
		return def.conform(g.value, g.rng, l.report)
	}
	// Text from the command line is a string, unless a collection is wanted.
	v, text := g.value, g.value.AsString()
	wanted := def.typ
	if wanted == cty.DynamicPseudoType && def.expr != nil {
		switch written := def.syntax.(type) {
		case *hclsyntax.TupleConsExpr, *hclsyntax.ObjectConsExpr:
			wanted = cty.EmptyTuple
		case *hclsyntax.LiteralValueExpr:
			if converted, err := primitive(v, written.Val.Type()); err == nil {
				v = converted
			}
		}
	}
	if wanted != cty.DynamicPseudoType && !wanted.IsPrimitiveType() {
		var ok bool
		if v, ok = given.constantText(def.name, []byte(text)); !ok {
			l.errorf(def.rng, ruleInvalidValueForVariable, `%s is a collection, so %s must be written as in a job file, such as ["a", "b"] or {a = 1}.`, def.name, g.origin)
			return v, false
		}
	}
	return def.conform(v, def.rng, l.report)
}

func (l *loader) validate(def *definition, b *hclsyntax.Block) {
	evaluate := func(name string, typ cty.Type) (cty.Value, bool) {
		syntax := b.Body.Attributes[name].Expr
		s := site{expr: l.file.prepare(syntax, nil, l.report)}
		v, ok := l.strict.evaluate(s)
		if ok && typ == cty.String && s.expr.sensitive {
			if v, ok = l.maskedText.evaluate(s); !ok || !v.IsKnown() {
				return cty.StringVal(detailsLeftOut), true
			}
		}
		if !ok || !v.IsKnown() {
			return v, false
		}
		v, err := primitive(v, typ)
		if err == nil && v.IsNull() {
			err = errors.New("it cannot be null")
		}
		if err != nil {
			l.errorf(syntax.Range(), ruleInvalidValue, "%s: %s", name, clause(err))
		}
		return v, err == nil
	}
	if holds, ok := evaluate("condition", cty.Bool); ok && holds.False() {
		if message, ok := evaluate("error_message", cty.String); ok {
			l.errorf(b.Body.Attributes["condition"].Expr.Range(), ruleInvalidValueForVariable, "%s: %s", def.name, message.AsString())
		}
	}
}

// canonical encodes a value for a digest.
func canonical(v cty.Value) []byte {
	encoded, err := ctyjson.Marshal(v, v.Type())
	if err != nil { // unknown or infinite
		return []byte(v.GoString())
	}
	return encoded
}
