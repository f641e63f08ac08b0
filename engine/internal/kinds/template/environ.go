package template

import (
	"errors"
	"maps"
	"slices"
	"sync"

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
	maps.DeleteFunc(values, func(name, _ string) bool { return t.Spec.EnvUsesSecret(name) })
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
	if r.task.Spec.EnvUsesSecret(name) {
		return r.fromSecrets(name)
	}
	if pending := r.parseEnvTemplates(); pending != nil {
		return *pending
	}
	all := r.envTemplates
	for _, i := range dialect.Setters(all.parsed, slices.Index(all.specs, r.spec), name, all.given) {
		if in, sets := r.setBy(all.specs[i], all.parsed[i], name); sets {
			return in
		}
	}
	return loop.Input[resource.Value]{Value: &resource.Value{Version: resource.AbsentVersion, Content: resource.Content{Answer: query.Answer{Absent: true}}}}
}

// envTemplates is a task's env templates, in order.
type envTemplates struct {
	specs  []*jobspec.Template
	parsed []*dialect.Template // nil where the text is not known
	given  func(name string) bool
}

// parseEnvTemplates sets r.envTemplates, or returns a source that has yet to be read.
func (r *reader) parseEnvTemplates() (pending *loop.Input[resource.Value]) {
	if r.envTemplates != nil {
		return nil
	}
	values := sync.OnceValue(func() map[string]string {
		values, _ := environ(r.task)
		return values
	})
	all := &envTemplates{given: func(name string) bool {
		_, set := values()[name]
		return set || r.task.EnvWriters[name] != "" || r.task.Spec.EnvUsesSecret(name)
	}}
	for _, spec := range r.task.Spec.Templates {
		if !spec.Env {
			continue
		}
		parsed, pending := r.parse(spec)
		if pending != nil {
			return pending
		}
		all.specs, all.parsed = append(all.specs, spec), append(all.parsed, parsed)
	}
	r.envTemplates = all
	return nil
}

// parse returns a template whose text is not itself rendered. What is wrong with it is
// for that template to report.
func (r *reader) parse(spec *jobspec.Template) (_ *dialect.Template, pending *loop.Input[resource.Value]) {
	text := []byte(spec.Data)
	if spec.Source != "" {
		if spec.Source != spec.Destination && file.Writer(r.task, spec.Source) != "" {
			return nil, nil
		}
		in := file.Source(r.env, r.pass, r.task, spec.Source, spec.Destination)
		if in.Value == nil && in.Err == nil {
			return nil, &in
		}
		if in.Value == nil || in.Value.Answer.Absent {
			return nil, nil
		}
		text, _ = jobspec.DecodeText(in.Value.Answer.Text)
	}
	parsed, _ := dialect.Parse(string(text), spec.LeftDelimiter, spec.RightDelimiter)
	return parsed, nil
}

// setBy reads a variable from an env template, if that sets it or may yet. One that does
// not is only observed, so that its changes, failures and leases are not the reader's.
func (r *reader) setBy(spec *jobspec.Template, parsed *dialect.Template, name string) (_ loop.Input[resource.Value], sets bool) {
	self, address := r.task.Child(kind, r.spec.Destination), r.task.Child(kind, spec.Destination)
	if spec.Source != "" && file.Writer(r.task, spec.Source) == self || parsed != nil && slices.ContainsFunc(parsed.References(), func(ref dialect.Reference) bool {
		return ref.Query.Kind == query.File && !ref.Dynamic && file.Writer(r.task, ref.Query.Path) == self
	}) {
		return loop.Input[resource.Value]{}, false
	}
	// A path that the other computes shows only as a cycle, at whichever reads last.
	needsSelf := func(in loop.Input[resource.Value]) bool {
		cycle, ok := errors.AsType[*loop.CycleError](in.Err)
		return ok && slices.Contains(cycle.Path, self)
	}
	in := loop.Observe[resource.Value](r.pass, address)
	switch {
	case !in.Passed && in.Value == nil:
		return in, true
	case needsSelf(in) || in.Value != nil && narrow(in, name).Value.Answer.Absent:
		return in, false
	}
	if in = narrow(loop.Read[resource.Value](r.pass, address), name); in.Value != nil {
		in.Value.Version = resource.VersionOf(in.Value.Answer.Text) // its other variables may change
	}
	return in, !needsSelf(in)
}

// narrow makes the answer of an input one of the variables that it sets.
func narrow(in loop.Input[resource.Value], name string) loop.Input[resource.Value] {
	if v := in.Value; v != nil && v.Socket != nil {
		// Where a socket is has nothing to do with what it serves.
		in.Value = &resource.Value{Version: resource.VersionOf([]byte(v.Env[name])), Content: resource.Content{Env: v.Env}}
		in.Err, in.Waiting = nil, nil
	}
	if in.Value != nil {
		value := *in.Value
		text, set := value.Env[name]
		value.Answer = query.Answer{Text: []byte(text), Absent: !set, FromTask: value.Answer.FromTask}
		in.Value = &value
	}
	return in
}
