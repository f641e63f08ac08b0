package jobspec

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// bounded guards a function whose result or running time can be far larger than
// its arguments. estimate sees arguments that are known and not null.
func bounded(f function.Function, estimate func(args []cty.Value) float64) function.Function {
	open := func(p function.Parameter) function.Parameter {
		p.AllowUnknown, p.AllowDynamicType = true, true
		return p
	}
	spec := &function.Spec{
		Type: function.StaticReturnType(cty.DynamicPseudoType),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			for _, arg := range args {
				if !arg.IsKnown() {
					return cty.DynamicVal, nil
				}
			}
			if estimate(args) > maxValueSize {
				return cty.NilVal, fmt.Errorf("the result would be too large: %w", errValueTooLarge)
			}
			return f.Call(args)
		},
	}
	for _, p := range f.Params() {
		spec.Params = append(spec.Params, open(p))
	}
	if p := f.VarParam(); p != nil {
		spec.VarParam = new(open(*p))
	}
	return function.New(spec)
}

const tooLarge = maxValueSize + 1

func sizeOf(v cty.Value) float64 {
	size := 0
	if measure(v, 0, &size) != nil {
		return tooLarge
	}
	return float64(size)
}

// lengthOf counts a value that is not a list as one.
func lengthOf(v cty.Value) float64 {
	if v.IsNull() || !isList(v) {
		return 1
	}
	return float64(v.LengthInt())
}

func convertSize(args []cty.Value) float64 {
	if hashesHugeNumber(args[0], typeexpr.TypeConstraintFromVal(args[1])) {
		return tooLarge
	}
	return 0
}

func productSize(args []cty.Value) float64 {
	size := float64(elementSize * (1 + len(args)))
	for _, arg := range args {
		size *= lengthOf(arg)
	}
	return size
}

// distinctSize bounds time, as distinct compares every pair.
func distinctSize(args []cty.Value) float64 { return lengthOf(args[0]) * lengthOf(args[0]) }

// digitsSize bounds time, as reading a long number is quadratic.
func digitsSize(args []cty.Value) float64 { return sizeOf(args[0]) * sizeOf(args[0]) }

func indentSize(args []cty.Value) float64 {
	spaces, _ := args[0].AsBigFloat().Float64()
	return spaces * float64(1+strings.Count(args[1].AsString(), "\n"))
}

func joinSize(args []cty.Value) (size float64) {
	for _, list := range args[1:] {
		size += lengthOf(list) * float64(len(args[0].AsString()))
	}
	return size
}

func splitSize(args []cty.Value) float64 {
	return float64(strings.Count(args[1].AsString(), args[0].AsString())) * elementSize
}

func replaceSize(args []cty.Value) float64 {
	return float64(strings.Count(args[0].AsString(), args[1].AsString())) * float64(len(args[2].AsString()))
}

// matches counts up to the limit on elements. The function itself reports a bad pattern.
func matches(pattern, text cty.Value) (count, groups float64) {
	re, err := regexp.Compile(pattern.AsString())
	if err != nil {
		return 0, 0
	}
	found := 0
	re.ReplaceAllStringFunc(text.AsString(), func(string) string { found++; return "" })
	return float64(found), float64(re.NumSubexp())
}

func regexReplaceSize(args []cty.Value) float64 {
	count, _ := matches(args[1], args[0])
	replacement := args[2].AsString()
	return count*float64(len(replacement)) + float64(strings.Count(replacement, "$"))*sizeOf(args[0])
}

func regexAllSize(args []cty.Value) float64 {
	count, groups := matches(args[0], args[1])
	return count*(1+groups)*elementSize + groups*sizeOf(args[1])
}

var formatVerb = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`%[-+# 0]*(\d*)(?:\.(\d*))?(\[\d+\])?([a-zA-Z%])`)
})

// formatSize adds up widths and precisions, and arguments that are used again by index.
func formatSize(args []cty.Value) float64 {
	size, largest, huge := sizeOf(args[0]), 0.0, false
	for _, arg := range args[1:] {
		largest = max(largest, sizeOf(arg)/max(1, lengthOf(arg)))
		huge = huge || hugeNumberText(arg)
	}
	for _, verb := range formatVerb().FindAllStringSubmatch(args[0].AsString(), -1) {
		width, _ := strconv.ParseFloat(verb[1], 64)
		precision, _ := strconv.ParseFloat(verb[2], 64)
		if size += width + precision; verb[3] != "" {
			size += largest
		}
		if huge && strings.ContainsAny(verb[4], "bdoxXeEfgG") {
			return tooLarge
		}
	}
	return size
}

func formatListSize(args []cty.Value) float64 {
	rows, row := 1.0, formatSize(args)
	for _, arg := range args[1:] {
		if rows = max(rows, lengthOf(arg)); !isList(arg) {
			row += sizeOf(arg)
		}
	}
	return rows * row
}

// decodedSize bounds the elements of a document, and how deep its brackets go.
func decodedSize(args []cty.Value) (size float64) {
	depth, quoted, escaped := 0, false, false
	for _, c := range []byte(args[0].AsString()) {
		switch {
		case escaped:
			escaped = false
		case quoted || c == '"':
			escaped, quoted = c == '\\', quoted != (c == '"')
		case c == '[' || c == '{':
			if depth++; depth > maxDepth {
				return tooLarge
			}
		case c == ']' || c == '}':
			depth = max(0, depth-1)
		case c == ',' || c == '\n':
			size += elementSize
		}
	}
	return size
}

// yamlSize also allows for what nests without brackets, and for aliases: with n
// anchors that each use a aliases, a document can grow a^n times.
func yamlSize(args []cty.Value) float64 {
	text := args[0].AsString()
	openers := strings.Count(text, "[") + strings.Count(text, "{") + strings.Count(text, "- ") + strings.Count(text, "? ")
	growth, aliases := 1.0, 0.0
	for word := range strings.FieldsFuncSeq(text, func(c rune) bool { return strings.ContainsRune(" \t\r\n[]{},:", c) }) {
		switch {
		case len(word) > 1 && word[0] == '&':
			growth, aliases = growth*(1+aliases), 0
		case len(word) > 1 && word[0] == '*':
			aliases++
		}
	}
	return max(decodedSize(args), float64(openers)*4*elementSize, growth*(1+aliases)*elementSize)
}
