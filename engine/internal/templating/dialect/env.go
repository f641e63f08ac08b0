package dialect

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template/parse"
	"unicode/utf8"

	"github.com/reconcile/reconcile/jobspec"
)

// maxVariable is the longest NAME=VALUE that Linux passes to a program.
const maxVariable = 128<<10 - 1

const blanks = " \t\v\f"

var (
	envName    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w./-]+$`) })
	assignment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\n\s*(export\s+)?[\w./-]+\s*=`) })

	// jsonEscape leaves out half a surrogate pair, which would be decoded as U+FFFD.
	jsonEscape = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^\\(["\\/bfnrt]|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u(?i:[0-9a-ce-f][0-9a-f]|d[0-7])(?i:[0-9a-f]{2}))`)
	})
)

// The errors say nothing of what is on the line.
const (
	errNoEquals   = refusal("expected KEY=VALUE")
	errEnvName    = refusal("a name may hold only letters, digits and _ . / -")
	errLineGoesOn = errEnvName + "; an action that prints NAME=VALUE must be the last thing on its line"
	errPrefixed   = refusal("it is unclear whether the text before this action belongs to each line that it prints; range over the lines")
	errBuilt      = refusal("a function has built this line around a value, which can no longer be told from the rest; write NAME= outside the action, and pass only the value to the function")
	errOwnQuote   = refusal("it is unclear whether the quote in the template's string is part of the value; leave it out, or put the action in quotes")
	errQuote      = refusal("the value has an unmatched quote")
	errEscape     = refusal("the value has a control character or an invalid escape")
	errHash       = refusal("it is unclear whether # starts a comment; put a space before it, or the value in quotes")
	errEscaped    = refusal("it is unclear whether the backslashes that the template adds are part of the value; print the value as it is, or drop the quotes")
	errNUL        = refusal("a value cannot hold a NUL byte")
	errNotText    = refusal("a value must be UTF-8 text; pipe other bytes through base64Encode")
	errLongerThan = refusal("the name and value are longer than 128 KiB")
)

// place is the part of a line that an envParser is in.
type place int

const (
	inName place = iota
	inValue
	inDoubleQuotes
	inSingleQuotes
	inComment
)

// envParser reads the KEY=VALUE lines of a template's output. What the template's
// author wrote is syntax. What an action printed into a line is data.
type envParser struct {
	template string
	todo     []piece // the next is the last
	env      map[string]string

	envLine

	// printedLine counts the lines of an action that prints whole ones, from 1. Its last
	// line may end after printing does.
	printedLine int
	printing    bool
}

// envLine is what is known of the line being read.
type envLine struct {
	place place
	start parse.Pos // in the template

	name, value []byte
	named       bool   // the name is complete
	begun       bool   // the value has a part, if only an empty one
	gap         []byte // blanks, which count only if more of the value follows
	closed      bool   // the last part ended in a quote
	printed     bool   // an action gave a part of the value
	tightHash   bool   // the comment could be meant as more of the value
}

// variables reads the output of a render as environment variables.
func (r *run) variables() (map[string]string, error) {
	p := envParser{template: r.t.text, env: map[string]string{}}
	if len(r.pieces) > 0 && r.pieces[0].role == literal {
		first := &r.pieces[0]
		text, _ := jobspec.DecodeText([]byte(first.text)) // what is not text fails as a line
		first.text = string(text)
	}
	p.push(r.pieces)
	var err error
	for len(p.todo) > 0 && err == nil {
		next := p.todo[len(p.todo)-1]
		p.todo = p.todo[:len(p.todo)-1]
		err = p.read(next)
	}
	if err == nil {
		err = p.endLine()
	}
	if err == nil {
		return p.env, nil
	}
	e := Error{Rule: ruleEnv, Summary: ruleEnv.Title, Detail: strings.ToUpper(err.Error()[:1]) + err.Error()[1:] + "."}
	if p.printedLine > 0 {
		e.Detail = fmt.Sprintf("In line %d of what this action prints: %s.", p.printedLine, err)
	}
	e.Line, e.Column = newCursor(r.t.text).seek(p.start)
	return nil, e
}

