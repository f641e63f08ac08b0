package dialect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"
)

// encodingFunctions turn lists and maps to and from text.
func encodingFunctions() map[string]*function {
	return map[string]*function{
		"parseJSON":             plain(parseJSON),
		"parseYAML":             plain(parseYAML),
		"toJSON":                jsonEncoder("", true),
		"toJSONPretty":          jsonEncoder("  ", true),
		"toUnescapedJSON":       jsonEncoder("", false),
		"toUnescapedJSONPretty": jsonEncoder("  ", false),
		"toYAML":                encoder(toYAML),
		"toTOML":                plain(toTOML),
	}
}

func encoder(fn func(any) (string, error)) *function {
	return &function{fn: reflect.ValueOf(fn), encodes: true}
}

func parseJSON(s string) (any, error) {
	if s == "" {
		return map[string]any{}, nil
	}
	return decodeJSON(s)
}

func decodeJSON(s string) (any, error) {
	// A decoder alone would stop at the end of the first value.
	if err := json.Unmarshal([]byte(s), new(json.RawMessage)); err != nil {
		return nil, err
	}
	var v any
	err := decodeAnswer(json.RawMessage(s), &v)
	return spell(v), err
}

func parseYAML(s string) (any, error) {
	if s == "" {
		return map[string]any{}, nil
	}
	// Only a decoder that sees the whole text can tell that its aliases blow it up.
	var v *yamlValue
	err := yaml.Unmarshal([]byte(s), new(any))
	if err == nil {
		err = yaml.Unmarshal([]byte(s), &v)
	}
	if err != nil {
		var line int
		if _, err := fmt.Sscanf(err.Error(), "yaml: line %d:", &line); err == nil {
			return nil, refusef("the text is not valid YAML at its line %d", line)
		}
		return nil, refusal("the text is not valid YAML")
	}
	return v.get(), nil
}

// yamlValue keeps the digits of a float, and leaves a date as its text. It is nil for a null.
type yamlValue struct{ value any }

func (y *yamlValue) get() any {
	if y == nil {
		return nil
	}
	return y.value
}

// UnmarshalYAML implements [yaml.Unmarshaler].
func (y *yamlValue) UnmarshalYAML(n *yaml.Node) (err error) {
	switch n.Kind {
	case yaml.MappingNode:
		var entries map[string]*yamlValue
		err = n.Decode(&entries)
		m := make(map[string]any, len(entries))
		for key, entry := range entries {
			m[key] = entry.get()
		}
		y.value = m
	case yaml.SequenceNode:
		var items []*yamlValue
		err = n.Decode(&items)
		list := make([]any, len(items))
		for i, item := range items {
			list[i] = item.get()
		}
		y.value = list
	default:
		err = n.Decode(&y.value)
	}
	switch y.value.(type) {
	case time.Time:
		y.value = n.Value
	case float64:
		if json.Valid([]byte(n.Value)) {
			y.value = decimal(n.Value)
		}
	}
	return err
}

func jsonEncoder(indent string, escapeHTML bool) *function {
	return encoder(func(v any) (string, error) {
		var b bytes.Buffer
		e := json.NewEncoder(&b)
		e.SetIndent("", indent)
		e.SetEscapeHTML(escapeHTML)
		err := e.Encode(v)
		return strings.TrimSpace(b.String()), err
	})
}

func toYAML(v any) (string, error) {
	var b bytes.Buffer
	e := yaml.NewEncoder(&b)
	e.SetIndent(2)
	e.CompactSeqIndent()
	if err := e.Encode(spell(v)); err != nil {
		return "", err
	}
	err := e.Close()
	return strings.TrimSpace(b.String()), err
}

func toTOML(v any) (string, error) {
	if reflect.ValueOf(v).Kind() != reflect.Map {
		return "", refusef("needs a map, not %s", describe(v))
	}
	text, err := toml.Marshal(spell(v))
	return strings.TrimSpace(string(text)), err
}
