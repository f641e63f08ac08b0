package dialect

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"
)

// unset stands for a name of Nomad's that has no value here, or for what was computed
// from one. It compares and tests as it would if the name were empty, but cannot be printed.
type unset struct {
	name  string
	value any
}

func (u unset) refuse() Error {
	e := noValue(missing{"env " + strconv.Quote(u.name)}, nil)
	e.Unset = true
	return e
}

// orUnset returns value, which was made with "" for a name that is not set.
func (r *run) orUnset(name string, value any) any {
	root, _, dotted := strings.Cut(name, ".")
	known := dotted && (root == "attr" || root == "node" || root == "meta") || r.in.Unset != nil && r.in.Unset(name)
	if !known || r.in.AllowMissingKeys || r.in.AllowUnset {
		return value
	}
	return unset{name, value}
}

// choosers are the functions whose result is one of their arguments, or is looked up by one.
var choosers = []string{"sprig_default", "sprig_coalesce", "sprig_ternary", "sprig_get", "sprig_dig", "index", "envOrDefault", "keyOrDefault"}

// callWithUnset makes a call whose argument at is unset, and passes that on to the result.
func (r *run) callWithUnset(n parse.Node, name string, f *function, args []operand, at int) (any, error) {
	first, _ := args[at].value.(unset)
	if f.mutates || f.source != nil && f.source.affectsQuery(at, len(args)) {
		return nil, first.refuse()
	}
	bare := slices.Clone(args)
	for i, arg := range args {
		if u, ok := arg.value.(unset); ok {
			bare[i].value = u.value
		}
	}
	v, err := r.call(n, name, f, bare)
	if err != nil || isUnknown(v) {
		return v, err
	}
	if slices.Contains(choosers, name) {
		chosen := v
		if name == "sprig_default" && !truth(args[len(args)-1].value) {
			args = args[:1]
		}
		for _, arg := range args {
			if !reflect.DeepEqual(present(arg.value), present(v)) {
				continue
			}
			if _, ok := arg.value.(unset); !ok {
				return v, nil
			}
			chosen = arg.value
		}
		return chosen, nil
	}
	switch rv := reflect.ValueOf(present(v)); {
	case rv.Kind() == reflect.Bool || !rv.IsValid():
		return v, nil
	case (rv.Kind() == reflect.Slice || rv.Kind() == reflect.Map) && rv.Len() > 0:
		// Its items would not carry the mark.
		given := false
		eachText(v, func(_ any, text string) { given = given || text != "" })
		if given {
			return nil, first.refuse()
		}
	}
	return unset{first.name, present(v)}, nil
}

func isUnset(a operand) bool {
	_, is := a.value.(unset)
	return is
}
