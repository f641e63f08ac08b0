package report

import (
	"cmp"
	"io"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/jobspec"
)

type sarifLog struct {
	Schema  string     `json:"$schema"`
	Version string     `json:"version"`
	Runs    []sarifRun `json:"runs"`
}

type sarifRun struct {
	Tool struct {
		Driver struct {
			Name  string      `json:"name"`
			Rules []sarifRule `json:"rules"`
		} `json:"driver"`
	} `json:"tool"`
	ColumnKind string        `json:"columnKind"`
	Results    []sarifResult `json:"results"`
}

type sarifRule struct {
	ID               string    `json:"id"`
	ShortDescription sarifText `json:"shortDescription"`
}

type sarifText struct {
	Text string `json:"text"`
}

type sarifResult struct {
	RuleID    string           `json:"ruleId"`
	Level     jobspec.Severity `json:"level"`
	Message   sarifText        `json:"message"`
	Locations []sarifLocation  `json:"locations"`
}

type sarifLocation struct {
	Physical struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region sarifRegion `json:"region"`
	} `json:"physicalLocation"`
}

type sarifRegion struct {
	StartLine   int `json:"startLine"`
	StartColumn int `json:"startColumn,omitempty"`
	EndLine     int `json:"endLine,omitempty"`
	EndColumn   int `json:"endColumn,omitempty"`
}

// In a SARIF message, brackets can make a link and braces a placeholder.
var sarifMarkup = strings.NewReplacer("[", `\[`, "]", `\]`, "{", "{{", "}", "}}")

// SARIF writes a SARIF 2.1.0 log, as code scanning takes it. That refuses a whole log for
// one result with no place, so what is about a flag goes on the first file that was checked.
func SARIF(w io.Writer, diags jobspec.Diagnostics, checked []string) error {
	fallback := "."
	if len(checked) > 0 {
		fallback = checked[0]
	}
	run := sarifRun{ColumnKind: "unicodeCodePoints", Results: make([]sarifResult, len(diags))}
	tool := &run.Tool.Driver
	tool.Name, tool.Rules = "reconcile", []sarifRule{}
	listed := map[string]bool{}
	for i, d := range diags {
		id := d.Rule.ID
		d.Range.Filename = cmp.Or(d.Range.Filename, fallback)
		if !listed[id] {
			listed[id], tool.Rules = true, append(tool.Rules, sarifRule{id, sarifText{sarifMarkup.Replace(d.Rule.Title)}})
		}
		run.Results[i] = sarifResult{RuleID: id, Level: d.Severity, Message: sarifText{sarifMarkup.Replace(sentences(d))}, Locations: locations(d.Range)}
	}
	return encode(w, sarifLog{Schema: "https://json.schemastore.org/sarif-2.1.0.json", Version: "2.1.0", Runs: []sarifRun{run}})
}

func locations(r hcl.Range) []sarifLocation {
	uri := url.URL{Path: repositoryPath(r.Filename)}
	if filepath.IsAbs(filepath.FromSlash(uri.Path)) {
		uri.Scheme, uri.Path = "file", "/"+strings.TrimPrefix(uri.Path, "/")
	}
	var l sarifLocation
	l.Physical.Artifact.URI = uri.String()
	l.Physical.Region = sarifRegion{max(1, r.Start.Line), r.Start.Column, r.End.Line, r.End.Column}
	return []sarifLocation{l}
}
