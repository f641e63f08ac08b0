package dialect

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/template/parse"
)

// function is an entry in the table of functions.
type function struct {
	// fn returns a value and perhaps an error. If its first parameter is a
	// *run, it is given the current one.
	fn reflect.Value

	// source is set, in place of fn, on a function that reads a source.
	source *source

	// guard refuses arguments whose result would be too large to build.
	guard func(args []reflect.Value) error

	// adapt puts an argument of any type in the form that fn understands.
	adapt func(any) any

	impure  bool // its results go in the memo
	mutates bool // it may change a map or the scratch pad
	shallow bool // it does not descend into its arguments, so their size is of no concern
	prints  bool // it would turn a missing value into text
	encodes bool // it writes its one argument as JSON or YAML
	cited   bool // its errors repeat the call as it is written
}

func plain(fn any) *function { return &function{fn: reflect.ValueOf(fn)} }

func guarded(fn any, guard func([]reflect.Value) error) *function {
	return &function{fn: reflect.ValueOf(fn), guard: guard}
}

// The tables are built on first use and shared by all templates.
var tables struct {
	coreOnce, sprigOnce sync.Once
	core, sprig         map[string]*function
}

func coreTable() map[string]*function {
	tables.coreOnce.Do(func() {
		tables.core = builtinFunctions()
		for _, group := range []map[string]*function{sourceFunctions(), textFunctions(), dataFunctions(), encodingFunctions(), mathFunctions()} {
			maps.Copy(tables.core, group)
		}
	})
	return tables.core
}

func sprigTable() map[string]*function {
	tables.sprigOnce.Do(func() { tables.sprig = sprigFunctions() })
	return tables.sprig
}

func lookup(name string) *function {
	if name, ok := strings.CutPrefix(name, sprigPrefix); ok {
		return sprigTable()[name]
	}
	return coreTable()[name]
}

func functionNames() []string {
	names := slices.Collect(maps.Keys(coreTable()))
	for name := range sprigTable() {
		names = append(names, sprigPrefix+name)
	}
	slices.Sort(names)
	return names
}

// hidden is the number of parameters that a template does not supply.
func (f *function) hidden() int {
	if t := f.fn.Type(); t.NumIn() > 0 && t.In(0) == reflect.TypeFor[*run]() {
		return 1
	}
	return 0
}

