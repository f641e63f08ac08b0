package driver

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"
)

func (t Type) holdsDuration() bool {
	return t.Duration || t.Elem != nil && t.Elem.holdsDuration() ||
		slices.ContainsFunc(t.Fields, func(o Option) bool { return o.Type.holdsDuration() })
}

// parseDurations returns a config with each duration as the nanoseconds that
// encoding/json takes. It leaves what does not fit the schema for the decoder to report.
func parseDurations(schema Type, config []byte) ([]byte, error) {
	if !schema.holdsDuration() {
		return config, nil
	}
	var options map[string]any
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.UseNumber()
	if decoder.Decode(&options) != nil {
		return config, nil
	}
	var problems []error
	for _, o := range schema.Fields {
		if value, set := options[o.Name]; set {
			valid := true
			if options[o.Name] = withNanoseconds(o.Type, value, &valid); !valid {
				problems = append(problems, BadOption(o.Name, `a duration needs a unit, as in "30s" or "1h30m"`))
			}
		}
	}
	config, err := json.Marshal(options)
	return config, errors.Join(append(problems, err)...)
}

// withNanoseconds passes a number, which only the record of a running task can hold.
func withNanoseconds(t Type, value any, valid *bool) any {
	switch v := value.(type) {
	case string:
		if t.Duration {
			d, err := time.ParseDuration(v)
			*valid = *valid && err == nil
			return d
		}
	case []any:
		for i := 0; i < len(v) && t.Elem != nil; i++ {
			v[i] = withNanoseconds(*t.Elem, v[i], valid)
		}
	case map[string]any:
		for name := range v {
			if i := slices.IndexFunc(t.Fields, func(o Option) bool { return o.Name == name }); i >= 0 {
				v[name] = withNanoseconds(t.Fields[i].Type, v[name], valid)
			} else if t.Elem != nil {
				v[name] = withNanoseconds(*t.Elem, v[name], valid)
			}
		}
	}
	return value
}
