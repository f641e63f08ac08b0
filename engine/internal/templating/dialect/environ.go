package dialect

import (
	"os"
	"regexp"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// getenv looks a name up in the task's environment. It gives a string, nil if
// the name is not set, or unknown.
func (r *run) getenv(name string) (any, error) {
	if value, ok := r.in.Env[name]; ok {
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

// env gives a missing value for a node attribute, since every host has one where Nomad runs.
func (r *run) env(name string) (any, error) {
	v, err := r.getenv(name)
	isAttribute := strings.HasPrefix(name, "attr.") || strings.HasPrefix(name, "node.")
	if v == nil && (!isAttribute || r.in.AllowMissingKeys) {
		v = ""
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
	expanded := os.Expand(s, func(name string) string {
		var v any
		if err == nil {
			v, err = r.getenv(name)
		}
		value, _ := v.(string)
		known, size = known && !isUnknown(v), size+len(value)
		if err == nil {
			err = checkBytes(float64(size), 1)
		}
		return value
	})
	if !known {
		return unknown{}, err
	}
	return expanded, err
}

// Assigns reports whether the text of an env template has NAME= in it.
func Assigns(text, name string) bool {
	if name == "" || !strings.Contains(text, name) {
		return false
	}
	found, _ := regexp.MatchString(`(^|[^\w./-])`+regexp.QuoteMeta(name)+`[ \t]*=`, text) // a name that is not text is not there
	return found
}
