package template

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// maxReads bounds the sources that one template keeps watch on.
const maxReads = 10000

// reader puts a template's queries to the graph, once each, and keeps the answers.
type reader struct {
	env  *resource.Env
	pass *loop.Pass
	task *resource.Task
	spec *jobspec.Template

	// confined says that a task can write the template's text.
	confined bool

	envTemplates *envTemplates // nil until a variable is looked for

	order  []query.Query
	inputs map[query.Query]loop.Input[resource.Value]

	// unknown is a source that a dry run cannot ask.
	unknown string
}

func (n *node) newReader(p *loop.Pass) *reader {
	return &reader{env: n.Env, pass: p, task: n.Task, spec: n.spec, inputs: map[query.Query]loop.Input[resource.Value]{}}
}

func (r *reader) ask(q query.Query) loop.Input[resource.Value] {
	in, asked := r.inputs[q]
	switch {
	case asked:
		return in
	case len(r.order) >= maxReads:
		in.Err = fmt.Errorf("it reads more than %d files, secrets and keys", maxReads)
	case r.confined:
		in = r.askConfined(q)
	default:
		in = r.askSource(q)
	}
	r.order, r.inputs[q] = append(r.order, q), in
	return in
}

func (r *reader) askSource(q query.Query) loop.Input[resource.Value] {
	switch q.Kind {
	case query.Env:
		return r.variable(q.Path)
	case query.File:
		if r.confined {
			return file.ReadAsTask(r.env, r.pass, r.task, q)
		}
		return file.Read(r.env, r.pass, r.task, q)
	default:
		in := r.env.Ask(r.pass, r.task, q)
		if !in.Defined && in.Err == nil {
			in.Err = fmt.Errorf("the task has no %s named %q", q.Kind, q.Subject())
		}
		if in.Value != nil && in.Value.Steady != nil && r.spec.Change.Mode == jobspec.ModeRestart {
			in.Value = in.Value.Steady
		}
		return in
	}
}

// alias names a query whose path may not be shown.
func (r *reader) alias(q query.Query) string {
	encoded, _ := json.Marshal([]string{q.Path, q.Tag, q.Near, q.Datacenter, q.Namespace}) // it is strings
	return "hidden-" + r.env.Store.Digest("computed path", encoded)[:16]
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

func (r *reader) all() []loop.Input[resource.Value] {
	var all []loop.Input[resource.Value]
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
func (r *reader) changed(was []read) []event.Cause {
	for _, old := range was {
		if v := r.inputs[old.Query].Value; v != nil && v.Version != old.Version {
			if len(v.Texts) == 0 {
				return event.At(event.Changed(old.Query.String()).List(), r.inputs[old.Query].Address)
			}
			return event.At(v.Causes(), r.inputs[old.Query].Address)
		}
	}
	return nil
}

// givenUp lists the leases that were revoked before the template came to read them, and has
// their nodes look again at who needs one.
func (r *reader) givenUp(was []read) (addresses []string) {
	for _, q := range r.order {
		in := r.inputs[q]
		if v := in.Value; v != nil && v.Revoked && !slices.ContainsFunc(was, func(old read) bool { return old.Query == q && old.Version == v.Version }) {
			r.pass.Nudge(in.Address)
			addresses = append(addresses, string(in.Address))
		}
	}
	return addresses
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

// credentials returns held, brought up to date with the inputs that are still as they were read.
func (r *reader) credentials(held []resource.Credential, was []read) []resource.Credential {
	held = slices.Clone(held)
	for _, old := range was {
		if in := r.inputs[old.Query]; in.Value != nil && in.Value.Version == old.Version {
			for _, c := range resource.CredentialsOf(in) {
				if i := slices.IndexFunc(held, func(h resource.Credential) bool { return h.Address == c.Address }); i >= 0 {
					held[i] = c
				} else {
					held = append(held, c)
				}
			}
		}
	}
	return held
}

// fromTask reports whether a task could have written some of the text or of what it read.
func (r *reader) fromTask() bool {
	return r.confined || slices.ContainsFunc(r.all(), func(in loop.Input[resource.Value]) bool { return in.Value != nil && in.Value.Answer.FromTask })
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
		case result.Err == nil || (errors.Is(in.Err, fault.ErrDenied) && !errors.Is(result.Err, fault.ErrDenied)):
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
