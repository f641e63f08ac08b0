package jobspec

import (
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// jsonFile turns a job file in HCL's JSON syntax into the tree that the native syntax gives,
// so that one loader serves both. JSON does not tell a block from a map: the grammar does.
type jsonFile struct {
	*report
	src      []byte
	comments []jsonComment
}

// jsonComment is a member named "//", and the object that it is in.
type jsonComment struct{ text, object *jsonValue }

// jsonBlock says how to read one type of block.
type jsonBlock struct {
	label labelUse
	body  func(object *jsonValue) *hclsyntax.Body
}

// jsonMember returns how to read a member of a body as blocks, or nil if it is an argument.
type jsonMember func(m *jsonValue) *jsonBlock

func (j *jsonFile) bodyOf(kindOf jsonMember) func(*jsonValue) *hclsyntax.Body {
	return func(object *jsonValue) *hclsyntax.Body { return j.body(object, kindOf) }
}

func (j *jsonFile) topLevel(m *jsonValue) *jsonBlock {
	arguments := j.bodyOf(func(*jsonValue) *jsonBlock { return nil })
	switch m.name() {
	case "job":
		return &jsonBlock{labelRequired, j.bodyOf(j.inside(grammar()[jobSchema]))}
	case "variable":
		return &jsonBlock{labelRequired, j.withCode("type", func(m *jsonValue) *jsonBlock {
			if m.name() == "validation" {
				return &jsonBlock{labelNone, arguments}
			}
			return nil
		})}
	case "variables", "locals":
		return &jsonBlock{labelNone, arguments}
	}
	return unknownBlock(m)
}

// unknownBlock leaves it to the loader to say what was meant.
func unknownBlock(m *jsonValue) *jsonBlock {
	if !m.isObject() {
		return nil
	}
	return &jsonBlock{labelNone, func(*jsonValue) *hclsyntax.Body { return new(hclsyntax.Body) }}
}

// inside reads the members of a block of the grammar.
func (j *jsonFile) inside(schema *compiledSchema) jsonMember {
	return func(m *jsonValue) *jsonBlock {
		c, isBlock := schema.blocks[m.name()]
		_, isArgument := schema.args[m.name()]
		switch {
		case m.name() == "dynamic" && holdsObjects(m):
			return &jsonBlock{label: labelRequired, body: func(object *jsonValue) *hclsyntax.Body { return j.dynamic(object, schema) }}
		case schema.free != "", isArgument && (!isBlock || !holdsObjects(m)):
			return nil
		case !isBlock:
			return unknownBlock(m)
		case c.schema.free != "" && (!holdsObjects(m) || m.isObject() && slices.ContainsFunc(m.items, hasComputedKey)):
			return nil // env = { ... }
		}
		label := c.schema.label
		if label == labelOptional && !looksLabelled(m, c.schema) {
			label = labelNone
		}
		return &jsonBlock{label, j.bodyOf(j.inside(c.schema))}
	}
}

func holdsObjects(v *jsonValue) bool {
	return v.isObject() || v.isArray() && !slices.ContainsFunc(v.items, func(item *jsonValue) bool { return !item.isObject() })
}

func hasComputedKey(m *jsonValue) bool { return isTemplate(m.name()) }

// looksLabelled reports whether a block that may have a label starts with one.
func looksLabelled(v *jsonValue, schema *compiledSchema) bool {
	if v.isArray() {
		return slices.ContainsFunc(v.items, func(item *jsonValue) bool { return looksLabelled(item, schema) })
	}
	return v.isObject() && len(v.items) > 0 && !slices.ContainsFunc(v.items, func(m *jsonValue) bool {
		return m.name() != "//" && (!holdsObjects(m) || m.name() == "dynamic" || slices.Contains(slices.Collect(schema.names), m.name()))
	})
}

// dynamic reads the body of a dynamic block, whose key names the type of its content.
func (j *jsonFile) dynamic(object *jsonValue, parent *compiledSchema) *hclsyntax.Body {
	content := unknownBlock(object)
	if c, ok := parent.blocks[object.name()]; ok {
		content.body = j.bodyOf(j.inside(c.schema))
	} else if parent.free == typeAny {
		content.body = j.bodyOf(j.inside(parent))
	}
	return j.withCode("iterator", func(m *jsonValue) *jsonBlock {
		if m.name() == "content" {
			return content
		}
		return nil
	})(object)
}

// withCode reads a body that has an argument whose string is an expression, and not a template.
func (j *jsonFile) withCode(name string, kindOf jsonMember) func(*jsonValue) *hclsyntax.Body {
	return func(object *jsonValue) *hclsyntax.Body {
		body := j.body(object, kindOf)
		if a, m := body.Attributes[name], object.member(name); a != nil {
			if _, isText := m.token.(string); isText {
				a.Expr = j.parseString(m, false)
			}
		}
		return body
	}
}

func (j *jsonFile) body(object *jsonValue, kindOf jsonMember) *hclsyntax.Body {
	body := &hclsyntax.Body{Attributes: hclsyntax.Attributes{}, SrcRange: object.rng}
	for _, m := range object.items {
		if m.name() == "//" {
			j.comments = append(j.comments, jsonComment{m, object})
		} else if kind := kindOf(m); kind != nil {
			body.Blocks = j.addBlocks(body.Blocks, m.key, nil, m, *kind)
		} else if first := body.Attributes[m.name()]; first != nil {
			j.errorf(m.key.rng, ruleInvalidJSON, "%q is already set at %s. For several, write an array.", m.name(), place(first.NameRange))
		} else {
			body.Attributes[m.name()] = &hclsyntax.Attribute{Name: m.name(), Expr: j.expression(m), NameRange: m.key.rng, SrcRange: hcl.RangeBetween(m.key.rng, m.rng)}
		}
	}
	return body
}

// addBlocks adds the blocks that v stands for. An array repeats a block, outside its label or inside.
func (j *jsonFile) addBlocks(blocks hclsyntax.Blocks, typ, label, v *jsonValue, kind jsonBlock) hclsyntax.Blocks {
	name, needsLabel := typ.token.(string), kind.label != labelNone && label == nil
	switch {
	case v.token == nil:
	case v.isArray():
		for _, item := range v.items {
			item.key = v.key
			blocks = j.addBlocks(blocks, typ, label, item, kind)
		}
	case !v.isObject() && kind.label == labelNone:
		j.errorf(v.rng, ruleInvalidJSON, `%s is a block: write "%[1]s": {...}, or an array of such objects.`, name)
	case !v.isObject(), needsLabel && slices.ContainsFunc(v.items, isNoBlock):
		j.errorf(v.rng, ruleMissingName, `This %s block needs a name: write "%[1]s": {"NAME": {...}}.`, name)
	case needsLabel:
		for _, m := range v.items {
			if m.name() != "//" {
				blocks = j.addBlocks(blocks, typ, m.key, m, kind)
			}
		}
	default:
		// The header is the key nearest to the body, or for one of an array its brace.
		header := v.key.rng
		if between := j.src[header.End.Byte:v.rng.Start.Byte]; len(between) > 80 || strings.Contains(string(between), "[") {
			header = hcl.Range{Filename: v.rng.Filename, Start: v.rng.Start, End: v.rng.Start}
			header.End.Byte, header.End.Column = header.End.Byte+1, header.End.Column+1
		}
		b := &hclsyntax.Block{Type: name, Body: kind.body(v), TypeRange: header, OpenBraceRange: header, CloseBraceRange: v.rng}
		if label != nil {
			b.Labels, b.LabelRanges = []string{label.token.(string)}, []hcl.Range{header}
		}
		blocks = append(blocks, b)
	}
	return blocks
}

func isNoBlock(m *jsonValue) bool { return m.name() != "//" && m.token != nil && !holdsObjects(m) }

// parseJSON is [parse] for the JSON syntax. It also reads the file's ignore comments.
func (l *loader) parseJSON() *hclsyntax.Body {
	f := l.file
	root := readJobJSON(f.src, f.name, l.report)
	if root == nil {
		return nil
	}
	j := &jsonFile{report: l.report, src: f.src}
	body := j.body(root, j.topLevel)
	if l.errors > 0 {
		return nil
	}
	for _, c := range j.comments {
		text, _ := c.text.token.(string)
		if rules, wholeFile := l.directive(hclsyntax.Token{Bytes: []byte(text), Range: c.text.rng}); rules != nil {
			covered := ignored{rules, c.object.rng.Start.Line, c.object.rng.End.Line}
			if wholeFile {
				covered.first, covered.last = 0, math.MaxInt
			}
			f.ignored = append(f.ignored, covered)
		}
	}
	return body
}