func (p *envParser) push(pieces []piece) {
	for _, next := range slices.Backward(pieces) {
		p.todo = append(p.todo, next)
	}
}

func (p *envParser) read(next piece) error {
	switch {
	case next.role == literal || next.role == written:
		return p.syntax(next)
	case next.role == composed && p.takesApart(next), next.built && next.parts != nil && p.place == inName:
		from := len(p.todo)
		p.push(next.parts)
		for i := from; i < len(p.todo); i++ {
			p.todo[i].pos = next.pos
		}
		return nil
	case p.place == inName:
		return p.printedName(next)
	case p.place == inComment && p.tightHash:
		return errHash
	case p.place == inComment:
		return nil
	}
	return p.printedValue(next)
}

// takesApart reports whether the author's part of a composed text is syntax. Within a
// value it is so only if it quotes the value or goes on to another line.
func (p *envParser) takesApart(c piece) bool {
	switch {
	case p.place == inName || p.place == inComment:
		return true
	case p.place != inValue || c.text == "":
		return false
	case c.isConstant():
		return strings.Trim(c.text, "\r\n") == ""
	}
	first, last := c.parts[0], c.parts[len(c.parts)-1]
	return first.role == quoted || first.isSyntax() && strings.IndexAny(first.text, `"'`) == 0 ||
		last.isSyntax() && strings.HasSuffix(last.text, "\n") ||
		slices.ContainsFunc(c.parts, func(part piece) bool { return part.isSyntax() && assignment().MatchString(part.text) })
}

// printedName reads what is printed before a line's "=": whole lines, the rest of one, or a part of the name.
func (p *envParser) printedName(next piece) error {
	before := strings.Trim(string(p.name), blanks)
	if before == "" {
		p.start = next.pos
	}
	if next.text == "" {
		return nil
	}
	text, _ := jobspec.DecodeText([]byte(next.text)) // what is not text fails as a line
	prefixed, assigns := before != "" && before != "export", strings.Contains(next.text, "=")
	if (!prefixed || assigns) && p.standsAlone(string(text)) {
		switch {
		case next.built:
			return errBuilt
		case prefixed && strings.ContainsAny(strings.TrimRight(next.text, "\r\n"), "\r\n"):
			return errPrefixed
		}
		p.printedLine, p.printing = 1, true
		err := p.syntax(piece{role: written, text: string(text), pos: next.pos})
		if p.printing = false; len(p.name) == 0 && err == nil {
			p.printedLine = 0
		}
		return err
	}
	if assigns {
		return errLineGoesOn
	}
	if !envName().MatchString(next.text) {
		return errEnvName
	}
	p.name = append(p.name, next.text...)
	return nil
}

// standsAlone reports whether nothing goes on with the line that a printed text is on.
func (p *envParser) standsAlone(text string) bool {
	ended := strings.HasSuffix(text, "\n") || strings.Trim(text, blanks) == ""
	for _, next := range slices.Backward(p.todo) {
		for next.role == composed && len(next.parts) > 0 {
			next = next.parts[0]
		}
		rest := strings.TrimLeft(next.text, blanks)
		switch {
		case rest == "":
		case !next.isSyntax():
			return ended
		case strings.IndexAny(rest, "\r\n#") == 0:
			return true
		default:
			// A line that ends in "-}}" has lost its line end.
			return ended && (next.role == written || rest != next.text || next.pos > 0 && p.template[next.pos-1] <= ' ')
		}
	}
	return true
}

