package jobspec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
)

// givenValues are the values of variables from outside the job files.
type givenValues struct {
	values     map[string]givenValue
	uuids      *uuids
	incomplete bool // a source could not be read, so a missing value proves nothing
}

// givenValue is text from an origin such as "--var name", or else a value from a file.
type givenValue struct {
	value  cty.Value
	origin string
	rng    hcl.Range
}

const variablePrefix = "NOMAD_VAR_"

var (
	ruleCannotReadVariableFile = NewRule("cannot-read-variable-file", "Cannot read variable file")
	ruleInvalidVar             = NewRule("invalid-var", "Invalid --var")
	ruleUndeclaredVariable     = NewRule("undeclared-variable", "Undeclared variable")
	ruleVariablesNotAllowed    = NewRule("variables-not-allowed", "Variables not allowed")
)

// readGiven reads the environment, the variable files and the flags, each overriding the last.
func readGiven(o *origin, set *Set, r *report) *givenValues {
	g, opts := &givenValues{values: map[string]givenValue{}, uuids: set.uuids}, o.opts
	for _, pair := range opts.Environ {
		key, text, _ := strings.Cut(pair, "=")
		if name, ok := strings.CutPrefix(key, variablePrefix); ok {
			g.values[name] = givenValue{value: cty.StringVal(text), origin: key}
		}
	}
	for _, saved := range o.varFiles {
		if saved.err != nil {
			r.errorf(hcl.Range{Filename: saved.name}, ruleCannotReadVariableFile, "%s.", sentence(saved.err))
		} else if src, ok := cleanText(saved.src, saved.name, r); ok {
			g.readFile(src, saved.name, r)
		}
	}
	for i, pair := range opts.Vars {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			r.errorf(hcl.Range{}, ruleInvalidVar, "Write --var NAME=VALUE. The one at position %d is not of that form.", i+1)
			continue
		}
		g.values[name] = givenValue{value: cty.StringVal(text), origin: "--var " + name}
	}
	g.incomplete = r.errors > 0
	return g
}

func (g *givenValues) readFile(src []byte, name string, r *report) {
	if isJSON(src) {
		g.readJSON(src, name, r)
		return
	}
	body := parse(src, name, r)
	if body == nil {
		return
	}
	for _, b := range body.Blocks {
		r.errorf(b.TypeRange, ruleUnexpectedBlock, "A variable file holds only NAME = VALUE lines.")
	}
	shared := new(budget)
	for _, a := range sortedAttributes(body) {
		if v, ok := g.constant(a.Name, a.Expr, shared, r); ok {
			g.values[a.Name] = givenValue{value: v, rng: a.SrcRange}
		}
	}
}

func (g *givenValues) readJSON(src []byte, name string, r *report) {
	whole := hcl.Range{Filename: name}
	if decodedSize([]cty.Value{cty.StringVal(string(src))}) > maxValueSize {
		r.errorf(whole, ruleFileTooLarge, "%s.", sentence(errValueTooLarge))
		return
	}
	f, diags := hcljson.Parse(src, name)
	if diags.HasErrors() {
		diags[0].Detail = "The file is not valid JSON here. Text goes in double quotes." // HCL's would quote the value
		r.addHCL(diags[:1], whole)
		return
	}
	attrs, diags := f.Body.JustAttributes()
	r.addHCL(diags, whole)
	for _, a := range attrs {
		v, diags := a.Expr.Value(nil)
		r.addHCL(diags, a.Range)
		if err := measure(v, 0, new(int)); err != nil {
			r.errorf(a.Range, ruleExpressionTooLarge, "%s.", sentence(err))
		} else if !diags.HasErrors() {
			g.values[a.Name] = givenValue{value: v, rng: a.Range}
		}
	}
}

// constant computes a variable's value, which belongs to no job file. Its errors quote
// nothing: what looks like a name or a call may be a password that lacks its quotes.
func (g *givenValues) constant(name string, syntax hclsyntax.Expression, b *budget, r *report) (cty.Value, bool) {
	f := &file{context: pureFunctions(), uuids: g.uuids, seed: g.uuids.keyed([32]byte{}, name)}
	e := &evaluator{file: f, report: new(report), budget: b}
	x := f.prepare(syntax, nil, e.report)
	if len(x.refs) > 0 {
		r.errorf(x.refs[0].rng, ruleVariablesNotAllowed, `The value of %s cannot refer to anything. For text, use quotes and write "${" as "$${".`, name)
		return cty.DynamicVal, false
	}
	v, ok := e.evaluate(site{expr: x})
	for _, d := range e.report.list {
		if b.err == nil && !d.BlocksRun {
			d.Detail = fmt.Sprintf("The value of %s cannot be computed. It may be secret, so the details are left out. For text, use quotes.", name)
		}
		r.add(d)
	}
	return v, ok
}

// constantText computes an expression that was given as text.
func (g *givenValues) constantText(name string, src []byte) (cty.Value, bool) {
	r := new(report)
	// The parser takes an expression on its own as if it were in parentheses.
	if !checkShape(fmt.Appendf(nil, "(%s)", src), name, r) {
		return cty.DynamicVal, false
	}
	syntax, diags := hclsyntax.ParseExpression(src, name, hcl.InitialPos)
	if diags.HasErrors() {
		return cty.DynamicVal, false
	}
	return g.constant(name, syntax, new(budget), r)
}

// checkDeclared reports the values that no job file has a variable for.
func (g *givenValues) checkDeclared(declared map[string]bool, r *report) {
	for _, name := range slices.Sorted(maps.Keys(g.values)) {
		v := g.values[name]
		if declared[name] || strings.HasPrefix(v.origin, variablePrefix) {
			continue
		}
		guess := r.suggest(name, maps.Keys(declared))
		if v.origin == "" {
			r.warnf(v.rng, ruleUndeclaredVariable, "No job file declares a variable %q.%s", name, guess)
		} else {
			r.errorf(hcl.Range{}, ruleUndeclaredVariable, "--var sets %q, which no job file declares.%s", name, guess)
		}
	}
}
