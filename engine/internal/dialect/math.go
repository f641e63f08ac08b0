package dialect

import (
	"encoding/json"
	"reflect"
	"strconv"
)

// mathFunctions take their operands in the order that suits a pipeline:
// "5 | subtract 2" and "subtract 2 5" are both 3. Two integers give an integer.
func mathFunctions() map[string]*function {
	return map[string]*function{
		"add":      operator(false, func(a, b int64) int64 { return a + b }, func(a, b float64) float64 { return a + b }),
		"subtract": operator(false, func(a, b int64) int64 { return a - b }, func(a, b float64) float64 { return a - b }),
		"multiply": operator(false, func(a, b int64) int64 { return a * b }, func(a, b float64) float64 { return a * b }),
		"divide":   operator(true, func(a, b int64) int64 { return a / b }, func(a, b float64) float64 { return a / b }),
		"modulo":   operator(true, func(a, b int64) int64 { return a % b }, nil),
		"minimum":  operator(false, func(a, b int64) int64 { return min(a, b) }, func(a, b float64) float64 { return min(a, b) }),
		"maximum":  operator(false, func(a, b int64) int64 { return max(a, b) }, func(a, b float64) float64 { return max(a, b) }),
	}
}

func operator(divides bool, onInts func(a, b int64) int64, onFloats func(a, b float64) float64) *function {
	return plain(func(right, left any) (any, error) {
		a, err := toNumber(left, false)
		if err != nil {
			return nil, err
		}
		b, err := toNumber(right, false)
		switch {
		case err != nil:
			return nil, err
		case divides && b.real == 0:
			return nil, refusal("division by zero")
		case !a.isFloat && !b.isFloat:
			return onInts(a.whole, b.whole), nil
		case onFloats == nil:
			return nil, refusal("takes integers only")
		}
		return onFloats(a.real, b.real), nil
	})
}

// numeric is an integer or a float. An integer has both fields set.
type numeric struct {
	whole   int64
	real    float64
	isFloat bool
}

func (n numeric) value() any {
	if n.isFloat {
		return n.real
	}
	return n.whole
}

func toNumber(v any, parseStrings bool) (numeric, error) {
	rv := reflect.ValueOf(v)
	if n, ok := toInt(rv); ok {
		return numeric{whole: n, real: float64(n)}, nil
	}
	if rv.CanFloat() {
		return numeric{real: rv.Float(), isFloat: true}, nil
	}
	if rv.Kind() != reflect.String {
		return numeric{}, refusef("needs a number, not %s", describe(v))
	}
	if _, isNumber := v.(json.Number); !isNumber && !parseStrings {
		return numeric{}, refusal("needs a number, not a string; use parseInt or parseFloat")
	}
	if n, err := strconv.ParseInt(rv.String(), 10, 64); err == nil {
		return toNumber(n, false)
	}
	f, err := strconv.ParseFloat(rv.String(), 64)
	return numeric{real: f, isFloat: true}, err
}
