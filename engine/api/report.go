package api

import (
	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/jobspec"
)

// Report is what is wrong with some job files, in the order of their lines.
type Report struct {
	Diagnostics jobspec.Diagnostics

	// Checked names the job files that were checked.
	Checked []string

	// Files has the text that the diagnostics point into, but for variable files.
	Files map[string]*hcl.File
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

// Rendering is the output of one template.
type Rendering struct {
	Address string `json:"address"`
	Text    string `json:"text"`
}
