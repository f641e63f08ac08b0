package render

import (
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"
)

// mismatch describes the first part of a YAML node that does not fit a type, and quotes
// no value. It follows no alias, so it takes one walk of the file at most.
func mismatch(n *yaml.Node, t reflect.Type) error {
	switch kind := t.Kind(); {
	case n.Kind == yaml.MappingNode && (kind == reflect.Struct || kind == reflect.Map || kind == reflect.Interface):
		return mappingMismatch(n, t)
	case n.Kind == yaml.SequenceNode && (kind == reflect.Slice || kind == reflect.Interface):
		for _, item := range n.Content {
			if err := mismatch(item, element(t, "")); err != nil {
				return err
			}
		}
	case n.Kind != yaml.AliasNode && n.Decode(reflect.New(t).Interface()) != nil:
		return fmt.Errorf("line %d: cannot unmarshal %s into %s", n.Line, n.ShortTag(), t)
	}
	return nil
}

func mappingMismatch(n *yaml.Node, t reflect.Type) error {
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.Kind != yaml.ScalarNode || key.ShortTag() == "!!merge" {
			continue
		}
		if first := lines[key.Value]; first != 0 {
			return fmt.Errorf("line %d: mapping key %q already defined at line %d", key.Line, key.Value, first)
		}
		lines[key.Value] = key.Line
		inner := element(t, key.Value)
		if inner == nil {
			return fmt.Errorf("line %d: field %s not found; values are given for %s, and a service has address, port, tags and meta", key.Line, key.Value, functions)
		}
		if err := mismatch(value, inner); err != nil {
			return err
		}
	}
	return nil
}

// element returns the type of what t holds under a key, or nil if it has no such field.
func element(t reflect.Type, key string) reflect.Type {
	switch t.Kind() {
	case reflect.Interface:
		return t
	case reflect.Struct:
		for i := range t.NumField() {
			if f := t.Field(i); f.Tag.Get("yaml") == key {
				return f.Type
			}
		}
		return nil
	default:
		return t.Elem()
	}
}
