package dialect

import (
	"cmp"
	"math/big"
	"strconv"
)

// mathFunctions take their operands in the order that suits a pipeline:
// "5 | subtract 2" and "subtract 2 5" are both 3. Two integers give an integer.
func mathFunctions() map[string]*function {
	return map[string]*function{
		"add":      operator{onInts: (*big.Int).Add, onFloats: func(a, b float64) float64 { return a + b }}.function(),
		"subtract": operator{onInts: (*big.Int).Sub, onFloats: func(a, b float64) float64 { return a - b }}.function(),
		"multiply": operator{onInts: (*big.Int).Mul, onFloats: func(a, b float64) float64 { return a * b }}.function(),
		"divide":   operator{onInts: (*big.Int).Quo, onFloats: func(a, b float64) float64 { return a / b }, divides: true}.function(),
		"modulo":   operator{onInts: (*big.Int).Rem, divides: true}.function(),
		"minimum":  chooser(-1),
		"maximum":  chooser(+1),
	}
}

type operator struct {
	onInts   func(result, a, b *big.Int) *big.Int
	onFloats func(a, b float64) float64
	divides  bool
}

func (o operator) function() *function { return plain(o.apply) }

func (o operator) apply(right, left any) (any, error) {
	a, b, err := toNumbers(left, right)
	switch {
	case err != nil:
		return nil, err
	case o.divides && b.real == 0:
		return nil, refusal("division by zero")
	case (a.whole == nil || b.whole == nil) && o.onFloats == nil:
		return nil, refusal("takes integers only")
	case a.whole == nil || b.whole == nil:
		return o.onFloats(a.real, b.real), nil
	}
	_, leftIsJSON := left.(decimal)
	_, rightIsJSON := right.(decimal)
	isJSON := leftIsJSON || rightIsJSON
	// JSON does not tell 5 from 5.0, so dividing it keeps the fraction.
	if isJSON && o.divides && o.onFloats != nil && new(big.Int).Rem(a.whole, b.whole).Sign() != 0 {
		return o.onFloats(a.real, b.real), nil
	}
	result := o.onInts(new(big.Int), a.whole, b.whole)
	if result.IsInt64() && !isJSON {
		return result.Int64(), nil
	}
	if digits := result.String(); len(digits) <= maxDigits {
		return decimal(digits), nil
	}
	return nil, strconv.ErrRange
}

// chooser gives the operand that lies on one side of the other.
func chooser(side int) *function {
	return plain(func(right, left any) (any, error) {
		a, b, err := toNumbers(left, right)
		if err == nil && a.compare(b) == side {
			return left, nil
		}
		return right, err
	})
}

func toNumbers(left, right any) (a, b numeric, err error) {
	if a, err = toNumber(left, false); err == nil {
		b, err = toNumber(right, false)
	}
	return a, b, err
}

func (n numeric) compare(o numeric) int {
	if n.whole != nil && o.whole != nil {
		return n.whole.Cmp(o.whole)
	}
	return cmp.Compare(n.real, o.real)
}