func (f *function) checkCount(n int) error {
	var least, most int
	if f.source != nil {
		least, most = f.source.least, f.source.most
	} else {
		least = f.fn.Type().NumIn() - f.hidden()
		most = least
		if f.fn.Type().IsVariadic() {
			least, most = least-1, math.MaxInt
		}
	}
	want := fmt.Sprintf("%d to %d arguments", least, most)
	switch {
	case n >= least && n <= most:
		return nil
	case least == most:
		want = plural(least, "argument")
	case most == math.MaxInt:
		want = "at least " + plural(least, "argument")
	}
	return refusef("takes %s, not %d", want, n)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func (r *run) call(n parse.Node, name string, f *function, args []operand) (any, error) {
	if slices.ContainsFunc(args, func(a operand) bool { return isUnknown(r.unlessStale(a.value)) }) {
		r.stale = r.stale || f.mutates
		return unknown{}, nil
	}
	if at := slices.IndexFunc(args, isUnset); at >= 0 {
		return r.callWithUnset(n, name, f, args, at)
	}
	written := func() string {
		words := []string{name}
		for _, arg := range args {
			words = append(words, arg.node.String())
		}
		return strings.Join(words, " ")
	}
	if f.mutates && slices.ContainsFunc(args, func(a operand) bool { return a.secret }) {
		r.secretStored = true
	}
	if r.in.AsEnv {
		r.handOnArguments(args, f.mutates)
	}
	v, err := r.invoke(n, name, f, args)
	if err == nil && r.in.AsEnv {
		v, err = r.trace(n, name, f, args, v)
	}
	switch {
	case errors.As(err, new(Error)):
		return nil, err
	case err != nil && f.cited:
		return nil, refusef("%s: %s", written(), censor(err))
	case err != nil:
		return nil, refusef("%s: %s", name, censor(err))
	case v == nil:
		return missing{written()}, nil
	}
	return v, nil
}

func (r *run) invoke(n parse.Node, name string, f *function, args []operand) (any, error) {
	if err := f.checkCount(len(args)); err != nil {
		return nil, err
	}
	if f.source != nil {
		return r.readSource(f.source, args)
	}
	in, err := r.arguments(f, args)
	if err != nil {
		return nil, err
	}
	compute := func() (any, error) {
		if f.hidden() > 0 {
			return protect(f.fn, append([]reflect.Value{reflect.ValueOf(r)}, in...))
		}
		return protect(f.fn, in)
	}
	var v any
	if f.impure {
		v, err = r.remember(n.Position(), name, in, f.fn.Type().Out(0), compute)
	} else {
		v, err = compute()
	}
	if err != nil {
		return nil, err
	}
	if f.shallow {
		return v, nil
	}
	return v, r.account(v)
}

// arguments converts args to the types that f takes, and checks their size.
func (r *run) arguments(f *function, args []operand) ([]reflect.Value, error) {
	t := f.fn.Type()
	parameter := func(i int) reflect.Type {
		if at := i + f.hidden(); !t.IsVariadic() || at < t.NumIn()-1 {
			return t.In(at)
		}
		return t.In(t.NumIn() - 1).Elem()
	}
	in := make([]reflect.Value, len(args))
	values := make([]any, len(args))
	for i, arg := range args {
		// In JSON, null may be meant. As a variable's value it would hide the mistake.
		if (f.prints || f.encodes && r.in.AsEnv) && present(arg.value) == nil && !r.in.AllowMissingKeys {
			return nil, noValue(arg.value, arg.node)
		}
		var err error
		if in[i], err = convert(i, arg, parameter(i)); err != nil {
			return nil, err
		}
		values[i] = in[i].Interface()
	}
	if !f.shallow {
		if err := r.weigh(values); err != nil {
			return nil, err
		}
	}
	for i, v := range values {
		if f.adapt != nil && v != nil && parameter(i).Kind() == reflect.Interface {
			in[i] = reflect.ValueOf(f.adapt(v))
		}
	}
	if f.guard != nil {
		return in, f.guard(in)
	}
	return in, nil
}

// convert fits the i'th argument to a parameter. Unlike text/template, it takes
// any integer for any other, a variable's item for a string, and any map for a map.
func convert(i int, arg operand, want reflect.Type) (reflect.Value, error) {
	zero := reflect.Zero(want)
	v := present(arg.value)
	if n, ok := arg.node.(*parse.NumberNode); ok && n.IsInt && (zero.CanInt() || zero.CanUint()) {
		v = n.Int64 // 1e3 is a whole number where one is wanted
	} else if zero.CanInt() || zero.CanUint() || zero.CanFloat() {
		v = native(v)
	} else if want == reflect.TypeFor[map[string]any]() && reflect.TypeOf(v) != want {
		v = loosen(v)
	}
	rv := reflect.ValueOf(v)
	switch {
	case v == nil && slices.Contains([]reflect.Kind{reflect.Interface, reflect.Map, reflect.Slice}, want.Kind()):
		return zero, nil
	case v == nil:
		return zero, noValue(arg.value, arg.node)
	case rv.Type().AssignableTo(want):
		return rv, nil
	case rv.Kind() == want.Kind() && rv.CanConvert(want), rv.CanInt() && zero.CanFloat():
		return rv.Convert(want), nil
	}
	if n, ok := toInt(rv); ok && (zero.CanInt() && !zero.OverflowInt(n) || zero.CanUint() && n >= 0 && !zero.OverflowUint(uint64(n))) {
		return reflect.ValueOf(n).Convert(want), nil
	}
	return zero, refusef("argument %d must be %s, not %s", i+1, describeType(want), describe(v))
}

// toInt gives the value of any kind of integer, capped to fit.
func toInt(rv reflect.Value) (int64, bool) {
	switch {
	case rv.CanInt():
		return rv.Int(), true
	case rv.CanUint():
		return int64(min(rv.Uint(), math.MaxInt64)), true
	case isDigits(rv):
		n, err := strconv.ParseInt(rv.String(), 10, 64)
		return n, err == nil
	}
	return 0, false
}

// protect calls fn. Many of sprig's functions report bad input by panicking.
func protect(fn reflect.Value, in []reflect.Value) (v any, err error) {
	defer func() {
		if recover() != nil {
			v, err = nil, errRejected
		}
	}()
	out := fn.Call(in)
	if len(out) == 2 {
		err, _ = out[1].Interface().(error)
	}
	return out[0].Interface(), err
}

// refusal is an error whose text holds no data, only names, types and limits.
type refusal string

func (r refusal) Error() string { return string(r) }

func refusef(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

const errRejected = refusal("cannot use these arguments (they are not shown, as they may be secret)")

// censor retells an error without its text, since libraries quote their input
// and any input may be a secret. Only a refusal passes as it is.
func censor(err error) error {
	var (
		own     refusal
		badJSON *json.SyntaxError
		pattern *syntax.Error
		encoded base64.CorruptInputError
	)
	switch {
	case errors.As(err, &own):
		return own
	case errors.Is(err, strconv.ErrRange):
		return refusal("the number is out of range")
	case errors.Is(err, strconv.ErrSyntax):
		return refusal("the text is not a value of that type")
	case errors.As(err, &badJSON):
		return refusef("the text is not valid JSON at byte %d", badJSON.Offset)
	case errors.As(err, &pattern):
		return refusef("invalid regular expression: %s", pattern.Code)
	case errors.As(err, &encoded):
		return refusef("the text is not valid base64 at byte %d", int64(encoded))
	}
	return errRejected
}
