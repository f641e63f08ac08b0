package dialect

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"text/template/parse"
	"time"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// unknown stands for a value that depends on an answer we lack. Whatever is
// computed from it is unknown too, so it never reaches a function or a source.
type unknown struct{}

// missing stands for a key that a map lacks, or holds nil for. It tests false
// and is passed as nil, but remembers its name in case it is printed.
type missing struct{ name string }

// These unwind to the nearest range, which is the only place they can occur in.
var (
	errBreak    = errors.New("break")
	errContinue = errors.New("continue")
	errMayLeave = errors.New("skipped a break or continue")
)

// run is the state of one render.
type run struct {
	t  *Template
	in Input

	out   []byte
	vars  []variable
	holes int // how often output was left out for lack of an answer

	// pieces is the output again, if it is to be read as variables. handedOn holds
	// the pieces that functions were given, by their text.
	pieces   []piece
	handedOn map[string]piece

	// secrets rises whenever an expression touches a secret, or what was made from one.
	// secretDot says that dot is such a value, and secretStored that a list, a map
	// or the scratch pad may have been given one.
	secrets                 int
	secretDot, secretStored bool

	answers map[query.Query]reply
	waiting []query.Query

	scratch *scratch
	// stale is set once a change to the scratch pad or to a map may have been
	// skipped. From then on all values that can be changed are unknown.
	stale bool

	results map[string]json.RawMessage // of impure calls, by memo key
	repeats map[string]int

	// inner holds the functions of the sockaddr expression being evaluated.
	inner map[string]*function

	steps, depth, allocated int
	deadline                time.Time
}

type variable struct {
	name   string
	value  any
	secret bool
}

func newRun(t *Template, in Input) *run {
	return &run{t: t, in: in, deadline: time.Now().Add(maxTime)}
}

// fail places an error at a node, unless it has a place already.
func (r *run) fail(n parse.Node, err error) error {
	var e Error
	if !errors.As(err, &e) {
		e.Summary = err.Error()
	}
	if e.Line == 0 {
		e.Line, e.Column = newCursor(r.t.text).seek(n.Position())
	}
	return e
}

// capture evaluates a tree and returns its output instead of writing it.
func (r *run) capture(tree *parse.Tree, dot any) ([]byte, []piece, error) {
	outer, outerPieces := r.out, r.pieces
	r.out, r.pieces = nil, nil
	err := r.execute(tree, dot)
	text, pieces := r.out, r.pieces
	r.out, r.pieces = outer, outerPieces
	return text, pieces, err
}

// enter says whether the dot of a block is secret, and returns what undoes that.
func (r *run) enter(secret bool) (leave func()) {
	outer := r.secretDot
	r.secretDot = secret
	return func() { r.secretDot = outer }
}

func (r *run) execute(tree *parse.Tree, dot any) error {
	if r.depth == maxCalls {
		return refusef("templates call each other more than %d deep", maxCalls)
	}
	outer := r.vars
	r.vars = []variable{{"$", dot, r.secretDot}}
	r.depth++
	err := r.walk(dot, tree.Root)
	r.depth--
	r.vars = outer
	return err
}

func (r *run) walk(dot any, n parse.Node) error {
	if err := r.step(); err != nil {
		return r.fail(n, err)
	}
	switch n := n.(type) {
	case *parse.ListNode:
		for _, child := range n.Nodes {
			if err := r.walk(dot, child); err != nil {
				return err
			}
		}
	case *parse.TextNode:
		return r.write(n, piece{role: literal, text: string(n.Text)})
	case *parse.ActionNode:
		v, err := r.pipeline(dot, n.Pipe)
		if err != nil || len(n.Pipe.Decl) > 0 {
			return err
		}
		return r.print(n, v)
	case *parse.IfNode:
		return r.branch(dot, &n.BranchNode)
	case *parse.WithNode:
		return r.branch(dot, &n.BranchNode)
	case *parse.RangeNode:
		return r.loop(dot, n)
	case *parse.TemplateNode:
		secrets := r.secrets
		v, err := r.pipeline(dot, n.Pipe)
		if err != nil {
			return err
		}
		defer r.enter(r.secrets > secrets)()
		if err := r.execute(r.t.trees[n.Name], v); err != nil {
			return r.fail(n, err)
		}
	case *parse.BreakNode:
		return errBreak
	case *parse.ContinueNode:
		return errContinue
	}
	return nil
}

