package jobspec

import (
	"path/filepath"
	"strings"
	"testing"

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
		"\n {\"Job\": {}}":            "<stdin>:2:2: JSON for Nomad's API is not supported",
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

func TestFormat(t *testing.T) {
	got, diags := Format([]byte("\ufeffjob \"a\" {\r\nx=\"\"\r\nchange_mode {}\r\n}"), "a.hcl")
	must.SliceEmpty(t, diags)
	must.Eq(t, "job \"a\" {\n  x = \"\"\n  change_mode {}\n}\n", string(got))

	got, diags = Format([]byte("\njob \"a\" {"), "a.hcl")
	must.Nil(t, got)
	must.StrHasPrefix(t, "a.hcl:2:9: Unclosed configuration block", diags.Error())
}
