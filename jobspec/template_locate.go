package jobspec

import (
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Locate maps a position in Data to where it was written: in a heredoc or a
// quoted string, also through a local value, or in the file that file() read,
// which is then in Set.Files. Lines and columns count from 1, and columns count
// bytes, as text/template does. For text that was computed, it returns the
// expression that gave it.
func (t *Template) Locate(line, column int) hcl.Range {
	if t.data == nil || t.data.expr == nil || t.Source != "" {
		return t.SourceRange
	}
	offset := offsetOf(t.Data, line, column)
	if path := t.dataFile(); path != "" {
		return rangeAt(path, []byte(t.Data), offset)
	}
	return t.file.locate(t.data.expr.syntax, t.Data, offset)
}

// dataFile returns the path of the file that Data is the content of, if there is one.
func (t *Template) dataFile() string {
	if t.data == nil || t.data.expr == nil || t.data.sensitive || isLiteral(t.data.expr.syntax) {
		return ""
	}
	return t.file.disk.pathOf(t.Data)
}

// offsetOf keeps within the text, and within the line.
func offsetOf(text string, line, column int) int {
	start := 0
	for ; line > 1; line-- {
		next := strings.IndexByte(text[start:], '\n') + 1
		if next == 0 || start+next == len(text) {
			break
		}
		start += next
	}
	rest, _, _ := strings.Cut(text[start:], "\n")
	return start + min(max(column, 1)-1, len(rest))
}

// locate finds where the byte at offset came from, given that syntax computed text.
func (f *file) locate(syntax hclsyntax.Expression, text string, offset int) hcl.Range {
	switch e := unmetered(syntax).(type) {
	case *hclsyntax.TemplateExpr:
		return f.locateInParts(e, text, offset)
	case *hclsyntax.TemplateWrapExpr:
		return f.locate(e.Wrapped, text, offset)
	case *hclsyntax.ParenthesesExpr:
		return f.locate(e.Expression, text, offset)
	case *hclsyntax.ScopeTraversalExpr:
		def := f.definitions[e.Traversal.RootName()]
		if def != nil && len(e.Traversal) == 1 && !def.failed && !def.given && def.syntax != nil {
			return f.locate(def.syntax, text, offset)
		}
	case *hclsyntax.FunctionCallExpr:
		if (e.Name == "chomp" || e.Name == "trimspace") && len(e.Args) == 1 {
			if whole, ok := literalText(unmetered(e.Args[0])); ok && strings.Contains(whole, text) {
				return f.locate(e.Args[0], whole, strings.Index(whole, text)+offset)
			}
		}
	}
	return syntax.Range()
}

func literalText(syntax hclsyntax.Expression) (string, bool) {
	if e, ok := syntax.(*hclsyntax.TemplateExpr); ok && e.IsStringLiteral() {
		syntax = e.Parts[0]
	}
	if e, ok := syntax.(*hclsyntax.LiteralValueExpr); ok && e.Val.Type() == cty.String {
		return e.Val.AsString(), true
	}
	return "", false
}

// locateInParts finds a string's literal parts in the text, in order. What lies
// between them came from the interpolations.
func (f *file) locateInParts(e *hclsyntax.TemplateExpr, text string, offset int) hcl.Range {
	quoted := f.src[e.SrcRange.Start.Byte] == '"'
	done, computed := 0, e.SrcRange
	for i, part := range e.Parts {
		literal, ok := literalText(part)
		if !ok {
			computed = part.Range()
			if known, ok := f.knownText(part); ok && strings.HasPrefix(text[done:], known) {
				if offset < done+len(known) {
					return f.locate(part, known, offset-done)
				}
				done += len(known)
			}
			continue
		}
		start := done + strings.Index(text[done:], literal)
		last := i == len(e.Parts)-1
		if last && strings.HasSuffix(text[done:], literal) {
			start = len(text) - len(literal)
		}
		if start < done || offset < start {
			break
		}
		if done = start + len(literal); offset < done || last {
			return f.locateInLiteral(part.Range(), literal, offset-start, quoted)
		}
	}
	return computed
}

// knownText returns the value of a part that is just a variable or a local value.
func (f *file) knownText(part hclsyntax.Expression) (string, bool) {
	if e, ok := unmetered(part).(*hclsyntax.ScopeTraversalExpr); ok && len(e.Traversal) == 1 {
		if def := f.definitions[e.Traversal.RootName()]; def != nil && def.settled && !def.failed && def.value.Type() == cty.String && !def.value.IsNull() {
			return def.value.AsString(), true
		}
	}
	return "", false
}

// locateInLiteral walks the source and its value together. The source has more:
// escapes, and the indentation that a <<- heredoc drops.
func (f *file) locateInLiteral(written hcl.Range, value string, offset int, quoted bool) hcl.Range {
	at, end := written.Start.Byte, written.End.Byte
	for i := 0; at < end && i < len(value); {
		want, wantSize := utf8.DecodeRuneInString(value[i:])
		got, size := utf8.DecodeRune(f.src[at:end])
		if quoted && got == '\\' && at+1 < end {
			got, size = want, escapeSize(f.src[at+1])
		}
		switch {
		case got == want && i+wantSize > offset:
			return rangeAt(f.name, f.src, at)
		case got == want:
			at, i = at+size, i+wantSize
		case got == '\n' || want >= utf8.RuneSelf && got != ' ' && got != '\t':
			i += wantSize // HCL composed this character from several
		default:
			at += size
		}
	}
	return rangeAt(f.name, f.src, max(written.Start.Byte, min(at, end-1)))
}

func escapeSize(letter byte) int {
	switch letter {
	case 'u':
		return len(`\u0000`)
	case 'U':
		return len(`\U00000000`)
	}
	return len(`\n`)
}
