package template

import (
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/engine/internal/templating/dialect"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// environ returns the task's variables that no input gives. The others are queries,
// so that a token's renewals render only the templates that use it.
func environ(t *resource.Task) (map[string]string, resource.Version) {
	values := map[string]string{}
	maps.Copy(values, t.Login)
	maps.Copy(values, t.Spec.Variables())
	for name := range t.EnvWriters {
		delete(values, name)
	}
	var all []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(append(all, name...), '=')
		all = append(append(all, values[name]...), 0) // as the kernel lays an environment out
	}
	return values, resource.VersionOf(all)
}

// variable reads one of the task's variables from the input that sets it.
func (r *reader) variable(name string) loop.Input[resource.Value] {
	if writer := r.task.EnvWriters[name]; writer != "" {
		return narrow(loop.Read[resource.Value](r.pass, writer), name)
	}
	// An env template sees those above it only, so that no two wait for each other.
	others := r.task.Spec.Templates
	if r.spec.Env {
		others = others[:slices.Index(others, r.spec)]
	}
	for _, other := range slices.Backward(others) {
		if !other.Env {
			continue
		}
		text, pending := r.textOf(other)
		if pending != nil {
			return *pending
		}
		if !dialect.Assigns(text, name) {
			continue
		}
		if in := narrow(loop.Read[resource.Value](r.pass, r.task.Child(kind, other.Destination)), name); in.Value == nil || !in.Value.Answer.Absent {
			return in
		}
	}
	return loop.Input[resource.Value]{Value: &resource.Value{Version: resource.AbsentVersion, Content: resource.Content{Answer: query.Answer{Absent: true}}}}
}

// textOf returns another template's text, if it has one that is not itself rendered.
func (r *reader) textOf(other *jobspec.Template) (text string, pending *loop.Input[resource.Value]) {
	if other.Source == "" || file.IsOutput(r.task, other.Source) {
		return other.Data, nil
	}
	in := file.Source(r.env, r.pass, r.task, other.Source, other.Destination)
	if in.Value != nil {
		decoded, _ := jobspec.DecodeText(in.Value.Answer.Text) // a failure is for that template to report
		return string(decoded), nil
	}
	if in.Err != nil {
		return "", nil
	}
	return "", &in
}

// narrow makes the answer of an input one of the variables that it sets.
func narrow(in loop.Input[resource.Value], name string) loop.Input[resource.Value] {
	if in.Value != nil {
		value := *in.Value
		text, set := value.Env[name]
		value.Answer = query.Answer{Text: []byte(text), Absent: !set, FromTask: value.Answer.FromTask}
		in.Value = &value
	}
	return in
}
