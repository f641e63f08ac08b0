package dialect

import (
	"math"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// The limits on a template, all far above real use. docs/templates.md lists them.
const (
	maxText    = 4 << 20 // bytes of a template's text
	maxActions = 20_000
	maxNesting = 1000 // nodes within nodes; a block takes two

	maxBytes     = 16 << 20  // of the output, and of any one value
	maxItems     = 100_000   // in a list that a function makes up
	maxDepth     = 200       // of lists and maps within each other
	maxAllocated = 512 << 20 // bytes of all values and output together
	maxCalls     = 100       // templates that call templates
	maxQueries   = 10_000
	maxSteps     = 5_000_000
	maxTime      = 30 * time.Second

	itemBytes = 16 // what an item of a list or map counts for, besides its content
)

func tooLarge() error { return refusef("the value would be larger than %d MiB", maxBytes>>20) }

// step counts one node evaluated. Steps end a runaway loop at the same point on
// every machine, and the deadline ends one whose steps are slow.
func (r *run) step() error {
	if r.steps++; r.steps > maxSteps {
		return refusef("rendering takes more than %d steps", maxSteps)
	}
	if time.Until(r.deadline) < 0 {
		return refusef("rendering takes longer than %s", maxTime)
	}
	return nil
}

func (r *run) allocate(size int) error {
	if r.allocated += size; r.allocated > maxAllocated {
		return refusef("rendering builds more than %d MiB of values", maxAllocated>>20)
	}
	return nil
}

// account charges for the result of a function.
func (r *run) account(v any) error {
	size, err := sizeOf(v)
	if err != nil {
		return err
	}
	return r.allocate(size)
}

// weigh refuses a value that is too large or deep to walk. A map can be made to
// hold itself, and a list to hold another many times over, at no cost in memory.
func (r *run) weigh(v any) error {
	size, err := sizeOf(v)
	r.steps += size >> 12
	return err
}

func sizeOf(v any) (int, error) {
	size := 0
	err := measure(reflect.ValueOf(v), 0, &size)
	return size, err
}

func measure(v reflect.Value, depth int, size *int) error {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	*size += itemBytes + depth // as if indented
	if v.Kind() == reflect.String {
		*size += v.Len()
	}
	switch {
	case depth > maxDepth:
		return refusef("the value holds itself, or is nested more than %d deep", maxDepth)
	case *size > maxBytes:
		return tooLarge()
	}
	var err error
	switch v.Kind() {
	case reflect.Pointer:
		if v.Type() == reflect.TypeFor[*scratch]() {
			err = measure(v.Elem(), depth+1, size)
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && err == nil; i++ {
			err = measure(v.Index(i), depth+1, size)
		}
	case reflect.Struct:
		for i := 0; i < v.NumField() && err == nil; i++ {
			err = measure(v.Field(i), depth+1, size)
		}
	case reflect.Map:
		for it := v.MapRange(); err == nil && it.Next(); {
			if err = measure(it.Key(), depth+1, size); err == nil {
				err = measure(it.Value(), depth+1, size)
			}
		}
	}
	return err
}

// The guards below belong to functions whose result can be far larger than
// their arguments. They compute in floats, which do not wrap around.

func checkBytes(count, each float64) error {
	if count*each > maxBytes {
		return tooLarge()
	}
	return nil
}

func checkItems(count float64) error {
	if count > maxItems {
		return refusef("the list would have more than %d items", maxItems)
	}
	return nil
}

// guardSequence fits (count), (from, to) and (from, to, step).
func guardSequence(args []reflect.Value) error {
	from, to, step := 0.0, 0.0, 1.0
	for _, arg := range args {
		if n := arg.Int(); n > 1<<53 || n < -1<<53 { // stepping past the end could overflow
			return refusal("the number is out of range")
		}
	}
	switch len(args) {
	case 1:
		to = float64(args[0].Int())
	case 3:
		step = max(1, math.Abs(float64(args[2].Int())))
		fallthrough
	case 2:
		from, to = float64(args[0].Int()), float64(args[1].Int())
	}
	return checkItems(math.Abs(to-from) / step)
}

// guardIndent fits (spaces, text).
func guardIndent(args []reflect.Value) error {
	return checkBytes(float64(args[0].Int()), float64(strings.Count(args[1].String(), "\n")+1))
}

// guardReplace fits (old, new, text).
func guardReplace(args []reflect.Value) error {
	return checkBytes(float64(strings.Count(args[2].String(), args[0].String())), float64(args[1].Len()))
}

// guardSplit fits (separator, ..., text).
func guardSplit(args []reflect.Value) error {
	return checkItems(float64(strings.Count(args[len(args)-1].String(), args[0].String())))
}

// guardJoin fits (separator, list).
func guardJoin(args []reflect.Value) error {
	if args[1].Kind() != reflect.Slice {
		return nil
	}
	return checkBytes(float64(args[1].Len()), float64(args[0].Len()))
}

// checkMatches bounds the matches of a pattern, and the result of replacing them.
func checkMatches(pattern, text, replacement string) error {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	matches := re.FindAllStringIndex(text, maxItems+1)
	if len(matches) > maxItems {
		return refusef("the pattern matches more than %d times", maxItems)
	}
	groups, size := strings.Count(replacement, "$"), 0.0
	for _, m := range matches {
		size += float64(len(replacement)) + float64(groups)*float64(m[1]-m[0])
	}
	return checkBytes(size, 1)
}

// guardFormat fits (format, values...). A width applies to each item of a list,
// and an index such as %[1]s can use one value any number of times.
func guardFormat(args []reflect.Value) error {
	var width, verbs, size float64
	for rest := args[0].String(); ; {
		_, after, ok := strings.Cut(rest, "%")
		if !ok {
			break
		}
		rest = strings.TrimLeft(after, "+-# .*[]0123456789")
		spec := after[:len(after)-len(rest)]
		if strings.Contains(spec, "[") {
			verbs++
		}
		n := 0.0
		for _, c := range spec + " " {
			if c >= '0' && c <= '9' {
				n = min(n*10+float64(c-'0'), maxBytes)
			} else {
				width, n = width+n, 0
			}
		}
		if strings.Contains(spec, "*") {
			width += largestInt(args[1:])
		}
	}
	items := 1.0
	for _, arg := range args[1:] {
		n, _ := sizeOf(arg.Interface()) // weighed already
		size = max(size, float64(n))
		if arg.Kind() != reflect.String {
			items = max(items, float64(n/itemBytes))
		}
	}
	return checkBytes(width*items+verbs*size, 1)
}

func largestInt(args []reflect.Value) float64 {
	largest := 0.0
	for _, arg := range args {
		n, _ := toInt(arg)
		largest = max(largest, math.Abs(float64(n)))
	}
	return min(largest, 1e6) // fmt takes no larger width
}
