package jobspec

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/google/uuid"
	"github.com/hashicorp/go-cty-funcs/cidr"
	"github.com/hashicorp/go-cty-funcs/crypto"
	"github.com/hashicorp/go-cty-funcs/encoding"
	"github.com/hashicorp/go-cty-funcs/filesystem"
	ctyuuid "github.com/hashicorp/go-cty-funcs/uuid"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	yaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// unstableFunctions are refused, each with advice.
var unstableFunctions = map[string]string{
	"bcrypt":    "Hash the password once, and give the hash as a variable.",
	"timestamp": "Give the time as a variable.",
}

// pureFunctions are those that are the same for every file.
var pureFunctions = sync.OnceValue(func() *hcl.EvalContext {
	return &hcl.EvalContext{Functions: map[string]function.Function{
		"abs":             stdlib.AbsoluteFunc,
		"base64decode":    encoding.Base64DecodeFunc,
		"base64encode":    encoding.Base64EncodeFunc,
		"basename":        filesystem.BasenameFunc,
		"can":             tryfunc.CanFunc,
		"ceil":            stdlib.CeilFunc,
		"chomp":           stdlib.ChompFunc,
		"chunklist":       stdlib.ChunklistFunc,
		"cidrhost":        cidr.HostFunc,
		"cidrnetmask":     cidr.NetmaskFunc,
		"cidrsubnet":      cidr.SubnetFunc,
		"cidrsubnets":     cidr.SubnetsFunc,
		"coalesce":        stdlib.CoalesceFunc,
		"coalescelist":    stdlib.CoalesceListFunc,
		"compact":         stdlib.CompactFunc,
		"concat":          stdlib.ConcatFunc,
		"contains":        stdlib.ContainsFunc,
		"convert":         typeexpr.ConvertFunc,
		"csvdecode":       bounded(stdlib.CSVDecodeFunc, decodedSize),
		"dirname":         filesystem.DirnameFunc,
		"distinct":        bounded(stdlib.DistinctFunc, distinctSize),
		"element":         stdlib.ElementFunc,
		"endswith":        predicate(strings.HasSuffix),
		"flatten":         stdlib.FlattenFunc,
		"floor":           stdlib.FloorFunc,
		"format":          bounded(stdlib.FormatFunc, formatSize),
		"formatdate":      stdlib.FormatDateFunc,
		"formatlist":      bounded(stdlib.FormatListFunc, formatListSize),
		"indent":          bounded(stdlib.IndentFunc, indentSize),
		"index":           stdlib.IndexFunc,
		"join":            bounded(stdlib.JoinFunc, joinSize),
		"jsondecode":      bounded(stdlib.JSONDecodeFunc, decodedSize),
		"jsonencode":      stdlib.JSONEncodeFunc,
		"keys":            stdlib.KeysFunc,
		"length":          stdlib.LengthFunc,
		"log":             stdlib.LogFunc,
		"lookup":          stdlib.LookupFunc,
		"lower":           stdlib.LowerFunc,
		"max":             stdlib.MaxFunc,
		"md5":             crypto.Md5Func,
		"merge":           stdlib.MergeFunc,
		"min":             stdlib.MinFunc,
		"parseint":        bounded(stdlib.ParseIntFunc, digitsSize),
		"pathexpand":      filesystem.PathExpandFunc,
		"pow":             stdlib.PowFunc,
		"range":           stdlib.RangeFunc,
		"regex":           stdlib.RegexFunc,
		"regex_replace":   bounded(stdlib.RegexReplaceFunc, regexReplaceSize),
		"regexall":        bounded(stdlib.RegexAllFunc, regexAllSize),
		"replace":         bounded(stdlib.ReplaceFunc, replaceSize),
		"reverse":         stdlib.ReverseListFunc,
		"rsadecrypt":      crypto.RsaDecryptFunc,
		"setintersection": stdlib.SetIntersectionFunc,
		"setproduct":      bounded(stdlib.SetProductFunc, productSize),
		"setsubtract":     stdlib.SetSubtractFunc,
		"setunion":        stdlib.SetUnionFunc,
		"sha1":            crypto.Sha1Func,
		"sha256":          crypto.Sha256Func,
		"sha512":          crypto.Sha512Func,
		"signum":          stdlib.SignumFunc,
		"slice":           stdlib.SliceFunc,
		"sort":            stdlib.SortFunc,
		"split":           bounded(stdlib.SplitFunc, splitSize),
		"startswith":      predicate(strings.HasPrefix),
		"strcontains":     predicate(strings.Contains),
		"strlen":          stdlib.StrlenFunc,
		"strrev":          stdlib.ReverseFunc,
		"substr":          stdlib.SubstrFunc,
		"timeadd":         stdlib.TimeAddFunc,
		"title":           stdlib.TitleFunc,
		"tobool":          stdlib.MakeToFunc(cty.Bool),
		"tolist":          stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)),
		"tomap":           stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
		"tonumber":        stdlib.MakeToFunc(cty.Number),
		"toset":           stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)),
		"tostring":        stdlib.MakeToFunc(cty.String),
		"trim":            stdlib.TrimFunc,
		"trimprefix":      stdlib.TrimPrefixFunc,
		"trimspace":       stdlib.TrimSpaceFunc,
		"trimsuffix":      stdlib.TrimSuffixFunc,
		"try":             tryfunc.TryFunc,
		"upper":           stdlib.UpperFunc,
		"urlencode":       encoding.URLEncodeFunc,
		"uuidv5":          ctyuuid.V5Func,
		"values":          stdlib.ValuesFunc,
		"yamldecode":      bounded(yaml.YAMLDecodeFunc, yamlSize),
		"yamlencode":      yaml.YAMLEncodeFunc,
		"zipmap":          stdlib.ZipmapFunc,
	}}
})

