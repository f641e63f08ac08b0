package dialect

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"
)

// piece is a text that knows where it came from, so that the output of an env template
// can be told apart into syntax and data. It is also a value in such a render, where
// all but printing takes it for its text.
type piece struct {
	role  role
	text  string
	value string    // what a quoted or escaped text stands for
	parts []piece   // of a composed text
	count int       // of the pieces below it, at any depth
	pos   parse.Pos // of the text or the action, once it is output

	// built marks a text that a function made by putting values into lines. It can be
	// read as lines only by its parts, which are nil if they are not known.
	built bool

	// ownQuote marks a text that begins with a quote which the template's author wrote.
	ownQuote bool
}

type role int

const (
	data     role = iota // a value
	literal              // the template's text outside actions
	written              // a constant or a format, within an action
	quoted               // a value in quotes, as toJSON gives it
	escaped              // a value with backslashes that the template added
	composed             // several of these, as printf joins them
)

func (p piece) isSyntax() bool { return p.role == literal || p.role == written }

func constantPiece(text string) piece {
	return piece{role: composed, text: text, parts: []piece{{role: written, text: text}}, ownQuote: beginsWithQuote(text)}
}

func (p piece) isConstant() bool {
	return p.role == composed && len(p.parts) == 1 && p.parts[0].role == written
}

func beginsWithQuote(text string) bool {
	return strings.IndexAny(strings.TrimLeft(text, blanks), `"'`) == 0
}

func compose(parts []piece) (piece, error) {
	whole := piece{role: composed}
	var text strings.Builder
	for _, part := range parts {
		if part.text != "" || !part.isSyntax() {
			whole.parts, whole.count = append(whole.parts, part), whole.count+1+part.count
			text.WriteString(part.text)
		}
	}
	if len(whole.parts) == 1 && !whole.parts[0].isSyntax() {
		return whole.parts[0], nil
	}
	if whole.text = text.String(); len(whole.parts) > 0 {
		first := whole.parts[0]
		whole.ownQuote = first.ownQuote || first.isSyntax() && beginsWithQuote(first.text)
	}
	return whole, checkItems(float64(whole.count))
}

// pieceOf returns the piece for v, which prints as text.
func (r *run) pieceOf(v any, text string) piece {
	if p, ok := v.(piece); ok && p.text == text {
		return p
	}
	if p, ok := r.handedOn[text]; ok {
		return p
	}
	return piece{text: text}
}

// handOn keeps a piece by its text. Functions are given plain text, and it may come
// back from a list, the scratch pad or a default.
func (r *run) handOn(p piece) {
	if r.handedOn == nil {
		r.handedOn = map[string]piece{}
	}
	r.handedOn[p.text] = p
}

// handOnArguments keeps the pieces among args. A constant is kept only where it is
// stored, as a value could well equal the short ones that are searched for.
func (r *run) handOnArguments(args []operand, stored bool) {
	for _, arg := range args {
		if p, ok := arg.value.(piece); ok && (stored || !p.isConstant()) {
			r.handOn(p)
		}
	}
}

// trace returns the result of a call, as a piece if more is known of it than its text.
func (r *run) trace(n parse.Node, name string, f *function, args []operand, result any) (any, error) {
	text, isText := result.(string)
	switch result.(type) {
	case []any, map[string]any:
		r.handOnArguments(args, true)
	}
	switch {
	case f.mutates || f.shallow && name != "slice":
		return result, nil
	case !isText:
		if f.source == nil {
			r.traceCut(args, result)
		}
		return result, nil
	}
	if p, ok, err := r.tracePrinter(name, args, text); ok {
		return p, err
	}
	if len(args) == 1 {
		if value, ok := unquote(name, present(args[0].value), text); ok {
			return piece{role: quoted, text: text, value: value}, nil
		}
	}

	var given []piece
	for _, arg := range args {
		eachText(arg.value, func(v any, text string) { given = append(given, r.pieceOf(v, text)) })
	}
	p := traceEscapes(name, args, text)
	p.ownQuote = p.role == data && quotesAreOwn(given, text) && (f.source == nil || hasText(given, text))
	if f.source == nil && (!hasText(given, text) || name == sprigPrefix+"expandenv") {
		p.parts, p.built = r.traceBuilt(n, name, f, args, text)
	}
	if p.role == data && !p.built && !p.ownQuote {
		return result, nil
	}
	for _, part := range p.parts {
		p.count += 1 + part.count
	}
	return p, checkItems(float64(p.count))
}

func hasText(pieces []piece, text string) bool {
	return slices.ContainsFunc(pieces, func(p piece) bool { return p.text == text })
}

