package dialect

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// dataFunctions work on lists and maps.
func dataFunctions() map[string]*function {
	counting := func(holds func(found, all int) bool) *function {
		return plain(func(r *run, needles, list any) (bool, error) {
			items, err := listItems(needles)
			found := 0
			for i := 0; i < len(items) && err == nil; i++ {
				if in(list, items[i]) {
					found++
				}
				err = r.step()
			}
			return holds(found, len(items)), err
		})
	}
	return map[string]*function{
		"in":             plain(in),
		"contains":       plain(func(needle, list any) bool { return in(list, needle) }),
		"containsAll":    counting(func(found, all int) bool { return found == all }),
		"containsAny":    counting(func(found, _ int) bool { return found > 0 }),
		"containsNone":   counting(func(found, _ int) bool { return found == 0 }),
		"containsNotAll": counting(func(found, all int) bool { return found < all }),

		"loop":       plain(loop),
		"byKey":      plain(byKey),
		"byTag":      plain(byTag),
		"byPort":     plain(byPort),
		"byMeta":     plain(byMeta),
		"explode":    plain(explode),
		"explodeMap": plain(explodeMap),
		"scratch":    {fn: reflect.ValueOf((*run).pad), shallow: true},

		"mergeMap":             {fn: reflect.ValueOf(merger("mustMerge")), mutates: true},
		"mergeMapWithOverride": {fn: reflect.ValueOf(merger("mustMergeOverwrite")), mutates: true},
	}
}

func listItems(list any) ([]any, error) {
	rv := reflect.ValueOf(list)
	if list == nil {
		return nil, nil
	}
	if rv.Kind() != reflect.Slice {
		return nil, refusef("needs a list, not %s", describe(list))
	}
	items := make([]any, rv.Len())
	for i := range items {
		items[i] = rv.Index(i).Interface()
	}
	return items, nil
}

// in reports whether needle is an item of a list, or a part of a string.
func in(list, needle any) bool {
	if l, n := reflect.ValueOf(list), reflect.ValueOf(needle); l.Kind() == reflect.String {
		return n.Kind() == reflect.String && strings.Contains(l.String(), n.String())
	}
	items, _ := listItems(list)
	return slices.ContainsFunc(items, func(item any) bool {
		same, _ := equal(item, needle)
		return same
	})
}

// loop counts from zero, or from its first argument, to just before its last.
func loop(first any, rest ...any) ([]int64, error) {
	if len(rest) > 1 {
		return nil, refusal("takes one or two numbers")
	}
	bounds := []int64{0}
	for _, arg := range append([]any{first}, rest...) {
		n, err := toNumber(arg, true)
		if err != nil || n.whole == nil || !n.whole.IsInt64() {
			return nil, refusal("takes integers only")
		}
		bounds = append(bounds, n.whole.Int64())
	}
	from, to := bounds[len(bounds)-2], bounds[len(bounds)-1]
	if err := checkItems(float64(to) - float64(from)); err != nil {
		return nil, err
	}
	list := []int64{}
	for i := from; i < to; i++ {
		list = append(list, i)
	}
	return list, nil
}

func byKey(pairs []pair) map[string]map[string]pair {
	groups := map[string]map[string]pair{}
	for _, p := range pairs {
		top, rest, _ := strings.Cut(p.Key, "/")
		if rest == "" {
			continue
		}
		if groups[top] == nil {
			groups[top] = map[string]pair{}
		}
		p.Key = rest
		groups[top][rest] = p
	}
	return groups
}

func byTag(services any) (map[string][]any, error) {
	items, err := listItems(services)
	groups := map[string][]any{}
	for _, item := range items {
		var tags []string
		switch item := item.(type) {
		case instance:
			tags = item.Tags
		case registration:
			tags = item.Tags
		case catalogEntry:
			tags = item.Tags
		default:
			return nil, refusal("needs a list of services")
		}
		for _, tag := range tags {
			groups[tag] = append(groups[tag], item)
		}
	}
	return groups, err
}

func byPort(services any) (map[int][]any, error) {
	items, err := listItems(services)
	groups := map[int][]any{}
	for _, item := range items {
		switch s := item.(type) {
		case instance:
			groups[s.Port] = append(groups[s.Port], s)
		case registration:
			groups[s.Port] = append(groups[s.Port], s)
		default:
			return nil, refusal("needs a list of instances")
		}
	}
	return groups, err
}

var notInGroupName = regexp.MustCompile(`[^\w-]`)

