// Package dialect parses and renders templates: Go's template language with
// the function names and result shapes of consul-template. It reads no source
// itself. A render asks its caller for answers and reports which it lacks.
//
// The syntax is that of text/template/parse, but the tree is evaluated here.
// text/template cannot be interrupted, quotes data in its errors, and has no
// value for "not known yet", without which one missing answer would either end
// the pass or send requests built from an empty string.
package dialect

import (
	"fmt"
	"strings"
	"text/template/parse"
	"time"
	"unicode/utf8"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Template is a parsed template. It never changes.
type Template struct {
	text       string
	trees      map[string]*parse.Tree
	references []Reference
	envCalls   []Reference

	// envNames are the variables that it reads by name, and computesEnvName says that it may read others.
	envNames        []string
	computesEnvName bool
}

// Error is a problem at a place in a template's text. It never holds a value
// that the template read or computed.
type Error struct {
	Line, Column    int // from 1; the column counts characters
	Summary, Detail string

	// Rule is set for what Parse finds, and for output that is no list of variables.
	Rule jobspec.Rule

	// Unsupported marks a function or a query that consul-template has and we do not.
	Unsupported bool

	// Unset marks a failure that Input.AllowUnset would avoid.
	Unset bool
}

func (e Error) Error() string {
	s := fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Summary)
	if e.Detail != "" {
		s += ". " + e.Detail
	}
	return s
}

// Reference is a call that reads a source.
type Reference struct {
	Query        query.Query
	Line, Column int

	// Dynamic says that an argument is computed, so only Query.Kind is set.
	Dynamic bool
}

// References lists the calls that read a source in the order of the text,
// whether or not a render would reach them.
func (t *Template) References() []Reference {
	return append([]Reference(nil), t.references...)
}

// EnvCalls lists the calls of env, sprig_env and mustEnv whose name is written out.
func (t *Template) EnvCalls() []Reference { return append([]Reference(nil), t.envCalls...) }

// Input is all that a render depends on.
type Input struct {
	// Env is the task's environment. A name that it lacks is a query for Read.
	Env map[string]string

	// Unset, if set, reports whether a name is one of Nomad's that the task lacks.
	// Printing one is an error, unless AllowUnset has it printed as empty.
	Unset      func(name string) bool
	AllowUnset bool

	// Sensitive, if set, reports whether an entry of Env is a secret, or with no name,
	// a string in the template.
	Sensitive func(name, value string) bool

	// Read gives the answer to a query, or false if there is none yet. A render
	// calls it once for each distinct query, and does not change the answer.
	Read func(query.Query) (query.Answer, bool)

	// Alias, if set, names a query whose path was computed from a secret.
	Alias func(query.Query) string

	// AsEnv has the output read as environment variables too.
	AsEnv bool

	// AllowMissingKeys prints "<no value>" for a missing key instead of failing.
	AllowMissingKeys bool

	Now  time.Time
	Memo Memo
}

// Output is the result of a render.
type Output struct {
	// Text is nil if and only if Waiting is not empty.
	Text []byte

	// Env is what Text sets, if Input.AsEnv asked for it.
	Env map[string]string

	// Memo belongs in the next Input, also after a render that is waiting.
	Memo Memo

	// Waiting lists the queries that have no answer, or whose answer is Absent
	// where the function needs a value. Answering them may bring up more.
	Waiting []query.Query
}

// Render evaluates the template. What depends on a missing answer is left out
// and the rest goes on, so one pass asks for all that it can be sure to need.
// A failure is an [Error]. Render is safe for concurrent use.
func (t *Template) Render(in Input) (Output, error) {
	r := newRun(t, in)
	if err := r.execute(t.trees[rootName], nil); err != nil {
		return Output{Memo: r.memo(false)}, err
	}
	if len(r.waiting) > 0 {
		return Output{Memo: r.memo(false), Waiting: r.waiting}, nil
	}
	out := Output{Text: r.out, Memo: r.memo(true)}
	if out.Text == nil {
		out.Text = []byte{}
	}
	if in.AsEnv {
		var err error
		if out.Env, err = r.variables(); err != nil {
			return Output{Memo: r.memo(false)}, err
		}
	}
	return out, nil
}

// cursor turns byte offsets, in rising order, into lines and columns.
type cursor struct {
	text                 string
	offset, line, column int
}

func newCursor(text string) *cursor { return &cursor{text: text, line: 1, column: 1} }

func (c *cursor) seek(pos parse.Pos) (line, column int) {
	end := min(max(int(pos), c.offset), len(c.text))
	passed := c.text[c.offset:end]
	if i := strings.LastIndexByte(passed, '\n'); i >= 0 {
		c.line += strings.Count(passed, "\n")
		c.column, passed = 1, passed[i+1:]
	}
	c.column += utf8.RuneCountInString(passed)
	c.offset = end
	return c.line, c.column
}