func (r *run) write(n parse.Node, p piece) error {
	if len(r.out)+len(p.text) > maxBytes {
		return r.fail(n, refusef("the output is larger than %d MiB", maxBytes>>20))
	}
	if err := r.allocate(len(p.text)); err != nil {
		return r.fail(n, err)
	}
	r.out = append(r.out, p.text...)
	if r.in.AsEnv {
		if len(r.pieces) == maxItems {
			return r.fail(n, refusef("an env template may print at most %d texts and values", maxItems))
		}
		p.pos = n.Position()
		r.pieces = append(r.pieces, p)
	}
	return nil
}

func (r *run) print(n *parse.ActionNode, v any) error {
	if text, ok := constant(n.Pipe); ok {
		return r.write(n, constantPiece(text))
	}
	switch v := v.(type) {
	case unknown:
		r.holes++
		return nil
	case unset:
		return r.fail(n, v.refuse())
	case piece:
		return r.write(n, v)
	case string:
		return r.write(n, r.pieceOf(v, v))
	case nil, missing:
		if !r.in.AllowMissingKeys {
			return r.fail(n, noValue(v, n.Pipe))
		}
		return r.write(n, piece{text: "<no value>"})
	}
	if err := r.weigh(v); err != nil {
		return r.fail(n, err)
	}
	return r.write(n, piece{text: fmt.Sprint(spell(v))})
}

// noValue is the error for using v, which is nil or missing and came from n.
func noValue(v any, n parse.Node) Error {
	m, ok := v.(missing)
	if !ok {
		m.name = n.String()
	}
	return Error{
		Summary: "No value for " + m.name,
		Detail:  "Check the name, or guard it with if, with or sprig_default.",
	}
}

// branch evaluates an if or a with.
func (r *run) branch(dot any, n *parse.BranchNode) error {
	defer r.dropVariables(len(r.vars))
	secrets := r.secrets
	v, err := r.pipeline(dot, n.Pipe)
	switch {
	case err != nil:
		return err
	case isUnknown(v):
		return r.skipBodies(n)
	case truth(v):
		if n.NodeType == parse.NodeWith {
			dot = v
			defer r.enter(r.secrets > secrets)()
		}
		return r.walk(dot, n.List)
	case n.ElseList != nil:
		return r.walk(dot, n.ElseList)
	}
	return nil
}

func (r *run) loop(dot any, n *parse.RangeNode) error {
	defer r.dropVariables(len(r.vars))
	secrets := r.secrets
	v, err := r.pipeline(dot, n.Pipe)
	if err != nil {
		return err
	}
	if isUnknown(v) {
		return r.skipBodies(&n.BranchNode)
	}
	count, item, err := r.items(v, len(n.Pipe.Decl))
	if err != nil {
		return r.fail(n, err)
	}
	if count == 0 && n.ElseList != nil {
		// As in text/template, a break here ends this range, and a continue is the outer one's.
		if err := r.walk(dot, n.ElseList); !errors.Is(err, errBreak) {
			return err
		}
	}
	scope, secret := len(r.vars), r.secrets > secrets
	defer r.enter(secret)()
	for i := range count {
		key, value := item(i)
		if decl := n.Pipe.Decl; len(decl) > 0 {
			r.assign(decl[0].Ident[0], key, secret)
			r.assign(decl[len(decl)-1].Ident[0], value, secret)
		}
		err := r.walk(value, n.List)
		r.dropVariables(scope)
		switch {
		case errors.Is(err, errMayLeave):
			r.skip(n)
			return nil
		case errors.Is(err, errBreak):
			return nil
		case err != nil && !errors.Is(err, errContinue):
			return err
		}
	}
	return nil
}

