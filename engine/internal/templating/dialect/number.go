package dialect

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxDigits bounds an integer, and so the cost of arithmetic on it.
const maxDigits = 1000

// decimal is a number as JSON writes it, which prints and encodes with those digits. JSON
// has one kind of number, so it compares with integers and floats alike. One from Vault
// is a [json.Number], as in consul-template, and differs in that it is never false.
type decimal string

// Format implements [fmt.Formatter].
func (d decimal) Format(f fmt.State, verb rune) {
	var v any = string(d)
	n, err := toNumber(d, false)
	switch isFloatVerb := strings.ContainsRune("eEfFgG", verb); {
	case err != nil || !isFloatVerb && !strings.ContainsRune("bdoOxX", verb):
	case n.whole == nil:
		v = n.real
	case isFloatVerb:
		v = new(big.Float).SetInt(n.whole)
	default:
		v = n.whole
	}
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), v)
}

func (d decimal) MarshalJSON() ([]byte, error) { return []byte(d), nil }
func (d decimal) MarshalTOML() ([]byte, error) { return []byte(d), nil }
func (d decimal) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(d)}, nil
}

// isDigits reports whether v is a number that is held as text.
func isDigits(v reflect.Value) bool {
	return v.IsValid() && (v.Type() == reflect.TypeFor[decimal]() || v.Type() == reflect.TypeFor[json.Number]())
}

// numeric is an integer or a float.
type numeric struct {
	whole *big.Int // nil for a float
	real  float64
}

func integer(n *big.Int) numeric {
	f, _ := n.Float64()
	return numeric{n, f}
}

func toNumber(v any, parseStrings bool) (numeric, error) {
	switch rv := reflect.ValueOf(v); {
	case rv.CanInt():
		return integer(big.NewInt(rv.Int())), nil
	case rv.CanUint():
		return integer(new(big.Int).SetUint64(rv.Uint())), nil
	case rv.CanFloat():
		return numeric{real: rv.Float()}, nil
	case rv.Kind() != reflect.String:
		return numeric{}, refusef("needs a number, not %s", describe(v))
	case !isDigits(rv) && !parseStrings:
		return numeric{}, refusal("needs a number, not a string; use parseInt or parseFloat")
	case rv.Len() > maxDigits:
		return numeric{}, strconv.ErrRange
	case rv.Len() == 0:
		return integer(new(big.Int)), nil
	default:
		if n, ok := new(big.Int).SetString(rv.String(), 10); ok {
			return integer(n), nil
		}
		f, err := strconv.ParseFloat(rv.String(), 64)
		return numeric{real: f}, err
	}
}

// spell returns v with its numbers in a form that prints in full: 52428800, not 5.24288e+07.
func spell(v any) any {
	return rebuild(v, func(v any) any {
		switch v := v.(type) {
		case json.Number:
			return decimal(v)
		case float64:
			if size := math.Abs(v); size < 1e21 && size > 1e-21 && strings.Contains(fmt.Sprint(v), "e") {
				return decimal(strconv.FormatFloat(v, 'f', -1, 64))
			}
		}
		return v
	})
}

// native returns a number that is held as text as one of Go's, for a function that knows no other.
func native(v any) any {
	n, err := toNumber(v, false)
	switch {
	case err != nil || !isDigits(reflect.ValueOf(v)):
		return v
	case n.whole != nil && n.whole.IsInt64():
		return n.whole.Int64()
	}
	return n.real
}

// asFloat is for a function that asks for a value's type, which for JSON's numbers is float64.
func asFloat(v any) any {
	if n, err := toNumber(v, false); err == nil && reflect.TypeOf(v) == reflect.TypeFor[decimal]() {
		return n.real
	}
	return v
}

// nativeZero lets a function that tests for emptiness see a zero, and pass on any other number whole.
func nativeZero(v any) any {
	if asFloat(v) == any(0.0) {
		return native(v)
	}
	return v
}
