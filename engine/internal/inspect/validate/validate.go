// Package validate finds what is wrong with jobs beyond their own text: in their
// templates, between their blocks, and against their drivers. It needs no
// network and no data directory.
package validate

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
)

// maxErrors bounds what is listed. Placing an error takes a walk through its
// template, so one in a large template counts once more for each errorBytes of that.
const (
	maxErrors  = 500
	errorBytes = 32 << 10
)

// Jobs checks the outlines of jobs. Earlier holds what loading them found, so that
// nothing is reported which one of those caused. The result is not sorted.
func Jobs(groups []*outline.Group, drivers *Drivers, earlier jobspec.Diagnostics) jobspec.Diagnostics {
	c := checker{broken: map[string]bool{}, seen: map[jobspec.Diagnostic]bool{}}
	for _, d := range earlier {
		if d.Severity == jobspec.SeverityError {
			c.broken[d.Range.Filename] = true
		}
	}
	for _, g := range groups {
		for _, t := range g.Tasks {
			if !c.broken[g.Job.Range.Filename] && !c.broken[""] {
				c.add(t.Problems...)
			}
			c.driver(t, drivers)
			for _, b := range t.Blocks {
				if b.Text != nil {
					c.template(b)
				}
			}
		}
		c.cycles(g)
		c.jobName(g.Job)
	}
	c.installs(groups)
	return c.found
}

type checker struct {
	broken map[string]bool // files that did not load cleanly
	found  jobspec.Diagnostics
	seen   map[jobspec.Diagnostic]bool
	errors int
	weight int // what an error in the present template counts, beyond one
}

func (c *checker) full() bool { return c.errors > maxErrors }

func (c *checker) add(diags ...jobspec.Diagnostic) {
	for _, d := range diags {
		if c.full() || c.seen[d] {
			continue
		}
		c.seen[d] = true
		if d.Severity == jobspec.SeverityError || d.BlocksRun {
			if c.errors += 1 + c.weight; c.full() {
				d.Severity, d.Rule, d.Summary = jobspec.SeverityError, jobspec.RuleTooManyErrors, jobspec.RuleTooManyErrors.Title
				d.Detail = "Later ones in templates and driver options are not listed."
			}
		}
		c.found = append(c.found, d)
	}
}

func (c *checker) errorf(at hcl.Range, rule jobspec.Rule, format string, args ...any) {
	c.add(rule.Errorf(at, format, args...))
}

func (c *checker) warnf(at hcl.Range, rule jobspec.Rule, format string, args ...any) {
	c.add(rule.Warnf(at, format, args...))
}

// suggest returns a sentence that offers the name which this one is a slip for, or nothing.
func suggest(name string, candidates []string) string {
	if len(name) > 128 {
		return ""
	}
	best, least := "", min(2+len(name)/10, (len(name)+1)/2)+1
	for _, candidate := range candidates[:min(len(candidates), 1000)] {
		if d := levenshtein.Distance(strings.ToLower(name), strings.ToLower(candidate), nil); d < least {
			best, least = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" Did you mean %q?", best)
}

// line names a place for use inside a sentence.
func line(r hcl.Range) string { return fmt.Sprintf("%s:%d", r.Filename, r.Start.Line) }
