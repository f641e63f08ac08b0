package template

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/file"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// maxReads bounds the sources that one template keeps watch on.
const maxReads = 10000

// reader puts a template's queries to the graph, once each, and keeps the answers.
type reader struct {
	env  *resource.Env
	pass *loop.Pass
	task *resource.Task

	order  []query.Query
	inputs map[query.Query]loop.Input[resource.Value]
	tokens []loop.Input[resource.Value] // read through the environment

	// unknown is a source that a dry run cannot ask.
	unknown string
}

func newReader(env *resource.Env, p *loop.Pass, t *resource.Task) *reader {
	return &reader{env: env, pass: p, task: t, inputs: map[query.Query]loop.Input[resource.Value]{}}
}

func (r *reader) ask(q query.Query) loop.Input[resource.Value] {
	in, asked := r.inputs[q]
	switch {
	case asked:
		return in
	case len(r.order) >= maxReads:
		in.Err = fmt.Errorf("it reads more than %d files, secrets and keys", maxReads)
	case q.Kind == query.File:
		in = file.Read(r.env, r.pass, r.task, q.Path)
	default:
		in = r.env.Ask(r.pass, r.task, q)
		if !in.Defined && in.Err == nil {
			in.Err = fmt.Errorf("the task has no %s named %q", q.Kind, q.Path)
		}
	}
	r.order, r.inputs[q] = append(r.order, q), in
	return in
}

// answer is the dialect's view of ask.
func (r *reader) answer(q query.Query) (query.Answer, bool) {
	in := r.ask(q)
	if in.Value == nil {
		return query.Answer{}, false
	}
	if in.Value.Unknown {
		r.unknown = q.String()
		return query.Answer{}, false
	}
	return in.Value.Answer, true
}

type environ struct {
	values   map[string]string
	version  resource.Version
	complete bool
}

// environ returns the task's variables. A token is among them only if the text
// names it, so that its renewals do not render every template again.
func (r *reader) environ(text string) environ {
	e := environ{values: r.task.Spec.Environ(), complete: true}
	for _, name := range slices.Sorted(maps.Keys(r.task.EnvWriters)) {
		if !strings.Contains(text, `"`+name+`"`) && !strings.Contains(text, "`"+name+"`") {
			continue
		}
		in := loop.Read[resource.Value](r.pass, r.task.EnvWriters[name])
		if r.tokens = append(r.tokens, in); in.Value == nil {
			e.complete = false
			continue
		}
		e.values = maps.Clone(e.values)
		e.values[name] = in.Value.Env[name]
	}
	var all []byte
	for _, name := range slices.Sorted(maps.Keys(e.values)) {
		all = append(append(all, name...), '=')
		all = append(append(all, e.values[name]...), 0) // as the kernel lays an environment out
	}
	e.version = resource.VersionOf(all)
	return e
}

func (r *reader) all() []loop.Input[resource.Value] {
	all := slices.Clone(r.tokens)
	for _, q := range r.order {
		all = append(all, r.inputs[q])
	}
	return all
}

// reads lists what was asked, in order. What has no answer has no version.
func (r *reader) reads() []read {
	var reads []read
	for _, q := range r.order {
		next := read{Query: q}
		if v := r.inputs[q].Value; v != nil {
			next.Version, next.Expires = v.Version, !v.ExpiresAt.IsZero()
		}
		reads = append(reads, next)
	}
	return reads
}

// changed returns the cause of the first input that is not as it was.
func (r *reader) changed(was []read) []string {
	for _, old := range was {
		if v := r.inputs[old.Query].Value; v != nil && v.Version != old.Version {
			if len(v.Cause) == 0 {
				return []string{old.Query.String() + " changed"}
			}
			return v.Cause
		}
	}
	if len(r.tokens) > 0 && r.tokens[0].Value != nil {
		return r.tokens[0].Value.Cause
	}
	return nil
}

// renewedEnd returns when an output from earlier reads now expires, or zero if any
// of what expires in it has been replaced, and so is not being renewed.
func (r *reader) renewedEnd(was []read) (end time.Time) {
	for _, old := range was {
		v := r.inputs[old.Query].Value
		if !old.Expires {
			continue
		}
		if v == nil || v.Version != old.Version {
			return time.Time{}
		}
		end = resource.Earliest(end, v.ExpiresAt)
	}
	return end
}

// lifetime returns what an output inherits from all that it was built from.
func (r *reader) lifetime() (expires time.Time, marks []resource.Mark) {
	for _, in := range r.all() {
		if in.Value != nil {
			expires, marks = resource.Earliest(expires, in.Value.ExpiresAt), resource.MergeMarks(marks, in.Value.Marks)
		}
	}
	return expires, marks
}

// trouble sums up the inputs that failed or have no answer, and those of absent
// that the template cannot do without. A denial comes before any other error.
func (r *reader) trouble(absent []query.Query) loop.Result {
	var result loop.Result
	for _, in := range r.all() {
		var cycle *loop.CycleError
		switch {
		case in.Err == nil && in.Value == nil:
			result.Waiting = append(result.Waiting, resource.Blocked(in).Waiting...)
		case in.Err == nil:
		case result.Err == nil || (errors.Is(in.Err, resource.ErrDenied) && !errors.Is(result.Err, resource.ErrDenied)):
			result.Err, result.Passive = in.Err, in.Defined && !errors.As(in.Err, &cycle)
		}
	}
	for _, q := range absent {
		if v := r.inputs[q].Value; v != nil && v.Answer.Absent {
			result.Waiting = append(result.Waiting, q.String()+" (absent)")
		}
	}
	return result
}
