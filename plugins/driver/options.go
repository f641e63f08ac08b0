package driver

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// OptionsOf returns the schema of the struct T, which [Task.Decode] fills. An
// option is named by its field's json tag, and `driver:"required"` makes it
// required. A field is a string, number or bool, an [encoding.TextUnmarshaler]
// (written as a string), or a pointer, slice, string-keyed map or struct of
// those. [Info.Validate], and so [Serve], reports any other.
func OptionsOf[T any]() []Option {
	t := reflect.TypeFor[T]()
	if schema := typeOf(t, nil); schema.Kind == Object {
		return schema.Fields
	}
	return []Option{{Name: t.String()}}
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
// A field keeps its value if the config leaves it out. An error is [ErrFatal].
func (t Task) Decode(into any) error {
	if len(t.Config) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(t.Config))
	// A driver process can be older than the schema that the job was checked against.
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return Errorf(ErrFatal, "config: %w", err)
	}
	return nil
}
