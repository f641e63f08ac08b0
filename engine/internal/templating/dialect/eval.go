package dialect

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
)

// operand is an argument's value and the node that gave it.
type operand struct {
	value  any
	node   parse.Node
	secret bool
}

func (r *run) pipeline(dot any, pipe *parse.PipeNode) (any, error) {
	if pipe == nil {
		return nil, nil
	}
	secrets := r.secrets
	var piped []operand
	var v any
	for _, cmd := range pipe.Cmds {
		var err error
		if v, err = r.command(dot, cmd.Args[0], cmd.Args[1:], piped); err != nil {
			return nil, err
		}
		piped = append(piped[:0], operand{v, cmd, r.secrets > secrets})
	}
	// A variable that stands for a line end is one wherever it is printed.
	if text, ok := constant(pipe); ok && r.in.AsEnv && (text == "\n" || text == "\r\n") {
		v = constantPiece(text)
	}
	for _, decl := range pipe.Decl {
		if name := decl.Ident[0]; !pipe.IsAssign {
			r.vars = append(r.vars, variable{name, v, r.secrets > secrets})
		} else if !r.assign(name, v, r.secrets > secrets) {
			return nil, r.fail(decl, refusef("variable %s is not declared", name))
		}
	}
	return v, nil
}

// command evaluates n with its arguments, the last of which may be piped in.
func (r *run) command(dot any, n parse.Node, args []parse.Node, piped []operand) (any, error) {
	if err := r.step(); err != nil {
		return nil, r.fail(n, err)
	}
	if name, ok := n.(*parse.IdentifierNode); ok && (name.Ident == "and" || name.Ident == "or") {
		return r.shortCircuit(dot, name.Ident == "or", args, piped)
	}
	operands := make([]operand, 0, len(args)+len(piped))
	for _, arg := range args {
		secrets := r.secrets
		v, err := r.command(dot, arg, nil, nil)
		if err != nil {
			return nil, err
		}
		operands = append(operands, operand{v, arg, r.secrets > secrets})
	}
	v, err := r.apply(dot, n, append(operands, piped...))
	if err != nil {
		return nil, r.fail(n, err)
	}
	return r.unlessStale(v), nil
}

func (r *run) apply(dot any, n parse.Node, args []operand) (any, error) {
	switch n := n.(type) {
	case *parse.IdentifierNode:
		f := r.inner[n.Ident]
		if f == nil {
			f = lookup(n.Ident)
		}
		if f == nil {
			return nil, refusef("function %q is not supported", n.Ident)
		}
		return r.call(n, n.Ident, f, args)
	case *parse.FieldNode:
		r.touch(r.secretDot)
		return r.fields(n, dot, n.Ident, args)
	case *parse.VariableNode:
		v := r.variable(n.Ident[0])
		if v == nil {
			return nil, refusef("variable %s is not declared", n.Ident[0])
		}
		r.touch(v.secret)
		return r.fields(n, v.value, n.Ident[1:], args)
	case *parse.ChainNode:
		v, err := r.command(dot, n.Node, nil, nil)
		if err != nil {
			return nil, err
		}
		return r.fields(n, v, n.Field, args)
	}
	if len(args) > 0 {
		return nil, notAFunction(n)
	}
	switch n := n.(type) {
	case *parse.PipeNode:
		return r.pipeline(dot, n)
	case *parse.DotNode:
		r.touch(r.secretDot)
		return dot, nil
	case *parse.StringNode:
		r.touch(r.in.Sensitive != nil && r.in.Sensitive("", n.Text))
		if r.in.AsEnv && beginsWithQuote(n.Text) {
			return constantPiece(n.Text), nil
		}
		return n.Text, nil
	case *parse.BoolNode:
		return n.True, nil
	case *parse.NumberNode:
		return number(n)
	}
	return nil, nil
}

func (r *run) touch(secret bool) {
	if secret {
		r.secrets++
	}
}

func notAFunction(n parse.Node) error {
	return refusef("%s is not a function and takes no arguments", n)
}

// number gives a literal the type that Go gives an untyped constant.
func number(n *parse.NumberNode) (any, error) {
	text := strings.ToLower(strings.TrimLeft(n.Text, "+-"))
	marks := ".e"
	if strings.HasPrefix(text, "0x") {
		marks = "p"
	}
	switch {
	case n.IsFloat && text[0] != '\'' && strings.ContainsAny(text, marks):
		return n.Float64, nil
	case n.IsInt:
		return int(n.Int64), nil
	}
	return nil, refusef("the number %s is out of range", n.Text)
}

