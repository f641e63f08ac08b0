package jobspec

import (
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/shoenig/test/must"
)

func TestEveryProblemIsReportedInOnePass(t *testing.T) {
	set, diags := loadText(inTask("user = []\nkill_signal = \"x\"\n"+templateTo(`"../x"`)+`certificate "c" { signer = "y" }`), Options{})
	var lines []int
	for _, d := range diags {
		lines = append(lines, d.Range.Start.Line)
	}
	must.Eq(t, []int{5, 6, 9, 11}, lines)
	must.Eq(t, "x", set.Jobs[0].Groups[0].Tasks[0].Templates[0].Data)
}

func TestSortOrdersAndDropsDuplicates(t *testing.T) {
	at := func(file string, line int) Diagnostic {
		return Diagnostic{Severity: SeverityError, Range: hcl.Range{Filename: file, Start: hcl.Pos{Line: line}}}
	}
	diags := Diagnostics{at("b", 1), at("a", 10), at("a", 9), at("b", 1)}
	diags.Sort()
	must.Eq(t, Diagnostics{at("a", 9), at("a", 10), at("b", 1)}, diags)
}
