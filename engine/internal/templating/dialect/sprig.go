package dialect

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/Masterminds/sprig/v3"
)

const sprigPrefix = "sprig_"

// sprigFunctions is sprig's table, by names without the prefix, made repeatable,
// bounded, and blind to the engine's environment and the network.
func sprigFunctions() map[string]*function {
	table := map[string]*function{}
	for name, fn := range sprig.GenericFuncMap() {
		table[name] = plain(fn)
	}
	each := func(names string, change func(*function)) {
		for name := range strings.FieldsSeq(names) {
			change(table[name])
		}
	}
	guard := func(names string, check func(args []reflect.Value) error) {
		each(names, func(f *function) { f.guard = check })
	}

	delete(table, "getHostByName")
	table["env"] = plain((*run).env)
	table["expandenv"] = plain((*run).expandEnv)
	table["now"] = plain((*run).now)
	table["fail"] = &function{cited: true, fn: reflect.ValueOf(func(string) (string, error) {
		return "", refusal("the template gave up")
	})}
	table["mustFromJson"] = plain(decodeJSON)
	table["fromJson"] = plain(func(s string) any {
		v, _ := decodeJSON(s) // sprig gives nothing for what is not JSON
		return v
	})
	// Sprig gives these in the order of a Go map, which differs each time.
	table["values"] = plain(sortedValues)
	table["keys"] = plain(func(dicts ...map[string]any) []string {
		keys := []string{}
		for _, dict := range dicts {
			keys = append(keys, slices.Sorted(maps.Keys(dict))...)
		}
		return keys
	})
	for _, name := range []string{"merge", "mustMerge", "mergeOverwrite", "mustMergeOverwrite"} {
		table[name] = &function{fn: reflect.ValueOf(copyingSources(table[name].fn)), mutates: true}
	}

	each("set unset", func(f *function) { f.mutates = true })
	each("set unset get hasKey", func(f *function) { f.shallow = true })
	each("toString quote squote", func(f *function) { f.prints = true })
	each("toJson mustToJson toRawJson mustToRawJson toPrettyJson mustToPrettyJson", func(f *function) { f.encodes = true })
	adapt := func(names string, to func(any) any) { each(names, func(f *function) { f.adapt = to }) }
	adapt("toString toStrings quote squote cat join sortAlpha", spell)
	adapt(`add add1 sub div mod mul max min biggest addf add1f subf divf mulf maxf minf ceil floor round
		int int64 float64 slice mustSlice duration`, native)
	adapt("default empty coalesce all any", nativeZero)
	adapt("kindOf kindIs typeOf typeIs typeIsLike", asFloat)
	// The date functions read the clock when given anything but a time.
	each(`now ago date dateInZone date_in_zone htmlDate htmlDateInZone durationRound
		randAlphaNum randAlpha randAscii randNumeric randBytes randInt shuffle uuidv4
		bcrypt htpasswd encryptAES genPrivateKey genCA genCAWithKey
		genSelfSignedCert genSelfSignedCertWithKey genSignedCert genSignedCertWithKey`,
		func(f *function) { f.impure = true })

	guard("until untilStep", guardSequence)
	guard("seq", func(args []reflect.Value) error {
		if len(args) == 3 { // from, step, to
			args = []reflect.Value{args[0], args[2], args[1]}
		}
		return guardSequence(args)
	})
	guard("indent nindent", guardIndent)
	guard("replace", guardReplace)
	guard("split splitn splitList", guardSplit)
	guard("join", guardJoin)
	guard("repeat", func(args []reflect.Value) error {
		return checkBytes(float64(args[0].Int()), float64(args[1].Len()))
	})
	guard("randAlphaNum randAlpha randAscii randNumeric randBytes", func(args []reflect.Value) error {
		if args[0].Int() > maxItems {
			return refusef("gives at most %d characters", maxItems)
		}
		return nil
	})
	guard("wrapWith", func(args []reflect.Value) error {
		return checkBytes(float64(args[2].Len())/float64(max(1, args[0].Int())), float64(args[1].Len()))
	})
	guard("regexFindAll mustRegexFindAll regexSplit mustRegexSplit", func(args []reflect.Value) error {
		return checkMatches(args[0].String(), args[1].String(), "")
	})
	guard("regexReplaceAll mustRegexReplaceAll regexReplaceAllLiteral mustRegexReplaceAllLiteral", func(args []reflect.Value) error {
		return checkMatches(args[0].String(), args[1].String(), args[2].String())
	})
	guard("uniq mustUniq", func(args []reflect.Value) error {
		const most = 10_000 // it compares each item with each other
		if args[0].Kind() == reflect.Slice && args[0].Len() > most {
			return refusef("takes at most %d items", most)
		}
		return nil
	})
	return table
}

type mergeFunc = func(into map[string]any, from ...map[string]any) (any, error)

// copyingSources merges copies. Merging a map that holds the destination would
// make a cycle, which the same call could then follow until the stack overflows.
func copyingSources(merge reflect.Value) mergeFunc {
	return func(into map[string]any, from ...map[string]any) (any, error) {
		args := []reflect.Value{reflect.ValueOf(into)}
		for _, m := range from {
			args = append(args, reflect.ValueOf(rebuildMap(m, nil)))
		}
		return protect(merge, args)
	}
}

// merger gives one of sprig's merge functions another name.
func merger(name string) func(into, from map[string]any) (any, error) {
	return func(into, from map[string]any) (any, error) {
		return protect(sprigTable()[name].fn, []reflect.Value{reflect.ValueOf(into), reflect.ValueOf(from)})
	}
}