// stringFunction makes a function of so many strings.
func stringFunction(arity int, result cty.Type, impl func(args []string) (cty.Value, error)) function.Function {
	params := make([]function.Parameter, arity)
	for i := range params {
		params[i] = function.Parameter{Name: "string", Type: cty.String}
	}
	return function.New(&function.Spec{
		Params: params,
		Type:   function.StaticReturnType(result),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			texts := make([]string, len(args))
			for i, arg := range args {
				texts[i] = arg.AsString()
			}
			return impl(texts)
		},
	})
}

func predicate(test func(s, part string) bool) function.Function {
	return stringFunction(2, cty.Bool, func(args []string) (cty.Value, error) { return cty.BoolVal(test(args[0], args[1])), nil })
}

// stableUUID is uuidv4 for one evaluation of one expression. Its results follow
// from the file, its variables and the place of the call, so reading the same
// job again changes nothing.
func stableUUID(seed [32]byte, s site) function.Function {
	origin := fmt.Appendf(seed[:], "%d", s.expr.syntax.Range().Start.Byte)
	for turn := s.scope; turn != nil; turn = turn.parent {
		origin = fmt.Appendf(origin, "/%d", turn.index)
	}
	calls := 0
	return stringFunction(0, cty.String, func([]string) (cty.Value, error) {
		calls++
		return cty.StringVal(uuid.NewHash(sha256.New(), uuid.Nil, fmt.Appendf(origin, "#%d", calls), 4).String()), nil
	})
}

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
		huge = huge || hugeNumberText(arg) && strings.Trim(arg.AsString(), "0123456789.+-eEpP") == ""
	}
	for _, verb := range formatVerb().FindAllStringSubmatch(args[0].AsString(), -1) {
		width, _ := strconv.ParseFloat(verb[1], 64)
		precision, _ := strconv.ParseFloat(verb[2], 64)
		if size += width + precision; verb[3] != "" {
			size += largest
		}
		if huge && strings.Contains("bdoxXeEfgG", verb[4]) {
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

// fileFunctions are those that take paths from the job file's folder.
func fileFunctions(d *disk) map[string]function.Function {
	ofPath := func(result cty.Type, impl func(path string) (cty.Value, error)) function.Function {
		return stringFunction(1, result, func(args []string) (cty.Value, error) { return impl(args[0]) })
	}
	return map[string]function.Function{
		"abspath": ofPath(cty.String, func(path string) (cty.Value, error) {
			return cty.StringVal(filepath.ToSlash(d.abs(path))), nil
		}),
		"file": ofPath(cty.String, func(path string) (cty.Value, error) {
			content, err := d.read(path)
			if err == nil && strings.ToValidUTF8(content, "") != content {
				err = errors.New("the file is not UTF-8 text; filebase64 reads any file")
			}
			return cty.StringVal(content), err
		}),
		"filebase64": ofPath(cty.String, func(path string) (cty.Value, error) {
			content, err := d.read(path)
			return cty.StringVal(base64.StdEncoding.EncodeToString([]byte(content))), err
		}),
		"fileexists": d.remembered("fileexists", 1, cty.Bool, filesystem.MakeFileExistsFunc),
		"fileset":    d.remembered("fileset", 2, cty.Set(cty.String), filesystem.MakeFileSetFunc),
	}
}
