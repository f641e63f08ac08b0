package dialect

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"
	"unicode"
)

// A function may build lines from the template's text and data, as join and replaceAll do.
// To learn where the data went, it is called again with a placeholder for each value
// that could be taken for syntax. If putting the values back gives the first result, the
// parts are known. If not, the text can still be a value, but not lines.

// A placeholder is a number between these, which no change of case or trimming alters.
const (
	placeholderStart = "\uE000"
	placeholderEnd   = "\uE001"
)

// masker replaces values with placeholders, and notes what it has passed.
type masker struct {
	r      *run
	values []piece

	equals   bool // a text that is no such value has "="
	inLine   bool // an argument has such a value within a line
	untraced bool // an argument was built in a way that is not known
}

// looksLikeSyntax reports whether a value would not arrive whole if it were read as part of a line.
func looksLikeSyntax(text string) bool {
	return strings.ContainsAny(text, `#"'\`) || strings.ContainsFunc(text, unicode.IsControl) || strings.Trim(text, blanks) != text
}

func (m *masker) maskPiece(p piece) string {
	switch {
	case p.role == composed || p.built && p.parts != nil:
		var text strings.Builder
		for _, part := range p.parts {
			text.WriteString(m.maskPiece(part))
		}
		return text.String()
	case p.built:
		m.untraced = true
	case p.isSyntax() || !looksLikeSyntax(p.text):
		m.equals = m.equals || strings.Contains(p.text, "=")
		return p.text
	}
	m.values = append(m.values, p)
	return placeholderStart + strconv.Itoa(len(m.values)-1) + placeholderEnd
}

// mask leaves maps alone: a function gives their texts as they are, or encoded.
func (m *masker) mask(v any) any {
	switch list := v.(type) {
	case []any:
		masked := make([]any, len(list))
		for i, item := range list {
			masked[i] = m.mask(item)
		}
		return masked
	case []string:
		masked := make([]string, len(list))
		for i, item := range list {
			masked[i], _ = m.mask(item).(string)
		}
		return masked
	}
	text, isText := present(v).(string)
	if !isText {
		return v
	}
	text = m.maskPiece(m.r.pieceOf(v, text))
	m.inLine = m.inLine || placedInLine(text)
	return text
}

func (m *masker) maskArguments(args []operand) []operand {
	masked := slices.Clone(args)
	for i, arg := range args {
		if text, ok := constant(arg.node); ok {
			arg.value = constantPiece(text)
		}
		masked[i].value = m.mask(arg.value)
	}
	return masked
}

// placedInLine reports whether a placeholder is in a value or a comment, or follows another.
// Any other stands for lines of a source's own.
func placedInLine(masked string) bool {
	for line := range strings.Lines(masked) {
		if at := strings.LastIndex(line, placeholderStart); at >= 0 && strings.ContainsAny(line[:at], "=#"+placeholderEnd) {
			return true
		}
	}
	return false
}

// unmask puts the values back, and counts how many different ones it found.
func (m *masker) unmask(masked string) (parts []piece, found int) {
	seen := make([]bool, len(m.values))
	for masked != "" {
		own, rest, _ := strings.Cut(masked, placeholderStart)
		number, rest, _ := strings.Cut(rest, placeholderEnd)
		parts, masked = append(parts, piece{role: written, text: own}), rest
		if i, err := strconv.Atoi(number); err == nil && i >= 0 && i < len(m.values) {
			if parts = append(parts, m.values[i]); !seen[i] {
				seen[i], found = true, found+1
			}
		}
	}
	return parts, found
}

// isBuilt says whether a result is lines with values in them, given the result for the
// masked arguments. If so it returns their parts, or nil if those are not known.
func (m *masker) isBuilt(result, masked string) (parts []piece, built bool) {
	parts, found := m.unmask(masked)
	size, equals := 0, strings.Count(masked, "=")
	for _, part := range parts {
		size += len(part.text)
	}
	if size == len(result) {
		if whole, err := compose(parts); err == nil && whole.text == result {
			return parts, m.untraced || placedInLine(masked)
		}
	}
	for _, v := range m.values {
		equals += strings.Count(v.text, "=")
	}
	lost := found < len(m.values) && (m.inLine || len(m.values) > 1)
	return nil, m.untraced || lost || placedInLine(masked) || m.equals && strings.Count(result, "=") > equals
}

// traceBuilt is isBuilt for a call that gave a text.
func (r *run) traceBuilt(n parse.Node, name string, f *function, args []operand, result string) (parts []piece, built bool) {
	m := masker{r: r}
	masked := m.maskArguments(args)
	switch {
	case name == sprigPrefix+"expandenv" && !m.inLine && !m.untraced:
		m = masker{r: r}
		text, _ := present(args[0].value).(string)
		return m.isBuilt(result, os.Expand(text, func(name string) string {
			v, _ := r.getenv(name) // it has just answered
			value, _ := v.(string)
			return m.maskPiece(piece{text: value})
		}))
	case len(m.values) == 0:
		return nil, false
	case f.impure || f.hidden() > 0:
		return nil, m.inLine || m.untraced
	}
	again, _ := r.invoke(n, name, f, masked) // a failure loses the placeholders, which isBuilt sees
	text, _ := again.(string)
	return m.isBuilt(result, text)
}

// traceCut notes the texts of a list or map that a call has cut out of built lines.
func (r *run) traceCut(args []operand, result any) {
	m := masker{r: r}
	if m.maskArguments(args); !m.inLine && !m.untraced {
		return
	}
	given := map[string]bool{}
	for _, arg := range args {
		eachText(arg.value, func(_ any, text string) { given[text] = true })
	}
	eachText(result, func(_ any, text string) {
		if !given[text] {
			r.handOn(piece{text: text, built: true})
		}
	})
}

// eachText visits the texts in v, at any depth.
func eachText(v any, visit func(v any, text string)) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			eachText(item, visit)
		}
	case map[string]any:
		for _, item := range v {
			eachText(item, visit)
		}
	case []string:
		for _, item := range v {
			visit(item, item)
		}
	case map[string]string:
		for _, item := range v {
			visit(item, item)
		}
	default:
		if text, ok := present(v).(string); ok {
			visit(v, text)
		}
	}
}
