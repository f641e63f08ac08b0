package jobspec

import (
	"encoding/base64"
	"errors"
	"path/filepath"
	"strings"
	"sync"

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

// bcryptStandIn lets the rest of a job be checked. The job is never run.
var bcryptStandIn = function.New(&function.Spec{
	Params:   []function.Parameter{{Name: "string", Type: cty.String}},
	VarParam: &function.Parameter{Name: "cost", Type: cty.Number},
	Type:     function.StaticReturnType(cty.String),
	Impl:     func([]cty.Value, cty.Type) (cty.Value, error) { return cty.StringVal("<bcrypt>"), nil },
})

// pureFunctions are those that are the same for every file.
var pureFunctions = sync.OnceValue(func() *hcl.EvalContext {
	return &hcl.EvalContext{Functions: map[string]function.Function{
		"abs":             stdlib.AbsoluteFunc,
		"base64decode":    encoding.Base64DecodeFunc,
		"base64encode":    encoding.Base64EncodeFunc,
		"basename":        filesystem.BasenameFunc,
		"bcrypt":          bcryptStandIn,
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
		"convert":         bounded(typeexpr.ConvertFunc, convertSize),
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
