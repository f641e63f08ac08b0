package outline

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/templating/dialect"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// concealed returns what may be told of a text that has sensitive parts: only what is
// also true of its masked form, which was parsed without them.
func (p parsed) concealed(masked *parsed, sensitive *jobspec.Sensitive) parsed {
	type message struct{ summary, detail string }
	public := map[message]bool{}
	for _, e := range masked.Errors {
		public[message{e.Summary, e.Detail}] = true
	}
	p.Errors, p.Calls = slices.Clone(p.Errors), slices.Clone(p.Calls)
	for i := range p.Errors {
		if e := &p.Errors[i]; !public[message{e.Summary, e.Detail}] {
			e.Rule, e.Summary = dialect.RuleSyntax, dialect.RuleSyntax.Title
			e.Detail = "The text holds the value of a sensitive variable, so the details are left out. " +
				`A value that may hold "{{" belongs in env or meta, where the template can read it with env.`
		}
	}

	known := map[query.Query]bool{}
	for _, call := range masked.Calls {
		known[named(call.Query)] = true
	}
	for i := range p.Calls {
		call := &p.Calls[i]
		q := named(call.Query)
		if known[q] {
			continue
		}
		if len(p.Calls) == len(masked.Calls) || slices.ContainsFunc([]string{q.Path, q.Tag, q.Near, q.Datacenter}, sensitive.In) {
			p.Errors = append(p.Errors, dialect.Error{
				Line: call.Line, Column: call.Column, Rule: jobspec.RuleSensitiveName, Summary: jobspec.RuleSensitiveName.Title,
				Detail: "What is read here is named by a sensitive variable, but sources are shown in status, events and plans. Name it by a variable that is not sensitive.",
			})
		}
		call.Query, call.Dynamic = query.Query{Kind: q.Kind}, true
	}
	return p
}

// named returns the part of a query that is in the address of its source.
func named(q query.Query) query.Query {
	q.Args = ""
	return q
}
