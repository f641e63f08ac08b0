package report

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

func span(file string, line, from, to int) hcl.Range {
	return hcl.Range{Filename: file, Start: hcl.Pos{Line: line, Column: from}, End: hcl.Pos{Line: line, Column: to}}
}

// awkward has, in each place that users write, what each format would otherwise read as its own.
var awkward = jobspec.Diagnostics{
	{Severity: jobspec.SeverityError, Rule: jobspec.Rule{ID: "unknown-function", Title: "Unknown function"}, Summary: `Unknown function "a:b,c"`, Detail: "100%\n::error::[x](y) {0} ##[group]\x1b[2J\r", Range: span("my jobs/a,b:é\n.hcl", 2, 3, 5)},
	{Severity: jobspec.SeverityNote, Rule: jobspec.Rule{ID: "no-job", Title: "No job"}, Summary: "No job"},
}

func TestTextUnderlinesThePlace(t *testing.T) {
	long := strings.Repeat("a", 500) + "XY" + strings.Repeat("b", 500)
	files := map[string]*hcl.File{"f": {Bytes: []byte("\t日本 = \x1bbad\u202e\n" + long + "\n")}}
	var out strings.Builder
	must.NoError(t, Text(&out, jobspec.Diagnostics{
		{Severity: jobspec.SeverityError, Summary: "One", Detail: "first\nsecond", Range: span("f", 1, 8, 11)},
		{Severity: jobspec.SeverityWarning, Summary: "Two", Range: span("f", 2, 501, 503)},
		{Severity: jobspec.SeverityWarning, Summary: "Past the end", Range: span("f", 9, 1, 2)},
	}, files, false))
	must.Eq(t, `f:1:8: error: One
    1 |     日本 = \x1bbad\u202e
      |                ^^^
  first
  second

f:2:501: warning: Two
    2 | ...`+long[440:600]+`...
      | `+strings.Repeat(" ", 63)+`^^

f:9:1: warning: Past the end

`, out.String())
}

func TestTextSpellsOutControlCharacters(t *testing.T) {
	var out strings.Builder
	must.NoError(t, Text(&out, awkward, nil, false))
	must.Eq(t, `my jobs/a,b:é\n.hcl:2:3: error: Unknown function "a:b,c"
  100%
  ::error::[x](y) {0} ##[group]\x1b[2J\r

note: No job

`, out.String())
}

func TestGitHubWritesOneCommandForEachDiagnostic(t *testing.T) {
	var out strings.Builder
	must.NoError(t, GitHub(&out, awkward))
	must.Eq(t, `::error file=my jobs/a%2Cb%3Aé\n.hcl,line=2,endLine=2,col=3,endColumn=5,title=Unknown function "a%3Ab%2Cc"::Unknown function "a:b,c". 100%25%0A::error::[x](y) {0} ## [group]\x1b[2J\r
::notice title=No job::No job
`, out.String())
}

func TestJSONKeepsTextAsItIs(t *testing.T) {
	var out strings.Builder
	must.NoError(t, JSON(&out, awkward, nil))
	var document struct{ Diagnostics []jsonDiagnostic }
	must.NoError(t, json.Unmarshal([]byte(out.String()), &document))
	d := awkward[0]
	must.Eq(t, []jsonDiagnostic{{"error", d.Summary, d.Detail, d.Range.Filename, 2, 3, 2, 5, false, "unknown-function"}, {Severity: "note", Summary: "No job", Rule: "no-job"}}, document.Diagnostics)

	out.Reset()
	must.NoError(t, JSON(&out, nil, []string{"a.hcl"}))
	must.EqJSON(t, `{"diagnostics": [], "files": ["a.hcl"]}`, out.String())
}

func TestSARIFHasRulesAndEscapedLocations(t *testing.T) {
	var out strings.Builder
	must.NoError(t, SARIF(&out, awkward, []string{"first.hcl", "second.hcl"}))
	must.EqJSON(t, `{"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [{
	  "tool": {"driver": {"name": "reconcile", "rules": [
	    {"id": "unknown-function", "shortDescription": {"text": "Unknown function"}}, {"id": "no-job", "shortDescription": {"text": "No job"}}]}},
	  "columnKind": "unicodeCodePoints",
	  "results": [
	    {"ruleId": "unknown-function", "level": "error",
	     "message": {"text": "Unknown function \"a:b,c\". 100%\n::error::\\[x\\](y) {{0}} ##\\[group\\]\u001b\\[2J\r"},
	     "locations": [{"physicalLocation": {"artifactLocation": {"uri": "my%20jobs/a,b:%C3%A9%0A.hcl"},
	       "region": {"startLine": 2, "startColumn": 3, "endLine": 2, "endColumn": 5}}}]},
	    {"ruleId": "no-job", "level": "note", "message": {"text": "No job"},
	     "locations": [{"physicalLocation": {"artifactLocation": {"uri": "first.hcl"}, "region": {"startLine": 1}}}]}]}]}`, out.String())
}