func (p *envParser) printedValue(next piece) error {
	text := next.text
	switch {
	case next.ownQuote && p.place == inValue:
		return errOwnQuote
	case next.role == quoted && p.place != inSingleQuotes:
		text = next.value
	case next.role == escaped && p.place == inDoubleQuotes && strings.Contains(text, `\`):
		if json.Unmarshal([]byte(`"`+next.text+`"`), &text) != nil || text != next.value {
			return errEscaped
		}
	}
	p.add(text)
	p.printed, p.closed = true, next.role == quoted
	return nil
}

func (p *envParser) add(text string) {
	if p.begun {
		p.value = append(p.value, p.gap...)
	}
	p.value, p.gap, p.begun, p.closed = append(p.value, text...), nil, true, false
}

func (p *envParser) syntax(in piece) error {
	for i := 0; i < len(in.text); {
		if p.place == inName && len(p.name) == 0 {
			if p.start = in.pos; in.role == literal {
				p.start += parse.Pos(i)
			}
		}
		n, err := p.step(in.text[i:])
		if err != nil {
			return err
		}
		i += n
	}
	return nil
}

// step reads the start of text, and returns how many bytes that took.
func (p *envParser) step(text string) (int, error) {
	c := text[0]
	blank := strings.IndexByte(blanks, c) >= 0
	switch {
	case strings.HasPrefix(text, "\r\n"):
		return 2, p.endLine()
	case c == '\n' || c == '\r':
		return 1, p.endLine()
	case p.place == inComment:
	case p.place == inName:
		return 1, p.stepName(c, blank)
	case c < ' ' && !blank:
		return 0, errEscape
	case p.place == inValue:
		return 1, p.stepValue(text, blank)
	case p.place == inDoubleQuotes && c == '"', p.place == inSingleQuotes && c == '\'':
		p.place, p.closed = inValue, true
	case p.place == inDoubleQuotes && c == '\\':
		escape, meant := jsonEscape().FindString(text[:min(len(text), len(`\ud83d\ude00`))]), ""
		if escape == "" || json.Unmarshal([]byte(`"`+escape+`"`), &meant) != nil {
			return 0, errEscape
		}
		p.add(meant)
		return len(escape), nil
	default:
		p.add(text[:1])
	}
	return 1, nil
}

func (p *envParser) stepName(c byte, blank bool) error {
	switch {
	case len(p.name) == 0 && blank:
	case len(p.name) == 0 && c == '#':
		p.place = inComment
	case c != '=':
		p.name = append(p.name, c)
	default:
		words := strings.Fields(string(p.name))
		if len(words) == 2 && words[0] == "export" {
			words = words[1:]
		}
		if len(words) != 1 || !envName().MatchString(words[0]) {
			return errEnvName
		}
		p.name, p.named, p.place = []byte(words[0]), true, inValue
	}
	return nil
}

func (p *envParser) stepValue(text string, blank bool) error {
	switch c := text[0]; {
	case blank:
		p.gap = append(p.gap, c)
	case c == '"':
		p.add("")
		p.place = inDoubleQuotes
	case c == '\'':
		p.add("")
		p.place = inSingleQuotes
	case c == '#':
		p.place, p.tightHash = inComment, len(p.gap) == 0 && !p.closed || !p.begun && text == "#"
		if p.tightHash && p.printed {
			return errHash
		}
	default:
		p.add(text[:1])
	}
	return nil
}

func (p *envParser) endLine() error {
	switch {
	case p.place == inName && len(p.name) > 0:
		return errNoEquals
	case p.place == inDoubleQuotes || p.place == inSingleQuotes:
		return errQuote
	case slices.Contains(p.value, 0):
		return errNUL
	case !utf8.Valid(p.value):
		return errNotText
	case len(p.name)+len("=")+len(p.value) > maxVariable:
		return errLongerThan
	case p.named:
		p.env[string(p.name)] = string(p.value)
	}
	if p.envLine = (envLine{}); p.printing {
		p.printedLine++
	} else {
		p.printedLine = 0
	}
	return nil
}
