package dialect

import (
	"encoding/json"
	"fmt"
	"reflect"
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
	return piece{role: composed, text: text, parts: []piece{{role: written, text: text}}}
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
	whole.text = text.String()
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

// trace returns the result of a call, as a piece if more is known of it than its text.
func (r *run) trace(name string, args []operand, result any) (any, error) {
	text, isText := result.(string)
	switch name {
	case "print", "println":
		return r.tracePrint(args, text, name == "println")
	case "printf":
		return r.tracePrintf(args, text)
	}
	if len(args) == 1 {
		if value, ok := unquote(name, present(args[0].value), text); ok {
			return piece{role: quoted, text: text, value: value}, nil
		}
	}
	for _, arg := range args {
		p, ok := arg.value.(piece)
		if !ok {
			continue
		}
		// Functions are given plain text, and it may come back from a list or the scratch pad.
		if r.handedOn == nil {
			r.handedOn = map[string]piece{}
		}
		r.handedOn[p.text] = p
		if !isText || text == p.text || text == p.value || (p.role != quoted && p.role != escaped) {
			continue
		}
		if value := ""; p.role == quoted && strings.HasPrefix(text, `"`) && json.Unmarshal([]byte(text), &value) == nil {
			return piece{role: quoted, text: text, value: value}, nil
		}
		return piece{role: escaped, text: text, value: p.value}, nil
	}
	if at, ok := escapers[name]; ok && at < len(args) {
		if value, ok := present(args[at].value).(string); ok && strings.Count(text, `\`) > strings.Count(value, `\`) {
			return piece{role: escaped, text: text, value: value}, nil
		}
	}
	return result, nil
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

func (r *run) tracePrint(args []operand, text string, line bool) (any, error) {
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
	return composeAs(text, parts)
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
	if value, err := strconv.Unquote(part.text); verb == 'q' && err == nil {
		part = piece{role: quoted, text: part.text, value: value}
	}
	*n.parts = append(*n.parts, part)
	_, _ = f.Write([]byte{0})
}

func (r *run) tracePrintf(args []operand, text string) (any, error) {
	var printed, parts []piece
	noters := make([]any, len(args)-1)
	for i, arg := range args[1:] {
		noters[i] = verbNoter{r, arg.value, &printed}
	}
	between := strings.Split(fmt.Sprintf(reflect.ValueOf(present(args[0].value)).String(), noters...), "\x00")
	if len(between) != len(printed)+1 {
		return text, nil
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
	return composeAs(text, parts)
}

// composeAs gives up parts that do not add up to text, as those of %T and %*d do not.
func composeAs(text string, parts []piece) (any, error) {
	whole, err := compose(parts)
	if whole.text != text {
		return text, nil
	}
	return whole, err
}