// shortCircuit gives the first argument whose truth is stopAt, or else the last.
func (r *run) shortCircuit(dot any, stopAt bool, args []parse.Node, piped []operand) (any, error) {
	var v any
	for i, arg := range args {
		var err error
		if v, err = r.command(dot, arg, nil, nil); err != nil {
			return nil, err
		}
		if isUnknown(v) {
			for _, rest := range args[i+1:] {
				r.skip(rest)
			}
			return v, nil
		}
		if truth(v) == stopAt {
			return v, nil
		}
	}
	if len(piped) > 0 {
		v = piped[0].value
	}
	return v, nil
}

// fields follows a chain of names from v. The last may be a method that takes args.
func (r *run) fields(n parse.Node, v any, names []string, args []operand) (any, error) {
	if len(names) == 0 && len(args) > 0 {
		return nil, notAFunction(n)
	}
	for i, name := range names {
		var own []operand
		if i == len(names)-1 {
			own = args
		}
		var err error
		if v, err = r.field(n, r.unlessStale(v), name, own); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (r *run) field(n parse.Node, v any, name string, args []operand) (any, error) {
	absent := func() any { return missing{"key " + strconv.Quote(name)} }
	if u, ok := v.(unset); ok {
		v = u.value
	}
	switch v.(type) {
	case unknown:
		r.stale = r.stale || len(args) > 0
		return v, nil
	case missing:
		return v, nil
	case nil:
		return absent(), nil
	}
	rv := reflect.ValueOf(v)
	if method := rv.MethodByName(name); method.IsValid() {
		_, isPad := v.(*scratch)
		return r.call(n, name, &function{fn: method, mutates: isPad, shallow: isPad}, args)
	}
	if len(args) > 0 {
		return nil, notAFunction(n)
	}
	switch rv = reflect.Indirect(rv); {
	case rv.Kind() == reflect.Struct:
		if f, ok := rv.Type().FieldByName(name); ok && f.IsExported() {
			return rv.FieldByIndex(f.Index).Interface(), nil
		}
	case rv.Kind() == reflect.Map && rv.Type().Key() == reflect.TypeFor[string]():
		item := rv.MapIndex(reflect.ValueOf(name))
		if !item.IsValid() && r.in.AllowMissingKeys {
			item = reflect.Zero(rv.Type().Elem())
		}
		if !item.IsValid() || item.Interface() == nil {
			return absent(), nil
		}
		return item.Interface(), nil
	}
	return nil, refusef("%s has no field %s%s", describe(v), name, listFields(rv))
}

func listFields(rv reflect.Value) string {
	if rv.Kind() != reflect.Struct {
		return ""
	}
	var names []string
	for _, f := range reflect.VisibleFields(rv.Type()) {
		if f.IsExported() && !f.Anonymous {
			names = append(names, f.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "; it has " + strings.Join(names, ", ")
}

// unlessStale hides a value that a skipped part of the template may have changed.
func (r *run) unlessStale(v any) any {
	switch v.(type) {
	case *scratch, map[string]any, []any, [][]any:
		if r.touch(r.secretStored); r.stale {
			return unknown{}
		}
	}
	return v
}

func isUnknown(v any) bool {
	_, is := v.(unknown)
	return is
}

// present turns a missing value into nil, and whatever stands for a text into that.
func present(v any) any {
	switch v := v.(type) {
	case missing:
		return nil
	case piece:
		return v.text
	case unset:
		return v.value
	case variableItem:
		return v.Value
	}
	return v
}

func truth(v any) bool {
	is, _ := template.IsTrue(nativeZero(present(v)))
	return is
}

// describe names the type of a value, and says nothing of its content.
func describe(v any) string { return describeType(reflect.TypeOf(present(v))) }

func describeType(t reflect.Type) string {
	if t == nil {
		return "nothing"
	}
	switch zero := reflect.Zero(t); {
	case isDigits(zero):
		return "a number"
	case zero.CanInt() || zero.CanUint():
		return "an integer"
	case zero.CanFloat():
		return "a float"
	case slices.Contains([]reflect.Kind{reflect.String, reflect.Bool, reflect.Map}, t.Kind()):
		return "a " + t.Kind().String()
	case t.Kind() == reflect.Slice:
		return "a list"
	case t.Kind() == reflect.Pointer:
		return describeType(t.Elem())
	}
	return fmt.Sprintf("a value of type %s", t.Name())
}
