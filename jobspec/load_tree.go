package jobspec

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// position is where in the tree of nodes the loader is.
type position struct {
	node  *node
	scope *scope
	inert bool // inside a block that is only checked
}

// header is a block as written, or one turn of a dynamic block.
type header struct {
	name   string
	labels []string
	rng    hcl.Range
}

var (
	ruleArgumentWrittenAsABlock  = NewRule("argument-written-as-a-block", "Argument written as a block")
	ruleBlockWrittenAsAnArgument = NewRule("block-written-as-an-argument", "Block written as an argument")
	ruleDuplicateBlock           = NewRule("duplicate-block", "Duplicate block")
	ruleDurationHasNoUnit        = NewRule("duration-has-no-unit", "Duration has no unit")
	ruleMissingName              = NewRule("missing-name", "Missing name")
	ruleNotSupported             = NewRule("not-supported", "Not supported")
	ruleUnexpectedLabel          = NewRule("unexpected-label", "Unexpected label")
)

// fill checks a body against the grammar and evaluates it into p.node.
func (l *loader) fill(p position, body *hclsyntax.Body) {
	n := p.node
	for _, a := range sortedAttributes(body) {
		l.addAttribute(p, a)
	}
	for _, b := range body.Blocks {
		if b.Type == "dynamic" {
			l.expand(p, b)
		} else {
			l.addBlock(p, header{b.Type, b.Labels, b.DefRange()}, b.Body)
		}
	}
	for _, name := range p.node.schema.required {
		if !n.has(name) && !p.inert && !l.stopped() {
			l.errorf(n.at(name), ruleMissingArgument, "This %s block needs %q.", n.name, name)
		}
	}
	n.partial = n.partial || l.stopped()
}

// stopped reports whether a limit has ended the loading of the file.
func (l *loader) stopped() bool { return l.items > maxItems || l.budget.err != nil || l.full() }

// count counts one more block or argument, and reports whether to go on.
func (l *loader) count(at hcl.Range) bool {
	if l.stopped() {
		return false
	}
	if l.items++; l.items > maxItems {
		l.errorf(at, ruleFileTooLarge, "A file may have at most %d blocks and arguments, once its dynamic blocks are expanded.", maxItems)
	}
	return !l.stopped()
}

func (l *loader) site(syntax hclsyntax.Expression, in *scope) site {
	if in == nil {
		return site{expr: l.file.prepare(syntax, nil, l.report)}
	}
	if l.prepared[syntax] == nil {
		l.prepared[syntax] = l.file.prepare(syntax, in, l.report)
	}
	return site{l.prepared[syntax], in}
}

func (l *loader) addAttribute(p position, written *hclsyntax.Attribute) {
	if !l.count(written.NameRange) {
		return
	}
	a := &attr{name: written.Name, nameRange: written.NameRange, rng: written.Expr.Range(), value: cty.DynamicVal}
	arg, known := p.node.schema.args[a.name]
	switch c, isBlock := p.node.schema.blocks[a.name]; {
	case p.node.schema.free != "":
		arg.typ = p.node.schema.free
	case known:
	case isBlock && c.schema.free != "":
		l.addMap(p, c, written)
		return
	case isBlock:
		l.errorf(a.nameRange, ruleBlockWrittenAsAnArgument, "%q is a block: write %s { ... }, with no \"=\".", a.name, a.name)
		p.node.partial = true
		return
	default:
		guess := l.closest(a.name, p.node.schema.names)
		l.errorf(a.nameRange, ruleUnknownArgument, "This %s block has no argument %q.%s", p.node.name, a.name, didYouMean(guess))
		// Stand in for what was meant, so that it is not also reported as missing.
		a.name = guess
		p.node.attrs = append(p.node.attrs, a)
		return
	}
	a.typ, a.site = arg.typ, l.site(written.Expr, p.scope)
	if v, ok := l.strict.evaluate(a.site); ok {
		l.setValue(a, v, p.inert)
	}
	p.node.attrs = slices.Insert(p.node.attrs, standIn(p, a.name), a)
	p.node.runtime = p.node.runtime || a.runtime
	if !p.inert && (a.runtime || a.usable() && !isZero(a.value)) {
		l.applyMark(arg.mark, p.node.name, a.name, a.nameRange)
	}
}

