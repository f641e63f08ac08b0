package jobspec

import (
	"strings"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"
	"golang.org/x/text/unicode/norm"
)

// HCL puts every string in Unicode's normal form C, which would make another password
// of one that is not in it. So such a value passes through expressions with its bytes
// escaped as private-use characters, which that form leaves alone.
const firstEscape = 0x10FF00

var ruleValueWouldBeAltered = NewRule("value-would-be-altered", "Value would be altered")

func isEscape(c rune) bool { return firstEscape+utf8.RuneSelf <= c && c <= firstEscape+0xFF }

// needsEscape reports whether a text would not come back whole, alone or after another.
func needsEscape(text string) bool {
	return text != "" && (!utf8.ValidString(text) || !norm.NFC.IsNormalString(text) ||
		!norm.NFC.PropertiesString(text).BoundaryBefore() || strings.ContainsFunc(text, isEscape))
}

func anyNeedsEscape(values map[string]string) bool {
	for _, text := range values {
		if needsEscape(text) {
			return true
		}
	}
	return false
}

// unaltered returns a dispatched value as a view takes it. Only config and env can undo an
// escape, so it is an error for any other argument to use a value that needs one.
func (v *variables) unaltered(name, text string) string {
	switch {
	case !needsEscape(text) || v.view == forProcess || len(v.open) == 0:
	case v.view == forVerbatim:
		return escape(text)
	default:
		v.report.errorf(v.open[0].rng, ruleValueWouldBeAltered, "The dispatched value of %s is not in Unicode's normal form C, so only config and env can use it.", name)
	}
	return text
}

func escape(text string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		if b < utf8.RuneSelf {
			out.WriteByte(b)
		} else {
			out.WriteRune(firstEscape + rune(b))
		}
	}
	return out.String()
}

// unescape returns the text of a string from [decoder.verbatim].
func (r *resolution) unescape(text string) string {
	if r == nil || !r.escapes {
		return text
	}
	var out strings.Builder
	for _, c := range text {
		if isEscape(c) {
			out.WriteByte(byte(c - firstEscape))
		} else {
			out.WriteRune(c)
		}
	}
	return out.String()
}

// verbatim takes the value of an argument of config or env, and returns it with the
// variables of Instance.Env and the dispatched meta escaped. It is an error if that changes more
// than their form, as when one is hashed or encoded: neither result would then be the right one.
func (d *decoder) verbatim(a *attr, plain cty.Value) cty.Value {
	if d.resolved == nil || !d.resolved.escapes || !a.runtime || !plain.IsWhollyKnown() {
		return plain
	}
	escaped, ok := d.variables(forVerbatim).attribute(a)
	if !ok {
		return plain
	}
	normal, _ := cty.Transform(escaped, func(_ cty.Path, v cty.Value) (cty.Value, error) {
		if v.Type() == cty.String && v.IsKnown() && !v.IsNull() {
			return cty.StringVal(d.resolved.unescape(v.AsString())), nil
		}
		return v, nil
	})
	if !normal.RawEquals(plain) {
		d.errorf(a.rng, ruleValueWouldBeAltered, "%s computes with a variable that is not in Unicode's normal form C. Compute the value in its template instead.", a.name)
		return plain
	}
	return escaped
}
