package jobspec

import (
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

func isTemplate(text string) bool {
	return strings.Contains(text, "${") || strings.Contains(text, "%{")
}

// expression reads a value. Each string in it is a template, and so is each key.
func (j *jsonFile) expression(v *jsonValue) hclsyntax.Expression {
	literal := &hclsyntax.LiteralValueExpr{Val: cty.NullVal(cty.DynamicPseudoType), SrcRange: v.rng}
	switch token := v.token.(type) {
	case bool:
		literal.Val = cty.BoolVal(token)
	case json.Number:
		literal.Val, _ = cty.ParseNumberVal(string(token)) // readJSON has checked it
	case string:
		if isTemplate(token) {
			return j.parseString(v, true)
		}
		literal.Val = cty.StringVal(token)
		literal.SrcRange.Start.Byte, literal.SrcRange.Start.Column = v.rng.Start.Byte+1, v.rng.Start.Column+1
		literal.SrcRange.End.Byte, literal.SrcRange.End.Column = v.rng.End.Byte-1, v.rng.End.Column-1
		return &hclsyntax.TemplateExpr{Parts: []hclsyntax.Expression{literal}, SrcRange: v.rng}
	case json.Delim:
		if v.isArray() {
			list := &hclsyntax.TupleConsExpr{SrcRange: v.rng, OpenRange: v.rng}
			for _, item := range v.items {
				list.Exprs = append(list.Exprs, j.expression(item))
			}
			return list
		}
		object := &hclsyntax.ObjectConsExpr{SrcRange: v.rng, OpenRange: v.rng}
		for _, m := range v.items {
			object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: &hclsyntax.ObjectConsKeyExpr{Wrapped: j.expression(m.key)}, ValueExpr: j.expression(m)})
		}
		return object
	}
	return literal
}

// parseString parses the text of a string as a template or as an expression. The ranges of
// the result are the file's, which has escapes where the text has characters.
func (j *jsonFile) parseString(v *jsonValue, template bool) hclsyntax.Expression {
	text, name := []byte(v.token.(string)), v.rng.Filename
	lex, parse := hclsyntax.LexExpression, hclsyntax.ParseExpression
	if template {
		lex, parse = hclsyntax.LexTemplate, hclsyntax.ParseTemplate
	}
	failed := &hclsyntax.LiteralValueExpr{Val: cty.DynamicVal, SrcRange: v.rng}
	if len(text) > maxSymbols && countSymbols(text) > maxSymbols {
		j.errorf(v.rng, ruleStringTooLong, "A string may have at most %d punctuation marks and line ends.", maxSymbols)
		return failed
	}
	m := newRelocation(j.src, v.rng)
	tokens, _ := lex(text, name, hcl.InitialPos) // the parser repeats these diagnostics
	if !checkTokens(tokens, level{}, j.report, m.rng) {
		return failed
	}
	syntax, diags := parse(text, name, hcl.InitialPos)
	if diags.HasErrors() {
		d := diags[0] // after it the parser is guessing
		if d.Context = nil; d.Subject != nil {
			d.Subject = m.rng(*d.Subject).Ptr()
		}
		explainSyntax(d)
		j.addHCL(diags[:1], v.rng)
		return failed
	}
	m.apply(reflect.ValueOf(syntax))
	switch e := syntax.(type) {
	case *hclsyntax.TemplateExpr:
		e.SrcRange = v.rng
	case *hclsyntax.TemplateWrapExpr:
		e.SrcRange = v.rng
	}
	return syntax
}

// relocation moves positions in the text of a string to where they are written in the file.
type relocation struct {
	of      hcl.Range
	written []struct{ bytes, columns int32 } // past the string's start, for each byte of the text and its end
	done    map[any]bool                     // nodes, which the tree may hold twice
}

func newRelocation(src []byte, of hcl.Range) *relocation {
	m := &relocation{of: of, done: map[any]bool{}}
	quoted := of.SliceBytes(src)
	unit := func(at int) rune { // of a \u escape
		if at+6 > len(quoted) || quoted[at] != '\\' || quoted[at+1] != 'u' {
			return -1
		}
		n, _ := strconv.ParseUint(string(quoted[at+2:at+6]), 16, 16) // the string is valid
		return rune(n)
	}
	for at, column := 1, 1; at < len(quoted); {
		c, size := utf8.DecodeRune(quoted[at:])
		columns := 1
		if c == '\\' {
			switch first := unit(at); {
			case first < 0:
				size = 2
			case !utf16.IsSurrogate(first):
				c, size = first, 6
			default:
				if c, size = utf16.DecodeRune(first, unit(at+6)), 12; c == utf8.RuneError {
					size = 6
				}
			}
			columns = size
		}
		for range utf8.RuneLen(c) {
			m.written = append(m.written, struct{ bytes, columns int32 }{int32(at), int32(column)})
		}
		at, column = at+size, column+columns
	}
	return m
}

func (m *relocation) rng(r hcl.Range) hcl.Range {
	move := func(p hcl.Pos) hcl.Pos {
		to, start := m.written[min(p.Byte, len(m.written)-1)], m.of.Start
		return hcl.Pos{Line: start.Line, Column: start.Column + int(to.columns), Byte: start.Byte + int(to.bytes)}
	}
	return hcl.Range{Filename: m.of.Filename, Start: move(r.Start), End: move(r.End)}
}

// apply moves every range in a syntax tree. HCL has no way to visit those.
func (m *relocation) apply(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if _, isNode := v.Interface().(hclsyntax.Node); isNode && !v.IsNil() && !m.done[v.Interface()] {
			m.done[v.Interface()] = true
			m.apply(v.Elem())
		}
	case reflect.Interface:
		if !v.IsNil() {
			changed := reflect.New(v.Elem().Type()).Elem()
			changed.Set(v.Elem())
			m.apply(changed)
			v.Set(changed)
		}
	case reflect.Slice:
		for i := range v.Len() {
			m.apply(v.Index(i))
		}
	case reflect.Struct:
		if r, ok := v.Addr().Interface().(*hcl.Range); ok {
			*r = m.rng(*r)
			return
		}
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				m.apply(v.Field(i))
			}
		}
	}
}

// unescapeJSON returns the text that a part of a JSON string stands for. Anything else stays.
func unescapeJSON(part string) string {
	_ = json.Unmarshal([]byte(`"`+part+`"`), &part)
	return part
}
