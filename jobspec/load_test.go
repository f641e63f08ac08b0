package jobspec

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/shoenig/test/must"
	"golang.org/x/text/encoding/unicode"
)

// asSaved returns a text in the ways that editors save it.
func asSaved(t *testing.T, text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		must.NoError(t, err)
		return encoded
	}
	return map[string]string{
		"BOM": "\ufeff" + text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r"), "no last newline": strings.TrimSuffix(text, "\n"),
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
	}
}

func TestFilesAsPeopleSaveThemLoadAlike(t *testing.T) {
	src := "variable \"v\" {}\n" + inTask(block("template", `destination = "x"`, "data = <<-EOT\n  é\n  ${var.v}\n  EOT"))
	const vars = "v = <<EOT\nü\nEOT\n"
	dir := filepath.Join(t.TempDir(), "mes tâches")
	load := func(src, vars string) *Job {
		set, diags := Load([]string{writeFile(t, dir, "a b.nomad", src)}, Options{VarFiles: []string{writeFile(t, dir, "v", vars)}})
		must.SliceEmpty(t, diags)
		return set.Jobs[0]
	}
	want, savedVars := load(src, vars), asSaved(t, vars)
	for name, saved := range asSaved(t, src) {
		job := load(saved, savedVars[name])
		must.Eq(t, "é\nü\n\n", job.Groups[0].Tasks[0].Templates[0].Data, must.Sprint(name))
		must.Eq(t, want.Digest, job.Digest, must.Sprint(name))
	}
}

func TestWhatIsNotAJobGetsOneClearError(t *testing.T) {
	for src, want := range map[string]string{
		"\x7fELF\x02\x01\x00\x00\x00": "<stdin>: Not a text file",
		"j\x00o\x00b\x00":             "UTF-16 without a byte-order mark",
		"# a\n# caf\xe9\n":            "<stdin>:2:6: Invalid character encoding: The byte 0xE9",
		"\n {\"Job\": {}}":            "<stdin>:2:2: JSON jobs are not supported",
		"":                            "<stdin>: No job",
		"image = \"a\"":               "is given with --var-file",
		strings.Repeat(" ", 8<<20+1):  "larger than the limit of 8 MiB",
	} {
		set, diags := loadText(src, Options{})
		must.SliceEmpty(t, set.Jobs)
		must.Len(t, 1, diags)
		must.True(t, diags.HasErrors())
		must.StrContains(t, diags.Error(), want)
	}
}

func TestFoldersStandForTheirJobFiles(t *testing.T) {
	dir := t.TempDir()
	var want []string
	for i, name := range []string{"a.hcl", "b.job", "c.nomad", "d.nomad.hcl"} {
		want = append(want, writeFile(t, dir, name, fmt.Sprintf("job \"j%d\" {\n%s}", i, app)))
	}
	want = append(want, writeFile(t, dir, "prod.vars.hcl", "a = 1"))
	for _, name := range []string{".hidden.hcl", "notes.txt", "old.hcl/e.hcl", "empty/notes.txt"} {
		writeFile(t, dir, name, "junk")
	}
	got, err := Expand([]string{dir, want[0]})
	must.NoError(t, err)
	must.Eq(t, want, got)

	set, diags := Load([]string{dir}, Options{})
	must.Len(t, 4, set.Jobs)
	must.Eq(t, want[4]+": Skipped: The file has no job block.", diags.Error())

	bad := []string{filepath.Join(dir, "empty"), filepath.Join(dir, "missing.hcl"), want[0]}
	_, err = Expand(bad)
	must.ErrorContains(t, err, "empty: the folder holds no")
	must.ErrorContains(t, err, "missing.hcl: ")
	set, diags = Load(bad, Options{})
	must.Len(t, 1, set.Jobs)
	must.Len(t, 2, diags)
}

