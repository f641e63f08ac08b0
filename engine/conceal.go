package engine

import (
	"errors"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

// concealer takes the sensitive values of its jobs out of what drivers, servers and
// templates say, on its way to a plan, an event or a status.
type concealer struct {
	jobs   map[string]bool
	values []*jobspec.Sensitive
}

// with adds the jobs of a load. Values of earlier loads stay, as a task may run on with them.
func (c concealer) with(jobs []*jobspec.Job) concealer {
	next := concealer{map[string]bool{}, slices.Clone(c.values)}
	maps.Copy(next.jobs, c.jobs)
	for _, job := range jobs {
		next.jobs[job.Name] = true
		if s := job.Sensitive; s != nil && !slices.ContainsFunc(next.values, func(old *jobspec.Sensitive) bool { return old.Covers(s) }) {
			next.values = append(next.values, s)
		}
	}
	return next
}

func (c concealer) text(text string) string {
	for _, s := range c.values {
		text = s.Hide(text)
	}
	return text
}

func (c concealer) texts(texts []string) []string {
	if len(c.values) > 0 {
		texts = slices.Clone(texts)
		for i := range texts {
			texts[i] = c.text(texts[i])
		}
	}
	return texts
}

// address hides a value in the address of a source, which a template may compute. Any
// other address cannot hold one but by chance, and a mask there would give that away.
func (c concealer) address(address string) string {
	if p := loop.Address(address).Parts(); c.jobs[p.Job] && p.Kind != "secret" {
		return address
	}
	return c.text(address)
}

func (c concealer) error(err error) error {
	if err == nil || c.text(err.Error()) == err.Error() {
		return err
	}
	return errors.New(c.text(err.Error()))
}

func (c concealer) event(e event.Record) event.Record {
	e.Address, e.Message, e.Causes = loop.Address(c.address(string(e.Address))), c.text(e.Message), c.texts(e.Causes)
	return e
}

func (c concealer) resource(r api.Resource) api.Resource {
	r.Address, r.Error, r.WaitingFor = c.address(r.Address), c.text(r.Error), c.texts(r.WaitingFor)
	return r
}

func (c concealer) plan(p api.Plan) api.Plan {
	for i := range p.Changes {
		change := &p.Changes[i]
		change.Address, change.Detail, change.Reasons = c.address(change.Address), c.text(change.Detail), c.texts(change.Reasons)
		for i, d := range change.Diff {
			change.Diff[i] = api.Difference{Field: c.text(d.Field), Old: c.text(d.Old), New: c.text(d.New)}
		}
	}
	p.Unknown = c.texts(p.Unknown)
	if t := p.Timeline; t != nil {
		for i, m := range t.Milestones {
			t.Milestones[i].Address, t.Milestones[i].Message = c.address(m.Address), c.text(m.Message)
		}
		for i, tally := range t.Tallies {
			t.Tallies[i].Address, t.Tallies[i].Detail = c.address(tally.Address), c.text(tally.Detail)
		}
	}
	return p
}

// conceal returns the concealer of the jobs that the engine has loaded.
func (r *runner) conceal() concealer {
	if c := r.concealer.Load(); c != nil {
		return *c
	}
	return concealer{}
}
