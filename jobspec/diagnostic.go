package jobspec

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"
)

// Severity says how much a diagnostic matters.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
	SeverityNote    Severity = "note"
)

// Diagnostic is one thing to say about a job file.
type Diagnostic struct {
	Severity Severity
	Rule     Rule
	Summary  string // the rule's title, perhaps with particulars
	Detail   string

	// Range has no line when the subject is a whole file, and no file name
	// either when it is a command-line argument.
	Range hcl.Range

	// BlocksRun marks a job that Nomad would take, but that cannot be run here as
	// it is written. Loading gives these as warnings.
	BlocksRun bool
}

// Silenceable reports whether a job runs in spite of the diagnostic.
func (d Diagnostic) Silenceable() bool { return d.Severity != SeverityError && !d.BlocksRun }

// about adds to the summary what the diagnostic is about.
func (d Diagnostic) about(subject string) Diagnostic {
	d.Summary += ": " + subject
	return d
}

func (d Diagnostic) text() string {
	text := d.Summary
	if d.Detail != "" {
		text += ": " + d.Detail
	}
	switch r := d.Range; {
	case r.Start.Line > 0:
		return fmt.Sprintf("%s:%d:%d: %s", r.Filename, r.Start.Line, r.Start.Column, text)
	case r.Filename != "":
		return r.Filename + ": " + text
	}
	return text
}

// Diagnostics is a list of diagnostics.
type Diagnostics []Diagnostic

// HasErrors reports whether any diagnostic is an error.
func (ds Diagnostics) HasErrors() bool {
	return slices.ContainsFunc(ds, func(d Diagnostic) bool { return d.Severity == SeverityError })
}

// Sort orders the list in place by file, position and text, and drops exact
// duplicates.
func (ds *Diagnostics) Sort() {
	slices.SortStableFunc(*ds, func(a, b Diagnostic) int {
		return cmp.Or(
			cmp.Compare(a.Range.Filename, b.Range.Filename),
			cmp.Compare(a.Range.Start.Line, b.Range.Start.Line),
			cmp.Compare(a.Range.Start.Column, b.Range.Start.Column),
			cmp.Compare(a.Severity, b.Severity),
			cmp.Compare(a.Summary, b.Summary),
			cmp.Compare(a.Detail, b.Detail),
			cmp.Compare(a.Range.End.Byte, b.Range.End.Byte),
		)
	})
	*ds = slices.Compact(*ds)
}

// Error gives one line for each error, or for each diagnostic if none is an error.
func (ds Diagnostics) Error() string {
	errorsOnly := ds.HasErrors()
	var lines []string
	for _, d := range ds {
		if !errorsOnly || d.Severity == SeverityError {
			lines = append(lines, d.text())
		}
	}
	return strings.Join(lines, "\n")
}

// report gathers diagnostics, without duplicates and up to a limit.
type report struct {
	list       Diagnostics
	seen       map[Diagnostic]bool
	errors     int
	errorsOnly bool
	compared   int // names, in search of suggestions
}

func (r *report) sorted() Diagnostics {
	r.list.Sort()
	return r.list
}

// full reports whether further errors would be dropped.
func (r *report) full() bool { return r.errors > maxErrors }

func (r *report) add(d Diagnostic) {
	isError := d.Severity == SeverityError
	if r.full() || r.errorsOnly && !isError || r.seen[d] {
		return
	}
	if r.seen == nil {
		r.seen = map[Diagnostic]bool{}
	}
	r.seen[d] = true
	if isError {
		if r.errors++; r.full() {
			d = RuleTooManyErrors.Errorf(d.Range, "Only the first %d are listed.", maxErrors)
		}
	}
	r.list = append(r.list, d)
}

func (r *report) errorf(at hcl.Range, rule Rule, format string, args ...any) {
	r.add(rule.Errorf(at, format, args...))
}

func (r *report) warnf(at hcl.Range, rule Rule, format string, args ...any) {
	r.add(rule.Warnf(at, format, args...))
}

func (r *report) refusef(at hcl.Range, rule Rule, format string, args ...any) {
	r.add(rule.Refusef(at, format, args...))
}

// addHCL adds HCL's diagnostics, placing at fallback those that have no range.
func (r *report) addHCL(diags hcl.Diagnostics, fallback hcl.Range) {
	for _, d := range diags {
		at, severity := fallback, SeverityError
		if d.Subject != nil {
			at = *d.Subject
		}
		if d.Severity == hcl.DiagWarning {
			severity = SeverityWarning
		}
		r.add(Diagnostic{Severity: severity, Rule: hclRule(d), Summary: d.Summary, Detail: d.Detail, Range: at})
	}
}

// closest returns the candidate that name is most likely a slip for, if any.
func (r *report) closest(name string, candidates iter.Seq[string]) string {
	if r.full() || r.compared > maxComparisons || len(name) > maxNameBytes {
		return ""
	}
	best, bestDistance := "", min(2+len(name)/10, (len(name)+1)/2)+1
	for c := range candidates {
		r.compared++
		if len(c) > len(name)+bestDistance || len(name) > len(c)+bestDistance {
			continue
		}
		distance := levenshtein.Distance(strings.ToLower(name), strings.ToLower(c), nil)
		if distance < bestDistance || distance == bestDistance && c < best {
			best, bestDistance = c, distance
		}
	}
	return best
}

// suggest returns a sentence to append to a detail, or nothing.
func (r *report) suggest(name string, candidates iter.Seq[string]) string {
	return didYouMean(r.closest(name, candidates))
}

func didYouMean(name string) string {
	if name == "" {
		return ""
	}
	return fmt.Sprintf(" Did you mean %q?", name)
}

// place names a line for use inside a sentence.
func place(r hcl.Range) string { return fmt.Sprintf("%s:%d", r.Filename, r.Start.Line) }
