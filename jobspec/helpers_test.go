package jobspec

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/hcl/v2"
	"github.com/shoenig/test/must"
)

// here marks the line on which a test expects its diagnostic.
const here = "# here"

func writeFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func loadText(src string, opts Options) (*Set, Diagnostics) {
	opts.Stdin = strings.NewReader(src)
	return Load([]string{"-"}, opts)
}

func inJob(body string) string { return "job \"shop\" {\n" + body + "\n}\n" }

func inGroup(body string) string { return inJob("group \"web\" {\n" + body + "\n}") }

func inTask(body string) string { return inGroup(taskBlock("app", body)) }

func taskBlock(name, body string) string {
	return fmt.Sprintf("task %q {\ndriver = \"raw_exec\"\n%s\n}\n", name, body)
}

func templateTo(destination string) string {
	return fmt.Sprintf("template {\ndata = \"x\"\ndestination = %s\n}\n", destination)
}

func withoutNotes(diags Diagnostics) Diagnostics {
	return slices.DeleteFunc(slices.Clone(diags), func(d Diagnostic) bool { return d.Severity == SeverityNote })
}

// mustLoad returns the first job of a file that has no errors.
func mustLoad(t testing.TB, src string, opts Options) *Job {
	t.Helper()
	set, diags := loadText(src, opts)
	must.False(t, diags.HasErrors(), must.Sprint(diags.Error()))
	return set.Jobs[0]
}

func mustLoadTask(t testing.TB, src string) *Task {
	t.Helper()
	return mustLoad(t, src, Options{}).Groups[0].Tasks[0]
}

var testInstance = Instance{
	Index: 2, AllocID: "0123456789ab", Node: "node1", Ports: map[string]int{"http": 20001, "admin-ui": 20002},
	TaskDir: "/data/app/local", SecretsDir: "/data/app/secrets", AllocDir: "/data/alloc",
}

func mustResolve(t testing.TB, task *Task, in Instance) *Task {
	t.Helper()
	resolved, diags := task.Resolve(in)
	must.SliceEmpty(t, diags)
	return resolved
}

func markedLine(t testing.TB, src string) int {
	t.Helper()
	before, _, found := strings.Cut(src, here)
	must.True(t, found, must.Sprint("no line is marked"))
	return 1 + strings.Count(before, "\n")
}

// mustReport asserts that there is one diagnostic, notes aside, on the marked
// line. want is its severity, or "refusal", a colon, and a part of its text.
func mustReport(t testing.TB, src string, diags Diagnostics, want string) {
	t.Helper()
	diags = withoutNotes(diags)
	must.Len(t, 1, diags)
	d := diags[0]
	severity := string(d.Severity)
	if d.BlocksRun {
		must.Eq(t, SeverityWarning, d.Severity)
		severity = "refusal"
	}
	wantSeverity, wantText, _ := strings.Cut(want, ": ")
	must.StrContains(t, d.Summary+": "+d.Detail, wantText)
	must.Eq(t, wantSeverity, severity)
	must.Eq(t, markedLine(t, src), d.Range.Start.Line)
}

type check struct{ name, src, want string }

func runChecks(t *testing.T, checks []check) {
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			_, diags := loadText(c.src, Options{})
			mustReport(t, c.src, diags, c.want)
		})
	}
}

var withoutRanges = must.Cmp(cmpopts.IgnoreTypes(hcl.Range{}), cmpopts.IgnoreUnexported(Task{}, Template{}), cmpopts.EquateComparable(netip.Addr{}))

var app = taskBlock("app", "")

func block(header string, lines ...string) string {
	return header + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func inTemplate(lines ...string) string {
	return inTask(block("template", append([]string{`data = "x"`, `destination = "local/x"`}, lines...)...))
}

func inCertificate(lines ...string) string { return inTask(block(`certificate "tls"`, lines...)) }

func inCheck(lines ...string) string {
	return inTask(block("service", `port = "80"`, block("check", lines...)))
}

func httpPort(lines ...string) string { return block("network", block(`port "http"`, lines...)) }

// mustSee checks a variable's value in ${...}, in a template's env and in the environment.
func mustSee(t *testing.T, siblings, body, name, want string) {
	t.Helper()
	set, diags := loadText(inGroup(taskBlock("app", body+block("env", `V = "${`+name+`}"`))+siblings), Options{})
	must.SliceEmpty(t, withoutNotes(diags))
	task := mustResolve(t, set.Jobs[0].Groups[0].Tasks[0], testInstance)
	must.Eq(t, []string{want, want}, []string{task.Env["V"], task.Variables()[name]}, must.Sprint(name))
	must.Eq(t, want, task.Environ()[dottedName(name)], must.Sprint(name))
	must.Eq(t, want, task.Environ()[variableName(name)], must.Sprint(name))
	must.Eq(t, "", task.Unset(name))
}