// standIn is where an argument goes: before any that stands in for it.
func standIn(p position, name string) int {
	if p.node.schema.free == "" {
		if i := slices.IndexFunc(p.node.attrs, func(a *attr) bool { return a.name == name }); i >= 0 {
			return i
		}
	}
	return len(p.node.attrs)
}

// isZero reports whether a value asks for nothing.
func isZero(v cty.Value) bool {
	return v.RawEquals(cty.False) || v.RawEquals(cty.Zero) || v.RawEquals(cty.StringVal("")) || isList(v) && v.LengthInt() == 0
}

// setValue takes the value that an attribute has while run-time variables are unknown.
func (l *loader) setValue(a *attr, v cty.Value, inert bool) {
	if v.IsNull() {
		a.value = v
		return
	}
	runtime := !v.IsWhollyKnown()
	if runtime && !a.typ.allowsRuntime() {
		switch {
		case inert && (a.typ == typeName || a.typ == typeFixed):
		case a.typ == typeFixed && isQuoted(a.expr.syntax):
			l.refusef(a.rng, ruleValueNotKnownUntilRunTime, "%s must be known when the job is read, so the job will not be run. Use a var or local value.", a.name)
		default:
			l.errorf(a.rng, ruleValueNotKnownUntilRunTime, "%s must be known when the job is read, so it can use only var and local values. If text was meant, put it in quotes.", a.name)
		}
		return
	}
	converted, err := a.typ.convert(v)
	if err != nil {
		l.errorf(a.rng, ruleInvalidValue, "%s: %s", a.name, clause(err))
		return
	}
	if a.typ == typeDuration && v.Type() == cty.Number && !isZero(v) && !inert {
		l.warnf(a.rng, ruleDurationHasNoUnit, "A plain number for %s counts nanoseconds, as in Nomad. Write a unit, as in \"30s\".", a.name)
	}
	if a.runtime = runtime; !runtime {
		a.value = converted
	} else if shown, ok := l.lenient.attribute(a); ok && shown.IsWhollyKnown() {
		a.value = shown
	} else if a.typ == typeText {
		a.value = cty.StringVal(l.file.asTyped(a.rng))
	}
}

// attribute evaluates an attribute anew.
func (e *evaluator) attribute(a *attr) (cty.Value, bool) {
	v, ok := e.once(a.site)
	if ok && a.keyed {
		if v, ok = element(v, cty.StringVal(a.name)); !ok {
			return cty.NullVal(cty.DynamicPseudoType), true
		}
	}
	if !ok || v.IsNull() || e.masked && !v.IsWhollyKnown() {
		return v, ok
	}
	v, err := a.typ.convert(v)
	if err != nil {
		e.report.errorf(a.rng, ruleInvalidValue, "%s: %s", a.name, clause(err))
		return cty.DynamicVal, false
	}
	return v, true
}

// addMap takes env = { ... } for env { ... }.
func (l *loader) addMap(p position, c child, written *hclsyntax.Attribute) {
	s := l.site(written.Expr, p.scope)
	v, ok := l.strict.evaluate(s)
	if ok && v.IsKnown() && !v.IsNull() && isList(v) && v.LengthInt() == 1 && v.IsWhollyKnown() {
		v = v.AsValueSlice()[0]
	}
	switch {
	case !ok:
	case v.IsNull():
		return
	case !v.IsKnown():
		whole := &attr{name: written.Name, typ: typeAny, nameRange: written.NameRange, rng: written.Expr.Range(), site: s, value: v, runtime: true}
		if written.Name == "env" {
			if n := l.computedKeys(c, whole); n != nil {
				l.attach(p, c, n)
				return
			}
		}
		l.errorf(written.Expr.Range(), ruleValueNotKnownUntilRunTime, "The keys of %s must be known when the job is read.", written.Name)
	case !isMap(v):
		l.errorf(written.Expr.Range(), ruleInvalidValue, "%s: a map is required, not %s.", written.Name, describe(v))
	default:
		n := &node{schema: c.schema, name: written.Name, rng: written.NameRange}
		items := writtenItems(written.Expr)
		for it := v.ElementIterator(); it.Next() && l.count(n.rng); {
			key, value := it.Element()
			a := &attr{name: key.AsString(), typ: c.schema.free, nameRange: n.rng, rng: written.Expr.Range(), site: s, keyed: true, value: cty.DynamicVal}
			if item, ok := items[a.name]; ok {
				a.nameRange, a.rng = item.KeyExpr.Range(), item.ValueExpr.Range()
			}
			l.setValue(a, value, p.inert)
			n.attrs, n.runtime = append(n.attrs, a), n.runtime || a.runtime
		}
		l.attach(p, c, n)
		return
	}
	p.node.partial = true
}

