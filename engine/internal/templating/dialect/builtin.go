package dialect

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"text/template"
)

// builtinFunctions are those that every Go template has.
func builtinFunctions() map[string]*function {
	shallow := func(fn any) *function { return &function{fn: reflect.ValueOf(fn), shallow: true} }
	printer := func(fn any) *function { return &function{fn: reflect.ValueOf(fn), prints: true, adapt: spell} }
	ordering := func(holds func(int) bool) *function {
		return shallow(func(a, b any) (bool, error) {
			c, ok := order(reflect.ValueOf(a), reflect.ValueOf(b))
			if !ok {
				return false, refusef("cannot order %s and %s", describe(a), describe(b))
			}
			return holds(c), nil
		})
	}
	// The evaluator stops at the argument that decides, and calls nothing.
	shortCircuit := plain(func(first any, _ ...any) any { return first })
	return map[string]*function{
		"and": shortCircuit,
		"or":  shortCircuit,
		"not": shallow(func(v any) bool { return !truth(v) }),

		"eq": shallow(equalsAny),
		"ne": shallow(func(a, b any) (bool, error) {
			same, err := equalsAny(a, b)
			return !same, err
		}),
		"lt": ordering(func(c int) bool { return c < 0 }),
		"le": ordering(func(c int) bool { return c <= 0 }),
		"gt": ordering(func(c int) bool { return c > 0 }),
		"ge": ordering(func(c int) bool { return c >= 0 }),

		"len":   shallow(length),
		"index": shallow(index),
		"slice": shallow(slice),

		"print":    {fn: reflect.ValueOf(sprint), prints: true},
		"println":  printer(fmt.Sprintln),
		"printf":   {fn: reflect.ValueOf(fmt.Sprintf), prints: true, adapt: spell, guard: guardFormat},
		"html":     printer(template.HTMLEscaper),
		"js":       printer(template.JSEscaper),
		"urlquery": printer(template.URLQueryEscaper),
	}
}

// sprint is [fmt.Sprint], which would take a number from JSON for a string.
func sprint(args ...any) string {
	var b strings.Builder
	for i, arg := range args {
		if i > 0 && spaced(args[i-1], arg) {
			b.WriteByte(' ')
		}
		fmt.Fprint(&b, spell(arg))
	}
	return b.String()
}

// spaced reports whether print puts a space between two values.
func spaced(a, b any) bool {
	return reflect.ValueOf(asFloat(a)).Kind() != reflect.String && reflect.ValueOf(asFloat(b)).Kind() != reflect.String
}

// order compares two strings, two integers or two floats, or a number from JSON with any other.
func order(a, b reflect.Value) (int, bool) {
	if a.IsValid() && b.IsValid() && (isDigits(a) || isDigits(b)) {
		if x, y, err := toNumbers(a.Interface(), b.Interface()); err == nil {
			return x.compare(y), true
		}
	}
	switch {
	case a.Kind() == reflect.String && b.Kind() == reflect.String:
		return cmp.Compare(a.String(), b.String()), true
	case a.CanFloat() && b.CanFloat():
		return cmp.Compare(a.Float(), b.Float()), true
	case a.CanUint() && b.CanUint():
		return cmp.Compare(a.Uint(), b.Uint()), true
	}
	x, aIsInt := toInt(a)
	y, bIsInt := toInt(b)
	return cmp.Compare(x, y), aIsInt && bIsInt
}

func equal(a, b any) (bool, error) {
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	if c, ok := order(x, y); ok {
		return c == 0, nil
	}
	switch {
	case a == nil || b == nil:
		return a == b, nil
	case x.Kind() != y.Kind() || !x.Comparable() || !y.Comparable():
		return false, refusef("cannot compare %s with %s", describe(a), describe(b))
	}
	return a == b, nil
}

func equalsAny(a, b any, more ...any) (bool, error) {
	for _, other := range append([]any{b}, more...) {
		if same, err := equal(a, other); same || err != nil {
			return same, err
		}
	}
	return false, nil
}

func length(v any) (int, error) {
	switch rv := reflect.ValueOf(v); rv.Kind() {
	case reflect.String, reflect.Slice, reflect.Array, reflect.Map:
		return rv.Len(), nil
	}
	return 0, refusef("%s has no length", describe(v))
}

func index(v any, keys ...any) (any, error) {
	for _, key := range keys {
		switch rv, rkey := reflect.ValueOf(v), reflect.ValueOf(key); rv.Kind() {
		case reflect.String, reflect.Slice, reflect.Array:
			i, err := position(key, rv.Len()-1)
			if err != nil {
				return nil, err
			}
			v = rv.Index(i).Interface()
		case reflect.Map:
			if n, ok := toInt(rkey); ok && rv.Type().Key().Kind() == reflect.Int {
				rkey = reflect.ValueOf(int(n))
			}
			if rkey.Kind() != rv.Type().Key().Kind() {
				return nil, refusef("cannot index a map with %s", describe(key))
			}
			item := rv.MapIndex(rkey.Convert(rv.Type().Key()))
			if !item.IsValid() {
				item = reflect.Zero(rv.Type().Elem())
			}
			v = item.Interface()
			if item, ok := v.(variableItem); ok && item.parent == nil {
				v = nil
			}
		default:
			return nil, refusef("cannot index %s", describe(v))
		}
	}
	return v, nil
}

func position(key any, last int) (int, error) {
	i, ok := toInt(reflect.ValueOf(key))
	switch {
	case !ok:
		return 0, refusef("a position must be an integer, not %s", describe(key))
	case i < 0 || i > int64(last):
		return 0, refusal("the position is out of range")
	}
	return int(i), nil
}

func slice(v any, bounds ...any) (any, error) {
	rv := reflect.ValueOf(v)
	switch {
	case rv.Kind() != reflect.String && rv.Kind() != reflect.Slice:
		return nil, refusef("cannot slice %s", describe(v))
	case len(bounds) > 3:
		return nil, refusal("takes at most three positions")
	}
	at := [3]int{0, rv.Len(), rv.Len()}
	for i, bound := range bounds {
		var err error
		if at[i], err = position(bound, rv.Len()); err != nil {
			return nil, err
		}
	}
	if at[0] > at[1] || at[1] > at[2] {
		return nil, refusal("the positions are out of order")
	}
	return rv.Slice(at[0], at[1]).Interface(), nil
}
