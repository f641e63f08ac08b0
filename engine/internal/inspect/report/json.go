package report

import (
	"encoding/json"
	"io"

	"github.com/reconcile/reconcile/jobspec"
)

type jsonDiagnostic struct {
	Severity  jobspec.Severity `json:"severity"`
	Summary   string           `json:"summary"`
	Detail    string           `json:"detail"`
	File      string           `json:"file"`
	Line      int              `json:"line"`
	Column    int              `json:"column"`
	EndLine   int              `json:"end_line"`
	EndColumn int              `json:"end_column"`
	BlocksRun bool             `json:"blocks_run,omitempty"`
	Rule      string           `json:"rule"`
}

// JSON writes the diagnostics, and the files that were checked. A place that is not known is zero.
func JSON(w io.Writer, diags jobspec.Diagnostics, checked []string) error {
	list := make([]jsonDiagnostic, len(diags))
	for i, d := range diags {
		r := d.Range
		list[i] = jsonDiagnostic{d.Severity, d.Summary, d.Detail, r.Filename, r.Start.Line, r.Start.Column, r.End.Line, r.End.Column, d.BlocksRun, d.Rule.ID}
	}
	return encode(w, struct {
		Diagnostics []jsonDiagnostic `json:"diagnostics"`
		Files       []string         `json:"files"`
	}{list, append([]string{}, checked...)})
}

func encode[T any](w io.Writer, document T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