// items says how many turns a range over v takes, and gives each one's key and value.
func (r *run) items(v any, variables int) (int, func(int) (key, value any), error) {
	switch rv := reflect.ValueOf(present(v)); {
	case !rv.IsValid():
		return 0, nil, nil
	case rv.Kind() == reflect.Slice || rv.Kind() == reflect.Array:
		return rv.Len(), func(i int) (any, any) { return i, rv.Index(i).Interface() }, nil
	case rv.Kind() == reflect.Map:
		keys := rv.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int {
			c, _ := order(a, b)
			return c
		})
		values := make([]any, len(keys))
		for i, key := range keys {
			values[i] = rv.MapIndex(key).Interface()
		}
		r.steps += len(keys)
		return len(keys), func(i int) (any, any) { return keys[i].Interface(), values[i] }, nil
	case rv.CanInt() || rv.CanUint():
		if variables > 1 {
			return 0, nil, refusal("a range over a number takes one variable")
		}
		count, _ := toInt(rv)
		return int(max(count, 0)), func(i int) (any, any) { return i, reflect.ValueOf(i).Convert(rv.Type()).Interface() }, nil
	}
	return 0, nil, refusef("cannot range over %s", describe(v))
}

// skipBodies passes over a block whose condition is unknown. Neither side runs,
// for either might make a request that the finished render would not.
func (r *run) skipBodies(n *parse.BranchNode) error {
	mayLeave := r.skip(n.List) && n.NodeType != parse.NodeRange
	if n.ElseList != nil && r.skip(n.ElseList) {
		mayLeave = true
	}
	if mayLeave {
		return errMayLeave
	}
	return nil
}

// skip makes unknown all that evaluating n might have changed, and reports
// whether n might have left the range that it is in.
func (r *run) skip(n parse.Node) (mayLeave bool) {
	r.holes++
	r.steps++
	switch n := n.(type) {
	case *parse.BreakNode, *parse.ContinueNode:
		return true
	case *parse.RangeNode:
		r.skip(n.Pipe)
		r.skip(n.List)
		return n.ElseList != nil && r.skip(n.ElseList)
	case *parse.TemplateNode:
		r.stale = true
	case *parse.IdentifierNode:
		if f := lookup(n.Ident); f != nil && f.mutates {
			r.stale = true
		}
	case *parse.PipeNode:
		for _, v := range n.Decl {
			if n.IsAssign {
				r.assign(v.Ident[0], unknown{}, false)
			}
		}
		for i, cmd := range n.Cmds {
			if cmd.Args[0].Type() != parse.NodeIdentifier && (i > 0 || len(cmd.Args) > 1) {
				r.stale = true // a method with arguments, perhaps of the scratch pad
			}
		}
	}
	for _, child := range children(n) {
		mayLeave = r.skip(child) || mayLeave
	}
	return mayLeave
}

func (r *run) dropVariables(keep int) { r.vars = r.vars[:keep] }

// variable finds the innermost variable of a name, or nil.
func (r *run) variable(name string) *variable {
	for i := len(r.vars) - 1; i >= 0; i-- {
		if r.vars[i].name == name {
			return &r.vars[i]
		}
	}
	return nil
}

func (r *run) assign(name string, value any, secret bool) bool {
	v := r.variable(name)
	if v != nil {
		v.value, v.secret = value, secret
	}
	return v != nil
}

// executeTemplate returns the output of a defined template.
func (r *run) executeTemplate(name string, dot ...any) (any, error) {
	tree := r.t.trees[name]
	switch {
	case tree == nil || name == rootName:
		return nil, refusal("no template of that name is defined")
	case len(dot) > 1:
		return nil, refusal("takes a name and at most one value")
	}
	holes := r.holes
	defer r.enter(r.secretStored)()
	text, pieces, err := r.capture(tree, append(dot, nil)[0])
	switch {
	case err != nil || r.holes > holes:
		return unknown{}, err
	case r.in.AsEnv:
		return compose(pieces)
	}
	return string(text), nil
}
