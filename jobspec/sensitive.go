package jobspec

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// What is computed from a sensitive variable is found by evaluating once more, with
// the variable's strings, numbers and bools unknown. What still comes out known does
// not depend on them. The shape of the variable, and the keys of its maps, stay public.

// Mask is shown in place of a sensitive value.
const Mask = "(sensitive)"

// masking returns an evaluator that does not know the sensitive values. A lenient one
// writes [Mask] where a string would have had one.
func (f *file) masking(lenient bool, runtime func(reference) cty.Value) *evaluator {
	return &evaluator{file: f, report: new(report), budget: new(budget), masked: true, lenient: lenient, runtime: runtime}
}

func (f *file) typed(ref reference) cty.Value { return cty.StringVal(f.asTyped(ref.rng)) }

// withUnknownLeaves keeps only the shape of a value.
func withUnknownLeaves(v cty.Value) cty.Value {
	v, _ = cty.Transform(v, func(_ cty.Path, v cty.Value) (cty.Value, error) { // it cannot fail
		if !v.IsNull() && (v.Type().IsPrimitiveType() || v.Type().IsSetType()) {
			return cty.UnknownVal(v.Type()).RefineNotNull(), nil
		}
		return v, nil
	})
	return v
}

// withStrings replaces each string in a value.
func withStrings(v cty.Value, replace func(string) string) cty.Value {
	v, _ = cty.Transform(v, func(_ cty.Path, v cty.Value) (cty.Value, error) { // it cannot fail
		if v.Type() == cty.String && v.IsKnown() && !v.IsNull() {
			return cty.StringVal(replace(v.AsString())), nil
		}
		return v, nil
	})
	return v
}

// textWith evaluates a text of the task with stand-ins for the strings of sensitive
// variables. If standIn is nil, it has [Mask] for what is computed from them.
func (s *taskSource) textWith(a *attr, standIn func(string) string) (text string, failures int, ok bool) {
	f := s.group.job.file
	e := f.masking(standIn == nil, nil)
	entered := map[*attr]cty.Value{}
	e.standIn, e.runtime = standIn, func(ref reference) cty.Value {
		entry := entryFor(ref, s.env, s.meta)
		switch {
		case entry == nil || !entry.sensitive:
			return f.typed(ref)
		case standIn == nil:
			return cty.UnknownVal(cty.String)
		}
		if _, done := entered[entry]; !done {
			entered[entry] = f.typed(ref) // for an entry that refers to itself
			if v, ok := e.attribute(entry); ok && !v.IsNull() {
				entered[entry] = v
			}
		}
		return entered[entry]
	}
	v, ok := e.attribute(a)
	if !ok || !v.IsKnown() || v.IsNull() {
		return "", e.failures, false
	}
	return v.AsString(), e.failures, true
}

// isSensitive reports whether a reference leads to a sensitive variable. What it refers
// to must have been evaluated.
func (f *file) isSensitive(ref reference, in *scope) bool {
	switch ref.kind {
	case toDefinition:
		def := f.definitions[ref.name]
		return def.sensitive || def.derived()
	case toNamespace:
		return f.sensitive != nil
	case toIterator:
		return in.find(ref.name).collection.sensitive
	}
	return false
}

// maskedIterator is the iterator of a dynamic block over a collection that may be sensitive.
func (e *evaluator) maskedIterator(s *scope) cty.Value {
	key, value := cty.UnknownVal(s.key.Type()), cty.DynamicVal
	switch all, ok := e.once(site{s.collection, s.parent}); {
	case !ok || !all.IsKnown() || all.IsNull():
	case all.Type().IsSetType():
		if all.IsWhollyKnown() && all.HasElement(s.key).RawEquals(cty.True) {
			key, value = s.key, s.key
		}
	default:
		if v, ok := element(all, s.key); ok {
			key, value = s.key, v
		}
	}
	return cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})
}

// dependsOnUnknown reports whether a masking evaluator cannot tell an attribute's value.
func (e *evaluator) dependsOnUnknown(a *attr) bool {
	v, ok := e.attribute(a)
	return !ok || !v.IsWhollyKnown() || v.IsNull() != a.value.IsNull()
}

// markSensitive finds the arguments of a job that are sensitive, before it is decoded.
func (l *loader) markSensitive(job *node) {
	if l.file.sensitive == nil {
		return
	}
	eachAttribute(job, func(n *node, a *attr) {
		if !a.runtime && a.expr != nil && a.expr.sensitive && l.masked.dependsOnUnknown(a) {
			l.setSensitive(n, a, a.value, l.maskedText)
		}
	})
	l.markThroughRuntime(job, nil, nil)
}

