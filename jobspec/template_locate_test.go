package jobspec

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestLocateFindsTextWhereItWasWritten(t *testing.T) {
	const locals = "locals {\nlines = \"1\\n2\\n3\"\n}\n"
	for name, data := range map[string]string{
		"heredoc":             "<<EOT\na\n  b @ c\nEOT",
		"first character":     "<<EOT\n@\nEOT",
		"indented heredoc":    "<<-EOT\n    a\n\n      é @\n    EOT",
		"indented first line": "<<-EOT\n\t\t@\n\t\tb\n\t\tEOT",
		"escaped":             "<<EOT\n$${a} %%{b} @\nEOT",
		"quoted":              `"a\n\"b\"\u00e9\t@"`,
		"after many lines":    "<<EOT\n${local.lines}\n${NOMAD_TASK_DIR} x @\n${local.lines}\nEOT",
		"after a loop":        "<<EOT\n%{for i in [1, 2]}\nline\n%{endfor}\nend @\nEOT",
		"trimmed":             "trimspace(<<EOT\n\n a\n@\nEOT\n)",
		"local":               "local.text",
	} {
		t.Run(name, func(t *testing.T) {
			src := locals + inTask(block("template", `destination = "x"`, "data = "+data))
			if name == "local" {
				src += "locals {\ntext = <<EOT\n${local.lines}\n @\nEOT\n}\n"
			}
			tpl := mustLoadTask(t, src).Templates[0]
			before, _, _ := strings.Cut(tpl.Data, "@")
			got := tpl.Locate(1+strings.Count(before, "\n"), len(before)-strings.LastIndex(before, "\n"))
			must.Eq(t, rangeAt(stdinName, []byte(src), strings.Index(src, "@")), got)
		})
	}
}

func TestLocateFollowsTheFileFunction(t *testing.T) {
	dir := t.TempDir()
	path := writeFile(t, dir, "a.tpl", "one\ntwo\n")
	set, diags := Load([]string{writeFile(t, dir, "job.hcl", inTask(block("template", `destination = "x"`, `data = file("a.tpl")`)))}, Options{})
	must.SliceEmpty(t, diags)
	got := set.Jobs[0].Groups[0].Tasks[0].Templates[0].Locate(2, 2)
	must.Eq(t, path, got.Filename)
	must.Eq(t, 2, got.Start.Line)
	must.Eq(t, "w", string(got.SliceBytes(set.Files[path].Bytes)))
}
