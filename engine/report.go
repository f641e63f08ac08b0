package engine

import (
	"io"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/inspect/report"
	"github.com/reconcile/reconcile/jobspec"
)

// Report is what is wrong with some job files, in the order of their lines.
type Report struct {
	Diagnostics jobspec.Diagnostics

	// Checked names the job files that were checked.
	Checked []string

	// Files has the text that the diagnostics point into, but for variable files.
	Files map[string]*hcl.File

	set     *jobspec.Set
	sources []string // of templates, also those that are missing
}

// Count returns how many of the diagnostics have a severity.
func (r Report) Count(severity jobspec.Severity) (n int) {
	for _, d := range r.Diagnostics {
		if d.Severity == severity {
			n++
		}
	}
	return n
}

// WriteText writes the diagnostics for people, each with its source line.
func (r Report) WriteText(w io.Writer, colour bool) error {
	return report.Text(w, r.Diagnostics, r.Files, colour)
}

// WriteJSON writes the diagnostics as {"diagnostics": [...], "files": [...]}.
func (r Report) WriteJSON(w io.Writer) error { return report.JSON(w, r.Diagnostics, r.Checked) }

// WriteSARIF writes the diagnostics as a SARIF 2.1.0 log.
func (r Report) WriteSARIF(w io.Writer) error { return report.SARIF(w, r.Diagnostics, r.Checked) }

// WriteGitHub writes the diagnostics as annotations for GitHub Actions.
func (r Report) WriteGitHub(w io.Writer) error { return report.GitHub(w, r.Diagnostics) }
