package jobspec

import (
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// computedKeys makes the node of an env map with a run-time variable in a key. Its arguments
// have their keys as typed. It returns nil if the map cannot be computed in that way.
func (l *loader) computedKeys(c child, whole *attr) *node {
	shown, ok := l.lenient.once(whole.site)
	if !ok || !shown.IsWhollyKnown() || shown.IsNull() || !isMap(shown) {
		return nil
	}
	n := &node{schema: c.schema, name: whole.name, rng: whole.nameRange, runtime: true, whole: whole}
	for it := shown.ElementIterator(); it.Next() && l.count(n.rng); {
		key, value := it.Element()
		a := &attr{name: key.AsString(), typ: c.schema.free, nameRange: n.rng, rng: whole.rng, site: whole.site, keyed: true, value: cty.DynamicVal}
		l.setValue(a, value, false)
		a.runtime = a.usable()
		n.attrs = append(n.attrs, a)
	}
	return n
}

// addComputedKeys adds the entries of an env map whose keys only an instance knows.
func (d *decoder) addComputedKeys(e *entries, env map[string]string) {
	all, ok := d.value(e.whole, forProcess)
	if !ok || !isMap(all) {
		return
	}
	for key, value := range d.verbatim(e.whole, all).Elements() {
		name := d.resolved.unescape(key.AsString())
		if e.byName[name] != nil || value.IsNull() {
			continue
		}
		switch text, err := typeText.convert(value); {
		case err != nil:
			d.errorf(e.whole.rng, ruleInvalidValue, "env: %s", clause(err))
		case !isVariableName(name):
			d.errorf(e.whole.rng, ruleInvalidName, `A key of env comes out empty, or with "=" or a NUL character in it.`)
		default:
			env[name] = d.resolved.unescape(text.AsString())
		}
	}
}

func isVariableName(name string) bool { return name != "" && !strings.ContainsAny(name, "=\x00") }
