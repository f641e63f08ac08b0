package jobspec

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Schema describes the options of a driver.
type Schema struct {
	// Type is an object type. Its optional attributes may be left out.
	Type cty.Type

	// Unsupported names the options that Nomad's driver has and this one lacks.
	// One inside another is written with a dot, as "mount.tmpfs_options".
	Unsupported []string
}

var (
	ruleDriverOptionNotSupported = NewRule("driver-option-not-supported", "Driver option not supported")
	ruleDuplicateDriverOption    = NewRule("duplicate-driver-option", "Duplicate driver option")
	ruleInvalidDriverOption      = NewRule("invalid-driver-option", "Invalid driver option")
	ruleMissingDriverOption      = NewRule("missing-driver-option", "Missing driver option")
	ruleUnknownDriverOption      = NewRule("unknown-driver-option", "Unknown driver option")
)

// Config checks the task's config block against a driver's schema, and returns
// it as JSON with sorted keys and without the options that are not set. The
// JSON is nil if there are errors. Before Resolve, strings hold run-time
// variables as they were typed, and other values that need them are left out.
// No diagnostic repeats a value, as it may be secret.
func (t *Task) Config(s Schema) ([]byte, Diagnostics) {
	c := configReader{task: t, schema: s}
	root := option{rng: t.Range, isMap: true}
	if t.source != nil {
		if n := t.source.node.block("config"); n != nil {
			root = c.fromBlock(n)
		} else {
			root.partial = t.source.node.partial
		}
	}
	if s.Type == cty.NilType {
		s.Type = cty.DynamicPseudoType
	}
	tree := c.convert(root, s.Type, "")
	if c.errors > 0 {
		return nil, c.sorted()
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(tree); err != nil {
		c.errorf(root.rng, ruleInvalidDriverOption, "%s.", sentence(err))
		return nil, c.sorted()
	}
	return bytes.TrimSpace(out.Bytes()), c.sorted()
}

// option is a value of a config block with its place, whether it was written
// as a block or as an argument.
type option struct {
	name           string
	nameRange, rng hcl.Range

	isMap, isList bool
	items         []option  // of a map or list; a name repeats when a block does
	value         cty.Value // of anything else

	pending bool // it may hold run-time variables as they were typed
	partial bool // an item was dropped for an error
}

func (o option) scalar() bool { return !o.isMap && !o.isList }

type configReader struct {
	report
	task   *Task
	schema Schema
}

func (c *configReader) fromBlock(n *node) option {
	o := option{name: n.name, nameRange: n.rng, rng: n.rng, isMap: true, partial: n.partial}
	for _, a := range n.attrs {
		v, pending := a.value, a.runtime
		if a.runtime && c.task.resolved != nil {
			v, pending = c.task.resolved.config[a], false
		}
		syntax := a.expr.syntax
		if a.keyed {
			syntax = nil
		}
		o.items = append(o.items, fromValue(option{name: a.name, nameRange: a.nameRange, rng: a.rng, pending: pending}, v, syntax))
	}
	for _, b := range n.blocks {
		o.items = append(o.items, c.fromBlock(b))
	}
	// name "a" { ... } is name = { a = { ... } }.
	for _, label := range slices.Backward(n.labels) {
		inner := o
		inner.name = label
		o.items = []option{inner}
	}
	return o
}

// fromValue fills o with a value, taking ranges from syntax as far as it spells the value out.
func fromValue(o option, v cty.Value, syntax hclsyntax.Expression) option {
	if !v.IsKnown() || v.IsNull() || !v.CanIterateElements() {
		o.value = v
		return o
	}
	o.isMap, o.isList = isMap(v), isList(v)
	written := writtenItems(syntax)
	list, _ := syntax.(*hclsyntax.TupleConsExpr)
	for it := v.ElementIterator(); it.Next(); {
		key, value := it.Element()
		item := option{nameRange: o.rng, rng: o.rng, pending: o.pending}
		var inner hclsyntax.Expression
		if o.isMap {
			item.name = key.AsString()
			if w, ok := written[item.name]; ok {
				inner, item.nameRange = w.ValueExpr, w.KeyExpr.Range()
			}
		} else if list != nil && len(o.items) < len(list.Exprs) {
			inner = list.Exprs[len(o.items)]
		}
		if inner != nil {
			item.rng = inner.Range()
		}
		o.items = append(o.items, fromValue(item, value, inner))
	}
	return o
}

// convert returns what encoding/json should write for an option, or nil to leave it out.
func (c *configReader) convert(o option, want cty.Type, path string) any {
	if o.scalar() && (!o.value.IsKnown() || o.value.IsNull()) {
		return nil
	}
	if want == cty.DynamicPseudoType {
		switch {
		case o.isMap:
			want = cty.Map(want)
		case o.isList:
			want = cty.List(want)
		default:
			want = o.value.Type()
		}
	}
	switch {
	case want.IsPrimitiveType():
		return c.primitive(o, want, path)
	case want.IsObjectType() || want.IsMapType():
		return c.object(o, want, path)
	case want.IsListType() || want.IsSetType():
		return c.sequence(o, want.ElementType(), path)
	}
	c.errorf(o.rng, ruleInvalidDriverOption, "%s: the driver's schema asks for a %s, which is not supported.", path, want.FriendlyName())
	return nil
}

func (c *configReader) mismatch(o option, want, path string) {
	got := "a map"
	if o.isList {
		got = "a list"
	} else if o.scalar() {
		got = describe(o.value)
	}
	c.errorf(o.rng, ruleInvalidDriverOption, "%s: %s is required, not %s.", path, want, got)
}

func (c *configReader) primitive(o option, want cty.Type, path string) any {
	if !o.scalar() {
		c.mismatch(o, "a "+want.FriendlyName(), path)
		return nil
	}
	v, err := primitive(o.value, want)
	switch {
	case err != nil:
		if !o.pending || o.value.Type() != cty.String || !strings.Contains(o.value.AsString(), "${") {
			c.errorf(o.rng, ruleInvalidDriverOption, "%s: %s", path, clause(err))
		}
		return nil
	case want == cty.Bool:
		return v.True()
	case want == cty.Number:
		return json.Number(v.AsBigFloat().Text('f', -1))
	}
	return c.text(o, v, path)
}

func (c *configReader) sequence(o option, element cty.Type, path string) any {
	items := o.items
	if o.isMap && !element.IsPrimitiveType() {
		items = []option{o}
	} else if !o.isList {
		c.mismatch(o, "a list", path)
		return nil
	}
	all := make([]any, 0, len(items))
	for _, item := range items {
		if item.scalar() && item.value.IsNull() {
			c.errorf(item.rng, ruleInvalidDriverOption, "%s: an element cannot be null.", path)
		} else if v := c.convert(item, element, path); v != nil {
			all = append(all, v)
		}
	}
	return all
}

func (c *configReader) object(o option, want cty.Type, path string) any {
	if o.isList && len(o.items) == 0 {
		return nil
	}
	// k = [{ ... }] and a repeated block: maps merge, and an object is given once.
	if o.isList && !slices.ContainsFunc(o.items, func(item option) bool { return !item.isMap }) {
		if want.IsObjectType() && len(o.items) > 1 {
			c.errorf(o.items[1].rng, ruleDuplicateDriverOption, "%s can be given only once.", path)
			return nil
		}
		merged := option{rng: o.rng, isMap: true}
		for _, item := range o.items {
			merged.items, merged.partial = append(merged.items, item.items...), merged.partial || item.partial
		}
		o = merged
	}
	if !o.isMap {
		c.mismatch(o, "a block or map", path)
		return nil
	}
	if path != "" {
		path += "."
	}
	all, given := map[string]any{}, map[string]bool{}
	for _, item := range c.gather(o.items, path) {
		var typ cty.Type
		switch name := item.name; {
		case want.IsMapType():
			typ = want.ElementType()
		case slices.Contains(c.schema.Unsupported, path+name):
			if !item.scalar() || !item.value.IsNull() {
				c.add(ruleDriverOptionNotSupported.Refusef(item.nameRange,
					"The %s driver here lacks %s. The task would behave differently without it, so the job will not be run.", c.task.Driver, path+name).about(path + name))
			}
			continue
		case !want.HasAttribute(name):
			guess := c.closest(name, maps.Keys(want.AttributeTypes()))
			c.errorf(item.nameRange, ruleUnknownDriverOption, "The %s driver has no option %q.%s", c.task.Driver, path+name, didYouMean(guess))
			given[guess] = true
			continue
		default:
			typ = want.AttributeType(name)
		}
		given[item.name] = given[item.name] || !item.scalar() || !item.value.IsNull()
		if v := c.convert(item, typ, path+item.name); v != nil {
			all[item.name] = v
		}
	}
	if want.IsObjectType() && !o.partial {
		for name := range want.AttributeTypes() {
			if !given[name] && !want.AttributeOptional(name) {
				c.errorf(o.rng, ruleMissingDriverOption, "The %s driver needs %q in the config block.", c.task.Driver, path+name)
			}
		}
	}
	return all
}

// gather makes one list of the maps that share a name.
func (c *configReader) gather(items []option, path string) []option {
	var all []option
	index := make(map[string]int, len(items))
	for _, item := range items {
		i, repeated := index[item.name]
		switch {
		case !repeated:
			index[item.name] = len(all)
			all = append(all, item)
		case !item.isMap || all[i].scalar():
			c.errorf(item.nameRange, ruleDuplicateDriverOption, "%s is already set at %s.", path+item.name, place(all[i].nameRange))
		case all[i].isMap:
			all[i] = option{name: item.name, nameRange: all[i].nameRange, rng: all[i].rng, isList: true, items: []option{all[i], item}}
		default:
			all[i].items = append(all[i].items, item)
		}
	}
	return all
}

// text returns a string of a config block. A driver gets it in JSON, which holds only UTF-8.
func (c *configReader) text(o option, v cty.Value, path string) string {
	text := c.task.resolved.unescape(v.AsString())
	if !utf8.ValidString(text) {
		c.errorf(o.rng, ruleInvalidDriverOption, "%s: the value is not UTF-8 text.", path)
	}
	return text
}