// quotesAreOwn reports whether a result begins with a quote that only the template can have given.
func quotesAreOwn(given []piece, result string) bool {
	if !beginsWithQuote(result) {
		return false
	}
	quote, own := strings.TrimLeft(result, blanks)[:1], false
	for _, p := range given {
		switch has := strings.Contains(p.text, quote); {
		case has && !p.ownQuote:
			return false
		case has:
			own = true
		}
	}
	return own
}

// traceEscapes returns the piece for a text that may have been made from a quoted one, or by escaping.
func traceEscapes(name string, args []operand, text string) piece {
	for _, arg := range args {
		p, ok := arg.value.(piece)
		if !ok || text == p.text || text == p.value || (p.role != quoted && p.role != escaped) {
			continue
		}
		if value := ""; p.role == quoted && strings.HasPrefix(text, `"`) && json.Unmarshal([]byte(text), &value) == nil {
			return piece{role: quoted, text: text, value: value}
		}
		return piece{role: escaped, text: text, value: p.value}
	}
	if at, ok := escapers[name]; ok && at < len(args) {
		if value, ok := present(args[at].value).(string); ok && strings.Count(text, `\`) > strings.Count(value, `\`) {
			return piece{role: escaped, text: text, value: value}
		}
	}
	return piece{text: text}
}

// tracePrinter returns the result of print, println or printf by its parts. It gives up
// parts that do not add up to text, as those of %T and %*d do not.
func (r *run) tracePrinter(name string, args []operand, text string) (_ piece, ok bool, err error) {
	var parts []piece
	switch name {
	case "print", "println":
		parts = r.printParts(args, name == "println")
	case "printf":
		parts = r.printfParts(args)
	default:
		return piece{}, false, nil
	}
	whole, err := compose(parts)
	return whole, whole.text == text, err
}

// escapers are the functions that templates escape a text with, and which argument that is.
var escapers = map[string]int{"js": 0, "replaceAll": 2, "regexReplaceAll": 2, "sprig_replace": 2, "sprig_regexReplaceAll": 1, "sprig_regexReplaceAllLiteral": 1}

// unquote returns what a call has put in quotes, if that is what it did.
func unquote(name string, arg any, result string) (value string, ok bool) {
	switch f := lookup(name); {
	case name == "sprig_quote":
		value, err := strconv.Unquote(result)
		return value, err == nil
	case name == "sprig_squote" && len(result) >= 2:
		return result[1 : len(result)-1], true
	case f == nil || !f.encodes:
		return "", false
	}
	if value, ok = arg.(string); !ok && strings.HasPrefix(result, `"`) {
		ok = json.Unmarshal([]byte(result), &value) == nil
	}
	return value, ok
}

func (r *run) printParts(args []operand, line bool) []piece {
	var parts []piece
	for i, arg := range args {
		if i > 0 && (line || spaced(present(args[i-1].value), present(arg.value))) {
			parts = append(parts, piece{role: written, text: " "})
		}
		part := r.pieceOf(arg.value, fmt.Sprint(spell(present(arg.value))))
		if _, ok := constant(arg.node); ok {
			part = piece{role: written, text: part.text}
		}
		parts = append(parts, part)
	}
	if line {
		parts = append(parts, piece{role: written, text: "\n"})
	}
	return parts
}

// verbNoter prints a NUL in place of an argument, and notes the piece that belongs there.
type verbNoter struct {
	r     *run
	value any
	parts *[]piece
}

// Format implements [fmt.Formatter].
func (n verbNoter) Format(f fmt.State, verb rune) {
	part := n.r.pieceOf(n.value, fmt.Sprintf(fmt.FormatString(f, verb), spell(present(n.value))))
	if whole, ok := present(n.value).(string); ok && whole != part.text {
		m := masker{r: n.r}
		m.mask(n.value)
		part.built = m.inLine || m.untraced
	}
	if value, err := strconv.Unquote(part.text); verb == 'q' && err == nil {
		part = piece{role: quoted, text: part.text, value: value}
	}
	*n.parts = append(*n.parts, part)
	_, _ = f.Write([]byte{0})
}

func (r *run) printfParts(args []operand) []piece {
	m := masker{r: r}
	if m.maskArguments(args[:1]); m.inLine || m.untraced {
		return nil // the format is not all syntax
	}
	var printed, parts []piece
	noters := make([]any, len(args)-1)
	for i, arg := range args[1:] {
		noters[i] = verbNoter{r, arg.value, &printed}
	}
	between := strings.Split(fmt.Sprintf(reflect.ValueOf(present(args[0].value)).String(), noters...), "\x00")
	if len(between) != len(printed)+1 {
		return nil
	}
	formatRole := written
	if args[0].secret {
		formatRole = data
	}
	for i, own := range between {
		if own != "" {
			parts = append(parts, piece{role: formatRole, text: own})
		}
		parts = append(parts, printed[i:min(i+1, len(printed))]...)
	}
	return parts
}
