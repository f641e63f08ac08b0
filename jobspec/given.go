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
	incomplete bool // a source could not be read, so a missing value proves nothing
}

// givenValue is text from an origin such as "--var name", or else a value from a file.
type givenValue struct {
	value  cty.Value
	origin string
	rng    hcl.Range
}

const variablePrefix = "NOMAD_VAR_"

// readGiven reads the environment, the variable files and the flags, each overriding the last.
func readGiven(opts Options, files map[string]*hcl.File, r *report) *givenValues {
	g := &givenValues{values: map[string]givenValue{}}
	for _, pair := range opts.Environ {
		key, text, _ := strings.Cut(pair, "=")
		if name, ok := strings.CutPrefix(key, variablePrefix); ok {
			g.values[name] = givenValue{value: cty.StringVal(text), origin: key}
		}
	}
	for _, path := range opts.VarFiles {
		name, src, err := readInput(path, opts.Stdin)
		if err != nil {
			r.errorf(hcl.Range{Filename: name}, "Cannot read variable file", "%s.", sentence(err))
			continue
		}
		src, ok := cleanText(src, name, r)
		files[name] = &hcl.File{Bytes: src, Body: hcl.EmptyBody()}
		if ok {
			g.readFile(src, name, r)
		}
	}
	for i, pair := range opts.Vars {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			r.errorf(hcl.Range{}, "Invalid --var", "Write --var NAME=VALUE. The one at position %d is not of that form.", i+1)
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
		r.errorf(b.TypeRange, "Unexpected block", "A variable file holds only NAME = VALUE lines.")
	}
	e := constantEvaluator(r)
	for _, a := range sortedAttributes(body) {
		if v, ok := e.constant(a.Expr); ok {
			g.values[a.Name] = givenValue{value: v, rng: a.SrcRange}
		}
	}
}

func (g *givenValues) readJSON(src []byte, name string, r *report) {
	whole := hcl.Range{Filename: name}
	if decodedSize([]cty.Value{cty.StringVal(string(src))}) > maxValueSize {
		r.errorf(whole, "File too large", "%s.", sentence(errValueTooLarge))
		return
	}
	f, diags := hcljson.Parse(src, name)
	if diags.HasErrors() {
		r.addHCL(diags[:1], whole)
		return
	}
	attrs, diags := f.Body.JustAttributes()
	r.addHCL(diags, whole)
	for _, a := range attrs {
		v, diags := a.Expr.Value(nil)
		r.addHCL(diags, a.Range)
		if err := measure(v, 0, new(int)); err != nil {
			r.errorf(a.Range, "Expression too large", "%s.", sentence(err))
		} else if !diags.HasErrors() {
			g.values[a.Name] = givenValue{value: v, rng: a.Range}
		}
	}
}

// constantEvaluator computes values that belong to no job file.
func constantEvaluator(r *report) *evaluator {
	return &evaluator{file: &file{context: pureFunctions()}, report: r, budget: new(budget)}
}

func (e *evaluator) constant(syntax hclsyntax.Expression) (cty.Value, bool) {
	x := e.file.prepare(syntax, nil, e.report)
	if len(x.refs) > 0 && !x.broken {
		e.report.errorf(x.refs[0].rng, "Variables not allowed", "A variable's value cannot refer to %s. For text, use quotes and write \"${\" as \"$${\".", x.refs[0].name)
		return cty.DynamicVal, false
	}
	return e.evaluate(site{expr: x})
}

// constant computes an expression that was given as text.
func constant(src []byte, name string, r *report) (cty.Value, bool) {
	// The parser takes an expression on its own as if it were in parentheses.
	if !checkShape(fmt.Appendf(nil, "(%s)", src), name, r) {
		return cty.DynamicVal, false
	}
	syntax, diags := hclsyntax.ParseExpression(src, name, hcl.InitialPos)
	if diags.HasErrors() {
		return cty.DynamicVal, false
	}
	return constantEvaluator(r).constant(syntax)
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
			r.warnf(v.rng, "Undeclared variable", "No job file declares a variable %q.%s", name, guess)
		} else {
			r.errorf(hcl.Range{}, "Undeclared variable", "--var sets %q, which no job file declares.%s", name, guess)
		}
	}
}
