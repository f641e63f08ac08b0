package report

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

// GitHub writes one workflow command for each diagnostic, which GitHub Actions
// shows as an annotation on its line.
func GitHub(w io.Writer, diags jobspec.Diagnostics) error {
	// The runner also takes "##[" anywhere in a line for the start of a command.
	message := strings.NewReplacer("%", "%25", "\n", "%0A", "##[", "## [")
	property := strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C", "##[", "## [")
	out := bufio.NewWriter(w)
	for _, d := range diags {
		command, r := string(d.Severity), d.Range
		if d.Severity == jobspec.SeverityNote {
			command = "notice"
		}
		fmt.Fprintf(out, "::%s ", command)
		if r.Filename != "" {
			fmt.Fprintf(out, "file=%s,", property.Replace(api.Printable(repositoryPath(r.Filename))))
		}
		if r.Start.Line > 0 {
			fmt.Fprintf(out, "line=%d,endLine=%d,", r.Start.Line, max(r.Start.Line, r.End.Line))
		}
		if r.Start.Line > 0 && r.End.Line == r.Start.Line { // columns are allowed within one line only
			fmt.Fprintf(out, "col=%d,endColumn=%d,", r.Start.Column, r.End.Column)
		}
		// The log shows the message without the title.
		lines := strings.Split(sentences(d), "\n")
		for i := range lines {
			lines[i] = api.Printable(lines[i])
		}
		fmt.Fprintf(out, "title=%s::%s\n", property.Replace(api.Printable(d.Summary)), message.Replace(strings.Join(lines, "\n")))
	}
	return out.Flush()
}

// sentences returns the summary and the detail as one text.
func sentences(d jobspec.Diagnostic) string {
	if d.Detail == "" {
		return d.Summary
	}
	return d.Summary + ". " + d.Detail
}

// repositoryPath returns a path from the working directory if it is in there, with slashes.
func repositoryPath(name string) string {
	if dir, err := os.Getwd(); err == nil && filepath.IsAbs(name) {
		if rel, err := filepath.Rel(dir, name); err == nil && filepath.IsLocal(rel) {
			name = rel
		}
	}
	return filepath.ToSlash(filepath.Clean(name))
}