func (l *loader) addBlock(p position, h header, body *hclsyntax.Body) {
	if !l.count(h.rng) {
		return
	}
	c, known := p.node.schema.blocks[h.name]
	_, isArgument := p.node.schema.args[h.name]
	switch {
	case p.node.schema.free == typeAny:
		c = child{schema: p.node.schema, repeats: true}
	case !known && (isArgument || p.node.schema.free != ""):
		l.errorf(h.rng, ruleArgumentWrittenAsABlock, "%q is an argument here: write %s = ...", h.name, h.name)
		return
	case !known:
		l.errorf(h.rng, ruleUnknownBlock, "This %s block cannot hold %q blocks.%s", p.node.name, h.name, l.whereElse(p.node.schema, h.name))
		p.node.partial = true
		return
	case !l.checkLabels(h.name, c.schema.label, h.labels, h.rng):
		p.node.partial = true
		return
	}
	n := &node{schema: c.schema, name: h.name, labels: h.labels, rng: h.rng}
	l.fill(position{n, p.scope, p.inert || c.mark != 0}, body)
	l.attach(p, c, n)
}

// whereElse says what an unknown block may have been meant as.
func (l *loader) whereElse(in *compiledSchema, name string) string {
	var parents []string
	for _, parent := range []nested{
		{"task", taskSchema}, {"group", groupSchema}, {"job", jobSchema}, {"service", serviceSchema}, {"network", networkSchema}, {"template", templateSchema},
	} {
		if _, ok := grammar()[parent.schema].blocks[name]; ok {
			parents = append(parents, parent.name)
		}
	}
	if parents == nil {
		return l.suggest(name, in.names)
	}
	return " It belongs in a " + strings.Join(parents, " or ") + " block."
}

func (l *loader) attach(p position, c child, n *node) {
	if !c.repeats {
		if first := p.node.block(n.name); first != nil {
			l.errorf(n.rng, ruleDuplicateBlock, "This %s block can hold only one %s block. The first is at %s.", p.node.name, n.name, place(first.rng))
			return
		}
	}
	if c.mark != 0 {
		n.runtime = false // it is never evaluated again
	}
	p.node.blocks = append(p.node.blocks, n)
	p.node.runtime = p.node.runtime || n.runtime
	if !p.inert {
		l.applyMark(c.mark, p.node.name, n.name, n.rng)
	}
}

func (l *loader) checkLabels(name string, use labelUse, labels []string, at hcl.Range) bool {
	switch {
	case use == labelNone && len(labels) > 0:
		l.errorf(at, ruleUnexpectedLabel, "This %s block takes no label.", name)
	case use == labelRequired && len(labels) == 0:
		l.errorf(at, ruleMissingName, "This %s block needs a name: %[1]s \"NAME\" { ... }.", name)
	case len(labels) > 1:
		l.errorf(at, ruleUnexpectedLabel, "This %s block takes one label only.", name)
	default:
		return true
	}
	return false
}

func (l *loader) applyMark(m mark, parent, name string, at hcl.Range) {
	if parent != "job" && parent != "group" && parent != "task" {
		name = parent + "." + name
	}
	switch m {
	case markNoted:
		l.note(name, at)
	case markRefused:
		l.unsupported(name, at)
	}
}

func (r *report) unsupported(what string, at hcl.Range) {
	r.add(ruleNotSupported.Refusef(at, "Nomad acts on %s and reconcile does not. The task would behave differently without it, so the job will not be run.", what).about(what))
}
