package inspect

import (
	"errors"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// Redactor takes the sensitive values of its jobs out of what drivers, servers and
// templates say, on its way to a plan, an event or a status.
type Redactor struct {
	jobs   map[string]bool
	values []*jobspec.Sensitive
}

// With adds the jobs of a load. Values of earlier loads stay, as a task may run on with them.
func (r Redactor) With(jobs []*jobspec.Job) Redactor {
	next := Redactor{map[string]bool{}, slices.Clone(r.values)}
	maps.Copy(next.jobs, r.jobs)
	for _, job := range jobs {
		next.jobs[job.Name] = true
		if s := job.Sensitive; s != nil && !slices.ContainsFunc(next.values, func(old *jobspec.Sensitive) bool { return old.Covers(s) }) {
			next.values = append(next.values, s)
		}
	}
	return next
}

// LeavingJobs returns the jobs, as they were, of those tasks that are leaving or are part of a launch.
func LeavingJobs(tasks []*task.Definition) (jobs []*jobspec.Job) {
	for _, def := range tasks {
		if (def.Leaving != task.NotDismissed || def.Task.Instance.Launch != nil) && !slices.Contains(jobs, def.Task.Job) {
			jobs = append(jobs, def.Task.Job)
		}
	}
	return jobs
}

func (r Redactor) text(text string) string {
	for _, s := range r.values {
		text = s.Hide(text)
	}
	return text
}

func (r Redactor) texts(texts []string) []string {
	if len(r.values) > 0 {
		texts = slices.Clone(texts)
		for i := range texts {
			texts[i] = r.text(texts[i])
		}
	}
	return texts
}

// address hides a value in the address of a source, which a template may compute. Any
// other address cannot hold one but by chance, and a mask there would give that away.
func (r Redactor) address(address string) string {
	if a := loop.Address(address); r.jobs[a.Job()] && !vault.IsSecret(a) {
		return address
	}
	return r.text(address)
}

// Err returns an error without the values.
func (r Redactor) Err(err error) error {
	if err == nil || r.text(err.Error()) == err.Error() {
		return err
	}
	return errors.New(r.text(err.Error()))
}

// Event returns an event without the values.
func (r Redactor) Event(e event.Record) event.Record {
	e.Address, e.Message, e.Causes = loop.Address(r.address(string(e.Address))), r.text(e.Message), r.texts(e.Causes)
	e.CauseAddresses = slices.Clone(e.CauseAddresses)
	for i, a := range e.CauseAddresses {
		e.CauseAddresses[i] = loop.Address(r.address(string(a)))
	}
	return e
}

// Resource returns a resource's state without the values.
func (r Redactor) Resource(x api.Resource) api.Resource {
	x.Address, x.Error, x.WaitingFor = r.address(x.Address), r.text(x.Error), r.texts(x.WaitingFor)
	x.Notes, x.Progress = r.texts(x.Notes), r.text(x.Progress)
	return x
}

// Detail returns a resource's details without the values.
func (r Redactor) Detail(d api.Detail) api.Detail {
	d.Resource, d.Inputs, d.Facts = r.Resource(d.Resource), slices.Clone(d.Inputs), slices.Clone(d.Facts)
	d.Place, d.Installs = api.PlaceOf(d.Address), r.texts(d.Installs)
	for i, in := range d.Inputs {
		d.Inputs[i].Address = r.address(in.Address)
	}
	for i, fact := range d.Facts {
		d.Facts[i].Value = r.text(fact.Value)
	}
	return d
}

// Outcome returns what came of a command without the values.
func (r Redactor) Outcome(o api.Outcome) api.Outcome {
	o.Address, o.Detail = r.address(o.Address), r.text(o.Detail)
	return o
}

// Changes takes the values out of changes, in place.
func (r Redactor) Changes(changes []api.Change) []api.Change {
	for i := range changes {
		change := &changes[i]
		change.Address, change.Detail, change.Reasons = r.address(change.Address), r.text(change.Detail), r.texts(change.Reasons)
		for i, d := range change.Diff {
			change.Diff[i] = api.Difference{Field: r.text(d.Field), Old: r.text(d.Old), New: r.text(d.New)}
		}
	}
	return changes
}

func (r Redactor) plan(p api.Plan) api.Plan {
	p.Changes = r.Changes(p.Changes)
	p.Unknown = r.texts(p.Unknown)
	if t := p.Timeline; t != nil {
		for i, m := range t.Milestones {
			t.Milestones[i].Address, t.Milestones[i].Message = r.address(m.Address), r.text(m.Message)
		}
		for i, tally := range t.Tallies {
			t.Tallies[i].Address, t.Tallies[i].Detail = r.address(tally.Address), r.text(tally.Detail)
		}
	}
	return p
}
