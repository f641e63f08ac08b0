package jobspec

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestSubfoldersWithJobsAreNamed(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"top.hcl", "a/one.hcl", "a/two.nomad", "b/deep/three.job", "named/four.hcl", ".git/five.hcl"} {
		writeFile(t, dir, name, inTask(""))
	}
	writeFile(t, dir, "vars/prod.hcl", "job = 1")
	notes := SkippedFolders([]string{dir, filepath.Join(dir, "named")})
	must.Len(t, 2, notes)
	must.StrHasPrefix(t, filepath.Join(dir, "a")+" holds 2 job files that were not checked", notes[0].Detail)
	must.StrHasPrefix(t, filepath.Join(dir, "b", "deep")+" holds a job file that was not checked", notes[1].Detail)
	must.SliceEmpty(t, SkippedFolders([]string{filepath.Join(dir, "top.hcl"), "-"}))
}

func TestOnlyJobsTellsJobsFromOtherToolsFiles(t *testing.T) {
	for _, c := range []struct{ name, src, want string }{
		{"web.hcl", inTask(""), ""},
		{"web.hcl", "\xff\xfej\x00o\x00b\x00 \x00\"\x00j\x00\"\x00{\x00}\x00", "job-has-no-tasks"},
		{"web.hcl", "j\x00o\x00b\x00 \x00\"\x00j\x00\"\x00{\x00}\x00", "not-a-text-file"},
		{"web.hcl", "job \"web\" {\n", "unclosed-configuration-block"},
		{"web.nomad.hcl", "a = 1", "no-job"},
		{"agent.hcl", "log { level = 1 }", "skipped"},
		{"old.hcl", "\"quoted\" = 1\n}", "skipped"},
		{"terragrunt.hcl", "text = <<EOT\njob \"a\" {}\nEOT\n", "skipped"},
		{"nested.hcl", "pipeline {\n  job \"a\" {}\n}", "skipped"},
	} {
		path := writeFile(t, t.TempDir(), c.name, c.src)
		set, diags := Load([]string{path}, Options{OnlyJobs: true})
		must.Eq(t, c.want, rulesOf(diags), must.Sprint(c.src))
		must.Eq(t, c.want == "skipped", len(set.Checked) == 0)
		must.Eq(t, c.want == "skipped", IsForeign(path))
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
