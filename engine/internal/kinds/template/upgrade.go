package template

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// edition counts the changes to the language that can give another output for the same
// text and answers. An output of an earlier edition is rendered again, for the task's
// next start. If nothing else has changed, a live process is owed no action for it.
const edition = 1

// unixLines is a source's text as edition 0 read it.
func unixLines(text string) string {
	if !strings.Contains(text, "\n") {
		return strings.ReplaceAll(text, "\r", "\n")
	}
	return strings.ReplaceAll(text, "\r\n", "\n")
}

// earlierText returns the template's text as the first release had it.
func (n *node) earlierText(text string) string {
	if n.spec.Source != "" {
		return unixLines(text)
	}
	if spec := n.Task.AsFirstReleased(); spec != nil {
		for _, earlier := range spec.Templates {
			if earlier.Destination == n.spec.Destination {
				return earlier.Data
			}
		}
	}
	return text
}

// onlyUpgrades is stillHolds for what a render has read. It goes by that render's own
// answers where it can, or a change that came just before them would pass for part of the upgrade.
func (n *node) onlyUpgrades(render *reader, text string) (same bool, waiting []string) {
	current, last := n.Current()
	judge := n.newReader(render.pass)
	var stillRead []read
	for _, old := range last.Reads {
		q, asked := render.askedAs(old.Query)
		if !asked {
			continue
		}
		// With another namespace or alias, only a file is sure to give the same answer.
		if q == old.Query || q.Kind == query.File {
			judge.inputs[old.Query] = render.inputs[q]
		}
		stillRead = append(stillRead, old)
	}
	same, waiting = judge.stillHolds(text, current.Version, stillRead)
	// What it had to ask for itself may be about to show a change that the render has seen.
	if same && len(judge.order) > 0 && !render.pass.Settled() {
		waiting = append(waiting, judge.order[0].String())
	}
	return same, waiting
}

// stillHolds reports whether what an output of an earlier edition was made from is as it
// was then, or else what must answer to tell.
func (r *reader) stillHolds(text string, output resource.Version, was []read) (same bool, waiting []string) {
	same = true
	expect := func(in loop.Input[resource.Value], holds func(*resource.Value) bool) {
		if in.Value == nil && in.Err == nil {
			waiting = append(waiting, resource.Blocked(in).Waiting...)
		}
		same = same && in.Value != nil && holds(in.Value)
	}
	for _, old := range was {
		in := r.ask(old.Query)
		if in.Value != nil && in.Value.Version == old.Version {
			continue
		}
		if q := old.Query; q.Kind == query.Service || q.Kind == query.Services {
			q.Namespace = query.AnyNamespace
			in = r.ask(q)
		}
		expect(in, func(v *resource.Value) bool { return plainVersion(v.Answer) == old.Version })
	}
	// Edition 0 kept no version of the tokens that a text names. These versions are times.
	for _, name := range slices.Sorted(maps.Keys(r.task.EnvWriters)) {
		if strings.Contains(text, `"`+name+`"`) || strings.Contains(text, "`"+name+"`") {
			expect(loop.Read[resource.Value](r.pass, r.task.EnvWriters[name]), func(v *resource.Value) bool { return v.Version <= output })
		}
	}
	return same, waiting
}

// plainVersion is the version of an answer less the fields that edition 0 did not have.
func plainVersion(a query.Answer) resource.Version {
	a.Pairs, a.Instances = slices.Clone(a.Pairs), slices.Clone(a.Instances)
	for i, p := range a.Pairs {
		a.Pairs[i] = query.Pair{Path: p.Path, Value: p.Value, Flags: p.Flags}
	}
	for i := range a.Instances {
		in := &a.Instances[i]
		in.TaggedAddresses, in.Weights, in.Checks = nil, query.Weights{}, nil
	}
	encoded, _ := json.Marshal(a) // it is strings and numbers
	return resource.VersionOf(encoded)
}

// askedAs returns the form in which the reader was asked what a stored query asks, if it was.
func (r *reader) askedAs(stored query.Query) (_ query.Query, asked bool) {
	if _, asked = r.inputs[stored]; asked {
		return stored, true
	}
	for _, q := range r.order {
		plain := q
		if plain.Alias, plain.Namespace = stored.Alias, stored.Namespace; plain == stored {
			return q, true
		}
	}
	return query.Query{}, false
}

// readsOutdated reports whether an input may yet change for the upgrade alone: the output
// of another template, or a stored answer of Consul that lacks fields.
func (r *reader) readsOutdated() bool {
	return slices.ContainsFunc(r.all(), func(in loop.Input[resource.Value]) bool {
		v := in.Value
		return v != nil && (v.Outdated || len(v.Answer.Pairs)+len(v.Answer.Instances) > 0 && plainVersion(v.Answer) == v.Version)
	})
}