// markThroughRuntime marks the arguments that use run-time variables, which can be
// sensitive for each task in its own way, through its env and meta.
func (l *loader) markThroughRuntime(n *node, inherited []*node, meta *entries) {
	meta = newEntries(n.block("meta"), meta)
	l.file.sensitive.names = append(l.file.sensitive.names, n.label())
	own := slices.Clone(inherited)
	var inner []*node
	for _, b := range n.blocks {
		if n.name != "task" && (b.name == "group" || b.name == "task") {
			inner = append(inner, b)
		} else if b.runtime && n.name != "task" {
			own = append(own, b)
		}
	}
	for _, b := range inner {
		l.markThroughRuntime(b, own, meta)
	}
	if n.name != "task" {
		return
	}
	env, visited := newEntries(n.block("env"), nil), map[*attr]bool{}
	var visit func(*node, *attr)
	visit = func(in *node, a *attr) {
		if !a.runtime || visited[a] || a.sensitive {
			return
		}
		visited[a] = true
		suspect := a.expr.sensitive
		runtime := func(ref reference) cty.Value {
			if entry := entryFor(ref, env, meta); entry != nil {
				if visit(nil, entry); entry.sensitive {
					suspect = true
					return cty.UnknownVal(cty.String)
				}
			}
			return l.file.typed(ref)
		}
		if l.file.masking(false, runtime).dependsOnUnknown(a) && suspect {
			l.setSensitive(in, a, l.withSensitiveEntries(a, env, meta, map[*attr]cty.Value{}), l.file.masking(true, runtime))
		}
	}
	for _, b := range append(own, n) {
		eachAttribute(b, visit)
	}
}

// withSensitiveEntries evaluates an argument with the sensitive entries of env and meta
// in place, and other run-time variables as they were typed.
func (l *loader) withSensitiveEntries(a *attr, env, meta *entries, done map[*attr]cty.Value) cty.Value {
	if !a.runtime {
		return a.value
	}
	if v, ok := done[a]; ok {
		return v
	}
	done[a] = a.value // for an entry that refers to itself
	e := &evaluator{file: l.file, report: new(report), budget: new(budget), lenient: true}
	e.runtime = func(ref reference) cty.Value {
		if entry := entryFor(ref, env, meta); entry != nil && entry.sensitive {
			return l.withSensitiveEntries(entry, env, meta, done)
		}
		return l.file.typed(ref)
	}
	if v, ok := e.attribute(a); ok {
		done[a] = v
	}
	return done[a]
}

// IsSensitive reports whether the value of one of the task's variables was made from
// a sensitive variable. With no name, it reports whether a text holds such a value.
func (t *Task) IsSensitive(name, value string) bool {
	if t.source == nil {
		return false
	}
	entry := entryFor(reference{name: name}, t.source.env, t.source.meta)
	return entry != nil && entry.sensitive || t.source.group.job.file.sensitive.In(value)
}

// entryFor returns the entry of env or meta that a run-time variable stands for, if any.
func entryFor(ref reference, env, meta *entries) *attr {
	name := strings.TrimPrefix(ref.name, "env.")
	if key, ok := strings.CutPrefix(name, metaPrefix); ok && env.find(name) == nil {
		return meta.find(key)
	}
	return env.find(name)
}

func eachAttribute(n *node, visit func(*node, *attr)) {
	for _, a := range n.attrs {
		visit(n, a)
	}
	for _, b := range n.blocks {
		eachAttribute(b, visit)
	}
}

// setSensitive marks an argument of a block, which is nil for env or meta.
func (l *loader) setSensitive(n *node, a *attr, value cty.Value, text *evaluator) {
	if n != nil && n.schema.args[a.name].public {
		l.refuseSensitive(a.name, a.rng)
		a.value, a.runtime = cty.DynamicVal, false
		return
	}
	s := l.file.sensitive
	a.sensitive = true
	masked, ok := text.attribute(a)
	if !ok {
		masked = cty.DynamicVal
	}
	s.addDifference(value, masked)
	if a.keyed {
		if all, ok := l.masked.once(a.site); ok && !all.IsKnown() {
			s.add(a.name)
		}
	}
	s.settings = s.settings || !a.typ.allowsRuntime()
	// What is said of a driver's options repeats no value, and a template is checked by its masked text.
	if a.typ != typeAny && !isTemplateData(n, a) {
		s.arguments = append(s.arguments, a)
	}
}

func (r *report) refuseSensitive(what string, at hcl.Range) {
	r.errorf(at, RuleSensitiveName,
		"%s is computed from a sensitive variable, but names and paths are shown in status, events and plans. Build it from a variable that is not sensitive.", what)
}

// Masked returns the task with [Mask] for the sensitive parts of all that its templates
// can see: their text, env and meta. It is for showing, and is t if nothing is sensitive.
func (t *Task) Masked() *Task {
	s := t.source
	if s == nil || s.group.job.file.sensitive == nil {
		return t
	}
	f, out, changed := s.group.job.file, *t, false
	mask := func(a *attr, as view, value string) string {
		if a == nil || !a.sensitive {
			return value
		}
		changed = true
		v, ok := f.masking(true, func(ref reference) cty.Value {
			if entry := entryFor(ref, s.env, s.meta); entry != nil && entry.sensitive {
				return cty.UnknownVal(cty.String)
			} else if t.resolved == nil {
				return f.typed(ref)
			}
			return s.decoder(&t.resolved.instance, new(report)).variables(as).value(ref)
		}).attribute(a)
		if !ok || !v.IsKnown() || v.IsNull() {
			return Mask
		}
		return v.AsString()
	}
	maskAll := func(values map[string]string, written *entries, as view) map[string]string {
		masked := make(map[string]string, len(values))
		for name, value := range values {
			if a := written.find(name); a != nil {
				masked[name] = mask(a, as, value)
			} else { // its key is computed
				masked[name] = f.sensitive.Hide(value)
				changed = changed || masked[name] != value
			}
		}
		return masked
	}
	out.Env, out.Meta = maskAll(t.Env, s.env, forProcess), maskAll(t.Meta, s.meta, forInputs)
	out.maskTemplates(func(data *attr, text string) string { return mask(data, forTemplates, text) })
	if !changed {
		return t
	}
	return &out
}