// byMeta groups services by the values of some meta keys, joined by "_". A key
// that ends in "|int" is padded with zeros, so that groups sort by number.
func byMeta(keys string, services []instance) (map[string][]instance, error) {
	groups := map[string][]instance{}
	for _, s := range services {
		var parts []string
		for key := range strings.SplitSeq(keys, ",") {
			key, numeric := strings.CutSuffix(strings.TrimSpace(key), "|int")
			value := s.ServiceMeta[key]
			switch {
			case numeric && value == "":
				value = "00000"
			case numeric:
				n, err := strconv.Atoi(value)
				if err != nil {
					return nil, err
				}
				value = fmt.Sprintf("%05d", n)
			case value == "":
				value = "_no_" + key + "_"
			}
			parts = append(parts, notInGroupName.ReplaceAllString(value, "_"))
		}
		name := strings.Join(parts, "_")
		groups[name] = append(groups[name], s)
	}
	return groups, nil
}

func explode(pairs []pair) (map[string]any, error) {
	flat := make(map[string]any, len(pairs))
	for _, p := range pairs {
		flat[p.Key] = p.Value
	}
	return explodeMap(flat)
}

// explodeMap nests a map at the slashes in its keys.
func explodeMap(flat map[string]any) (map[string]any, error) {
	root := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(flat)) {
		if strings.Count(key, "/") > maxDepth {
			return nil, refusef("a key has more than %d parts", maxDepth)
		}
		at, path := root, strings.Split(key, "/")
		for _, name := range path[:len(path)-1] {
			if _, ok := at[name]; !ok {
				at[name] = map[string]any{}
			}
			var ok bool
			if at, ok = at[name].(map[string]any); !ok {
				return nil, refusal("a key is both a value and a folder")
			}
		}
		if name := path[len(path)-1]; name != "" {
			at[name] = rebuild(flat[key], nil)
		}
	}
	return root, nil
}

// rebuild copies the lists and maps in v, giving every map string keys. If leaf
// is not nil, it replaces all other values.
func rebuild(v any, leaf func(any) any) any {
	switch v := v.(type) {
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = rebuild(item, leaf)
		}
		return list
	case map[string]any:
		return rebuildMap(v, leaf)
	case map[any]any:
		return rebuildMap(v, leaf)
	case variableItems:
		return v.ItemsMap()
	}
	if leaf != nil {
		return leaf(v)
	}
	return v
}

// loosen turns any map into a map of any values.
func loosen(v any) any {
	if items, ok := v.(variableItems); ok {
		return items.ItemsMap()
	}
	rv := reflect.ValueOf(v)
	if rv.Kind() != reflect.Map {
		return v
	}
	m := make(map[string]any, rv.Len())
	for key, item := range rv.Seq2() {
		m[fmt.Sprint(key)] = item.Interface()
	}
	return m
}

func rebuildMap[K comparable](in map[K]any, leaf func(any) any) map[string]any {
	out := make(map[string]any, len(in))
	for key, item := range in {
		out[fmt.Sprint(key)] = rebuild(item, leaf)
	}
	return out
}

// scratch is storage for the length of one render. Its setters return the
// empty string, so that calling them prints nothing.
type scratch struct{ values map[string]any }

func (r *run) pad() *scratch {
	if r.scratch == nil {
		r.scratch = &scratch{map[string]any{}}
	}
	return r.scratch
}

func (s *scratch) Key(name string) bool {
	_, ok := s.values[name]
	return ok
}

func (s *scratch) Get(name string) any { return s.values[name] }

func (s *scratch) Set(name string, v any) string {
	s.values[name] = v
	return ""
}

func (s *scratch) SetX(name string, v any) string {
	if !s.Key(name) {
		s.values[name] = v
	}
	return ""
}

func (s *scratch) MapSet(name, key string, v any) (string, error) {
	m, err := s.mapAt(name)
	if err == nil {
		m[key] = v
	}
	return "", err
}

func (s *scratch) MapSetX(name, key string, v any) (string, error) {
	m, err := s.mapAt(name)
	if _, ok := m[key]; !ok && err == nil {
		m[key] = v
	}
	return "", err
}

func (s *scratch) MapValues(name string) []any {
	m, ok := s.values[name].(map[string]any)
	if !ok {
		return nil
	}
	return sortedValues(m)
}

func (s *scratch) mapAt(name string) (map[string]any, error) {
	s.SetX(name, map[string]any{})
	m, ok := s.values[name].(map[string]any)
	if !ok {
		return nil, refusal("the entry is not a map")
	}
	return m, nil
}

func sortedValues(m map[string]any) []any {
	values := make([]any, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
