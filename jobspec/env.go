package jobspec

import (
	"maps"
	"strings"
)

// entries is an env or meta block, over those that it inherits.
type entries struct {
	parent  *entries
	attrs   []*attr
	whole   *attr            // as in node
	byName  map[string]*attr // under each name that a variable can have for it
	runtime bool
	loaded  map[string]string // shared by the tasks that add nothing to it
}

func newEntries(n *node, parent *entries) *entries {
	if n == nil {
		return parent
	}
	e := &entries{parent: parent, attrs: n.attrs, whole: n.whole, byName: make(map[string]*attr, len(n.attrs)), runtime: n.runtime || parent != nil && parent.runtime}
	if n.name == "meta" {
		for _, a := range n.attrs {
			for _, name := range metaSpellings(a.name) {
				e.byName[name] = a
			}
		}
	}
	for _, a := range n.attrs {
		e.byName[a.name] = a
	}
	return e
}

// metaSpellings returns what may follow NOMAD_META_ for a key, besides the key itself.
func metaSpellings(key string) []string {
	return []string{variableName(key), upperVariableName(key), dottedName(key), dottedName(strings.ToUpper(key))}
}

func (e *entries) find(name string) *attr {
	for ; e != nil; e = e.parent {
		if a := e.byName[name]; a != nil {
			return a
		}
	}
	return nil
}

func (d *decoder) entries(e *entries, as view) map[string]string {
	if e == nil {
		return nil
	}
	if e.loaded != nil && (d.instance == nil || !e.runtime) {
		return e.loaded
	}
	inherited := d.entries(e.parent, as)
	all := make(map[string]string, len(inherited)+len(e.attrs))
	if len(e.attrs) > 0 && !d.budget.spend(len(inherited)*elementSize, e.attrs[0].rng) {
		return all
	}
	maps.Copy(all, inherited)
	for _, a := range e.attrs {
		if v, ok := d.value(a, as); ok && as == forProcess {
			all[a.name] = d.resolved.unescape(d.verbatim(a, v).AsString())
		} else if ok {
			all[a.name] = v.AsString()
		}
	}
	if d.instance == nil {
		e.loaded = all
	} else if e.whole != nil {
		d.addComputedKeys(e, all)
	}
	return all
}

func (l *loader) checkEnv(n *node) {
	if n == nil {
		return
	}
	for _, a := range n.attrs {
		if !isVariableName(a.name) {
			l.errorf(a.nameRange, ruleInvalidName, "%q cannot be the name of an environment variable.", a.name)
		} else if a.usable() && strings.Contains(a.value.AsString(), "\x00") {
			l.errorf(a.rng, ruleInvalidValue, "%s: an environment variable cannot hold a NUL character.", a.name)
		}
	}
}
