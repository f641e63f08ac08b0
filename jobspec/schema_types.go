package jobspec

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// valueType is the type of an argument: one of these, or choices as "a|b".
type valueType string

const (
	typeText     valueType = "text" // a string that may use run-time variables
	typeTexts    valueType = "texts"
	typeAny      valueType = "any"
	typeName     valueType = "name" // a string that must be known on loading, as must all below
	typeNames    valueType = "names"
	typeFixed    valueType = "fixed"  // a name in which Nomad lets "${x}" through
	typeNumber   valueType = "number" // whole
	typeNumbers  valueType = "numbers"
	typeBool     valueType = "bool"
	typeDuration valueType = "duration" // held as nanoseconds
	typeSignal   valueType = "signal"
)

func (t valueType) allowsRuntime() bool { return t == typeText || t == typeTexts || t == typeAny }

// convert checks a value that is not null, and brings it to the type's one
// form. An empty choice, signal or duration becomes null. Lists stay tuples.
func (t valueType) convert(v cty.Value) (cty.Value, error) {
	if !v.IsKnown() && v.Type() == cty.DynamicPseudoType {
		return v, nil
	}
	switch t {
	case typeAny:
		return v, nil
	case typeText, typeName, typeFixed:
		return primitive(v, cty.String)
	case typeTexts, typeNames:
		return convertList(v, typeText)
	case typeNumbers:
		return convertList(v, typeNumber)
	case typeBool:
		return primitive(v, cty.Bool)
	case typeNumber:
		return wholeNumber(v)
	}
	if t == typeDuration && v.Type() == cty.Number {
		if v.LessThan(cty.Zero).True() {
			return cty.NilVal, errors.New("a duration cannot be negative")
		}
		return wholeNumber(v)
	}
	v, err := primitive(v, cty.String)
	if err != nil {
		return cty.NilVal, err
	}
	switch text := v.AsString(); {
	case text == "":
		return cty.NullVal(cty.String), nil
	case t == typeDuration:
		d, err := ParseDuration(text)
		return cty.NumberIntVal(int64(d)), err
	case t == typeSignal:
		name, err := ParseSignal(text)
		return cty.StringVal(name), err
	default:
		return choose(text, strings.Split(string(t), "|"))
	}
}

func choose(text string, choices []string) (cty.Value, error) {
	for _, c := range choices {
		if strings.EqualFold(c, text) {
			return cty.StringVal(c), nil
		}
	}
	message := fmt.Sprintf("%q is not one of %s", text, strings.Join(choices, ", "))
	if guess := new(report).closest(text, slices.Values(choices)); guess != "" {
		message += fmt.Sprintf("; did you mean %q?", guess)
	}
	return cty.NilVal, errors.New(message)
}

// primitive converts among strings, numbers and bools. Its errors never hold the value.
func primitive(v cty.Value, want cty.Type) (cty.Value, error) {
	if v.Type() == want {
		return v, nil
	}
	if want == cty.Number && hugeNumberText(v) {
		return cty.NilVal, errors.New("a number is required")
	}
	if want == cty.Bool && v.IsKnown() && v.Type() != cty.Bool {
		// Nomad reads 0 and 1 as bools, with or without quotes.
		if text, err := convert.Convert(v, cty.String); err == nil {
			v = text
		}
	}
	converted, err := convert.Convert(v, want)
	switch {
	case err == nil:
		return converted, nil
	case v.Type().IsPrimitiveType():
		return cty.NilVal, fmt.Errorf("a %s is required", want.FriendlyName())
	}
	return cty.NilVal, fmt.Errorf("a %s is required, not %s", want.FriendlyName(), describe(v))
}

func wholeNumber(v cty.Value) (cty.Value, error) {
	v, err := primitive(v, cty.Number)
	if err != nil {
		return v, err
	}
	if _, accuracy := v.AsBigFloat().Int64(); accuracy != big.Exact {
		return cty.NilVal, errors.New("a whole number of at most 18 digits is required")
	}
	return v, nil
}

func convertList(v cty.Value, element valueType) (cty.Value, error) {
	if !isList(v) {
		return cty.NilVal, fmt.Errorf("a list is required, not %s", describe(v))
	}
	if !v.IsKnown() {
		return v, nil
	}
	items := v.AsValueSlice()
	for i, item := range items {
		if item.IsNull() {
			return cty.NilVal, fmt.Errorf("element %d is null", i+1)
		}
		var err error
		if items[i], err = element.convert(item); err != nil {
			return cty.NilVal, fmt.Errorf("element %d: %w", i+1, err)
		}
	}
	return cty.TupleVal(items), nil
}

func isList(v cty.Value) bool {
	t := v.Type()
	return t.IsTupleType() || t.IsListType() || t.IsSetType()
}

func isMap(v cty.Value) bool { return v.Type().IsObjectType() || v.Type().IsMapType() }

func describe(v cty.Value) string {
	switch {
	case v.IsNull():
		return "null"
	case isList(v):
		return "a list"
	case isMap(v):
		return "a map"
	}
	return "a " + v.Type().FriendlyName()
}

// clause ends an error's text as a sentence.
func clause(err error) string {
	if text := err.Error(); strings.HasSuffix(text, "?") || strings.HasSuffix(text, ".") {
		return text
	}
	return err.Error() + "."
}
