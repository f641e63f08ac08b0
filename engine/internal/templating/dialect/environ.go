package dialect

import (
	"os"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// getenv looks a name up in the task's environment. It gives a string, nil if
// the name is not set, or unknown.
func (r *run) getenv(name string) (any, error) {
	if value, ok := r.in.Env[name]; ok {
		r.touch(r.in.Sensitive != nil && r.in.Sensitive(name, value))
		return value, nil
	}
	return r.ask(query.Query{Kind: query.Env, Path: name}, func(a query.Answer) (any, error) {
		if a.Absent {
			return nil, nil
		}
		r.secrets++
		return string(a.Text), nil
	})
}

func (r *run) env(name string) (any, error) {
	v, err := r.getenv(name)
	if v == nil {
		v = r.orUnset(name, "")
	}
	return v, err
}

func (r *run) envOrDefault(name, fallback string) (any, error) {
	v, err := r.getenv(name)
	if v == nil {
		v = fallback
	}
	return v, err
}

func (r *run) mustEnv(name string) (any, error) {
	v, err := r.getenv(name)
	if err == nil && (v == nil || v == "") {
		err = refusal("the variable is empty or not set")
	}
	return v, err
}

func (r *run) expandEnv(s string) (_ any, err error) {
	size, known := 0, true
	var lacking []string
	expanded := os.Expand(s, func(name string) string {
		var v any
		if err == nil {
			v, err = r.getenv(name)
		}
		value, set := v.(string)
		if !set {
			lacking = append(lacking, name)
		}
		known, size = known && !isUnknown(v), size+len(value)
		if err == nil {
			err = checkBytes(float64(size), 1)
		}
		return value
	})
	if !known {
		return unknown{}, err
	}
	for _, name := range lacking {
		if u, ok := r.orUnset(name, expanded).(unset); ok {
			return u, err
		}
	}
	return expanded, err
}
