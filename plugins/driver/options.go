package driver

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// OptionsOf returns the schema of the struct T, which [Task.Decode] fills. An
// option is named by its field's json tag, and `driver:"required"` makes it
// required. A field is a string, number or bool, a [time.Duration] or an
// [encoding.TextUnmarshaler] (both written as a string), or a pointer, slice,
// string-keyed map or struct of those. [Info.Validate], and so [Serve], reports any other.
func OptionsOf[T any]() []Option {
	t := reflect.TypeFor[T]()
	if schema := typeOf(t, nil); schema.Kind == Object {
		return schema.Fields
	}
	return []Option{{Name: t.String()}}
}

// decoded has the [Type] of each Go type that a config was decoded into.
var decoded sync.Map

func knownType(t reflect.Type) Type {
	known, ok := decoded.Load(t)
	if !ok {
		known, _ = decoded.LoadOrStore(t, typeOf(t, nil))
	}
	return known.(Type)
}

// typeOf returns the zero Type for one that a config cannot hold.
func typeOf(t reflect.Type, outer []reflect.Type) Type {
	if slices.Contains(outer, t) {
		return Type{}
	}
	outer = append(outer, t)
	if reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return Type{Kind: String}
	}
	if t == reflect.TypeFor[time.Duration]() {
		return Type{Kind: String, Duration: true}
	}
	switch t.Kind() {
	case reflect.String:
		return Type{Kind: String}
	case reflect.Bool:
		return Type{Kind: Bool}
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64,
		reflect.Float32, reflect.Float64:
		return Type{Kind: Number}
	case reflect.Pointer:
		return typeOf(t.Elem(), outer)
	case reflect.Slice:
		return Type{Kind: List, Elem: new(typeOf(t.Elem(), outer))}
	case reflect.Map:
		if t.Key().Kind() == reflect.String {
			return Type{Kind: Map, Elem: new(typeOf(t.Elem(), outer))}
		}
	case reflect.Struct:
		return Type{Kind: Object, Fields: fieldsOf(t, outer)}
	}
	return Type{}
}

func fieldsOf(t reflect.Type, outer []reflect.Type) []Option {
	var options []Option
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		schema := typeOf(field.Type, outer)
		if field.Anonymous && name == "" && schema.Kind == Object {
			options = append(options, schema.Fields...)
			continue
		}
		tag := field.Tag.Get("driver")
		if tag != "" && tag != "required" {
			schema = Type{}
		}
		options = append(options, Option{Name: cmp.Or(name, field.Name), Type: schema, Required: tag == "required"})
	}
	return options
}

// Validate reports what would keep the engine from using the description.
func (i Info) Validate() error {
	if i.Name == "" {
		return errors.New("the driver has no name")
	}
	if len(i.Sample) > 0 && !json.Valid(i.Sample) {
		return errors.New("the driver's sample config is not JSON")
	}
	return validateOptions("", i.Options)
}

func validateOptions(prefix string, options []Option) error {
	seen := make(map[string]bool)
	for _, option := range options {
		path := prefix + option.Name
		switch {
		case option.Name == "":
			return errors.New("an option has no name")
		case seen[option.Name]:
			return fmt.Errorf("option %q is declared twice", path)
		}
		seen[option.Name] = true
		if err := validateType(path, &option.Type); err != nil {
			return err
		}
	}
	return nil
}

func validateType(path string, t *Type) error {
	if t != nil {
		switch t.Kind {
		case String, Number, Bool:
			return nil
		case List, Map:
			return validateType(path, t.Elem)
		case Object:
			return validateOptions(path+".", t.Fields)
		}
	}
	return fmt.Errorf("option %q is unusable: it must be a string, number or bool, or a list, "+
		`string-keyed map or non-recursive struct of those, with no driver tag but "required"`, path)
}

// Decode reads the task's config into the struct that was given to [OptionsOf].
// A field keeps its value if the config leaves it out. An error holds an
// [OptionError], and quotes no value, as any may be a secret.
func (t Task) Decode(into any) error {
	if len(t.Config) == 0 {
		return nil
	}
	config, err := parseDurations(knownType(reflect.TypeOf(into)), t.Config)
	if err != nil {
		return err
	}
	if err = decodeStrictly(config, into); err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		option, _, _ := strings.Cut(mismatch.Field, ".")
		return BadOption(option, "the value of %q does not fit its type, %s", mismatch.Field, mismatch.Type)
	}
	var options map[string]json.RawMessage
	if json.Unmarshal(config, &options) != nil {
		return BadOption("", "it is not a JSON object")
	}
	// The error does not say which option it is about, so each is tried alone.
	for _, name := range slices.Sorted(maps.Keys(options)) {
		alone, _ := json.Marshal(map[string]json.RawMessage{name: options[name]}) // it was just decoded
		if err := decodeStrictly(alone, into); err != nil {
			return BadOption(name, "%s", withoutValues(err.Error(), options[name]))
		}
	}
	return BadOption("", "its options do not fit together")
}

func decodeStrictly(config []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(config))
	// A driver process can be older than the schema that the job was checked against.
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// withoutValues takes an option's strings out of what an UnmarshalText method said
// of it. A message that still shows a part of one is given up.
func withoutValues(message string, option json.RawMessage) string {
	const part = 4
	var value any
	_ = json.Unmarshal(option, &value) // it was just decoded
	texts := stringsIn(value)
	for _, text := range texts {
		message = strings.ReplaceAll(message, strconv.Quote(text), "(hidden)")
	}
	for _, text := range texts {
		for i := 0; i+part <= len(text); i++ {
			if strings.Contains(message, text[i:i+part]) {
				return "the value is not valid"
			}
		}
	}
	return message
}

func stringsIn(value any) (texts []string) {
	switch v := value.(type) {
	case string:
		return []string{v}
	case []any:
		for _, element := range v {
			texts = append(texts, stringsIn(element)...)
		}
	case map[string]any:
		for _, element := range v {
			texts = append(texts, stringsIn(element)...)
		}
	}
	return texts
}