func TestFilesAreCheckedTogether(t *testing.T) {
	first := "job \"a\" {\nsigner \"ca\" { ttl = \"2d\" }\n" + app + "}"
	load := func(second string) (*Set, Diagnostics) {
		dir := t.TempDir()
		return Load([]string{writeFile(t, dir, "a.hcl", first), writeFile(t, dir, "b.hcl", second)}, Options{})
	}
	for _, c := range []check{
		{"signers", inJob(app + `signer "ca" { ttl = "3d" } # here`), "error: a.hcl:2 differs in ttl"},
		{"jobs", "job \"a\" { # here\n" + app + "}", "refusal: a.hcl:1. The two cannot be run together"},
	} {
		_, diags := load(c.src)
		mustReport(t, c.src, diags, c.want)
	}
	_, diags := load(inJob(app + `signer "ca" { ttl = "48h" }`))
	must.SliceEmpty(t, diags)
	set, diags := load(inCertificate(`signer = "ca"`))
	must.SliceEmpty(t, diags)
	must.SliceEmpty(t, set.Jobs[1].Signers)
}

func TestVariablesTakeTheLastValueGiven(t *testing.T) {
	src := `
variables {
  a = "default"
  b = "default"
  c = "default"
  d = "default"
  n = 1
  l = []
}
variable "o" { type = object({ x = number, y = optional(string, "why") }) }
` + inTask(block("env", `V = "${var.a} ${var.b} ${var.c} ${var.d} ${var.n == 2} ${var.l[0]} ${var.o.x} ${var.o.y}"`))
	dir := t.TempDir()
	job := mustLoad(t, src, Options{
		Environ:  []string{"NOMAD_VAR_b=env", "NOMAD_VAR_c=env", "NOMAD_VAR_other=1", "NOMAD_VAR_o={x = 5}"},
		VarFiles: []string{writeFile(t, dir, "1.hcl", `c = "hcl"`+"\n"+`d = "hcl"`), writeFile(t, dir, "2.json", `{"c": "${json}"}`)},
		Vars:     []string{"d=${a=b}", "n=2", `l=["x"]`},
	})
	must.Eq(t, "default env ${json} ${a=b} true x 5 why", job.Groups[0].Tasks[0].Env["V"])
}

func TestBadVariableValuesAreReported(t *testing.T) {
	src := "variable \"port\" { type = number }\nvariables { l = [] }\n" + inTask("")
	varFile := func(content string) []string { return []string{writeFile(t, t.TempDir(), "v.hcl", content)} }
	for want, opts := range map[string]Options{
		`--var sets "prot", which no job file declares. Did you mean "port"?`: {Vars: []string{"port=1", "prot=1"}},
		"Write --var NAME=VALUE": {Vars: []string{"port"}},
		"<stdin>:1:1: Invalid value for variable: var.port has the type number": {Vars: []string{"port=x"}},
		"--var l must be written as in a job file":                              {Vars: []string{"port=1", "l=[a"}},
		"v.hcl:2:1: Invalid value for variable":                                 {VarFiles: varFile("\nport = []")},
		"v.hcl:2:1: Undeclared variable":                                        {VarFiles: varFile("port = 1\nx = 1")},
		"v.hcl:1:8: Variables not allowed":                                      {VarFiles: varFile("port = a")},
		"v.hcl:1:1: Unexpected block":                                           {VarFiles: varFile("variables {}")},
		"missing: Cannot read variable file":                                    {VarFiles: []string{"missing"}},
	} {
		_, diags := loadText(src, opts)
		must.Len(t, 1, diags)
		must.StrContains(t, diags.Error(), want)
	}
}

func TestFormat(t *testing.T) {
	got, diags := Format([]byte("\ufeffjob \"a\" {\r\nx=\"\"\r\nchange_mode {}\r\n}"), "a.hcl")
	must.SliceEmpty(t, diags)
	must.Eq(t, "job \"a\" {\n  x = \"\"\n  change_mode {}\n}\n", string(got))

	got, diags = Format([]byte("\njob \"a\" {"), "a.hcl")
	must.Nil(t, got)
	must.StrHasPrefix(t, "a.hcl:2:9: Unclosed configuration block", diags.Error())
}

func TestSortOrdersAndDropsDuplicates(t *testing.T) {
	at := func(file string, line int) Diagnostic {
		return Diagnostic{Severity: SeverityError, Range: hcl.Range{Filename: file, Start: hcl.Pos{Line: line}}}
	}
	diags := Diagnostics{at("b", 1), at("a", 10), at("a", 9), at("b", 1)}
	diags.Sort()
	must.Eq(t, Diagnostics{at("a", 9), at("a", 10), at("b", 1)}, diags)
}
