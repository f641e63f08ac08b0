package inspect_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/drivers/rawexec"
	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

// here marks the line that a diagnostic must be on.
const here = "# here"

// offlineInput writes files to a new folder, and returns its job.hcl with two
// drivers: raw_exec, and "box", which can neither signal nor run scripts.
func offlineInput(tb testing.TB, files map[string]string) engine.Input {
	tb.Helper()
	dir := tb.TempDir()
	for name, text := range files {
		must.NoError(tb, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must.NoError(tb, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	box := driver.Info{Name: "box", Version: "1", Capabilities: driver.Capabilities{Container: true}}
	return engine.Input{Paths: []string{filepath.Join(dir, "job.hcl")}, Drivers: engine.Drivers{Builtins: []host.Builtin{{Info: rawexec.Plugin().Info}, {Info: box}}}}
}

func taskWith(name, blocks string) string {
	return fmt.Sprintf("task %q {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\n%s\n}\n", name, blocks)
}

func groupWith(blocks string) string { return "job \"j\" {\ngroup \"g\" {\n" + blocks + "\n}\n}\n" }

func jobWith(blocks string) string { return groupWith(taskWith("t", blocks)) }

func templateOf(destination, text string) string {
	return fmt.Sprintf("template {\ndestination = %q\nchange_mode = \"noop\"\ndata = <<-EOT\n  %s\n  EOT\n}\n", destination, strings.ReplaceAll(text, "\n", "\n  "))
}

func lineOf(text, marker string) int {
	before, _, _ := strings.Cut(text, marker)
	return max(strings.Count(before, "\n"), strings.Count(before, "\r")) + 1
}

type mistake struct {
	name, job       string
	files           map[string]string
	severity        jobspec.Severity
	summary, detail string
}

func mistakes() []mistake {
	const failure, warning = jobspec.SeverityError, jobspec.SeverityWarning
	sourced := jobWith("template {\nsource = \"conf/a.tpl\"\ndestination = \"local/a\"\nchange_mode = \"noop\"\n}")
	boxed := func(blocks string) string { return groupWith("task \"t\" {\ndriver = \"box\"\n" + blocks + "\n}") }
	exposed := func(blocks, text string) string {
		return jobWith(blocks + "\n" + strings.Replace(templateOf("local/a", text), "{", "{ "+here+"\nperms = \"644\"", 1))
	}
	return []mistake{
		{"syntax in a heredoc", jobWith(templateOf("a", "fine\n{{ if }} "+here+"\n{{ end }}")), nil, failure, "Invalid template syntax", "literal {{"},
		{"unknown function", jobWith(templateOf("a", "é\n\né {{ toUper \"a\" }} "+here)), nil, failure, `Unknown function "toUper"`, `Did you mean "toUpper"?`},
		{"unknown function after a run-time variable", jobWith(templateOf("a", "{{ add ${NOMAD_ALLOC_INDEX} 1 }}\n{{ nope }} "+here)), nil, failure, `Unknown function "nope"`, ""},
		{"unknown function in a quoted string", jobWith("template {\ndestination = \"a\"\ndata = \"x\\n\\n{{ nope }}\" " + here + "\n}"), nil, failure, `Unknown function "nope"`, ""},
		{"unknown function in a source file", sourced, map[string]string{"conf/a.tpl": "\ufeffa\r\nb\r\n{{ nope }} " + here}, failure, `Unknown function "nope"`, ""},
		{"unknown function in a source with CR line ends", sourced, map[string]string{"conf/a.tpl": "a\rb\r{{ nope }} " + here + "\r"}, failure, `Unknown function "nope"`, ""},
		{"unknown function in a file that the job reads", jobWith("template {\ndestination = \"a\"\ndata = file(\"a.tpl\")\n}"), map[string]string{"a.tpl": "a\n{{ nope }} " + here + "\n"}, failure, `Unknown function "nope"`, ""},
		{"unsupported function", jobWith(templateOf("a", "{{ plugin \"x\" }} "+here)), nil, failure, `Function "plugin" is not supported`, "cannot run programs"},
		{"missing source", strings.Replace(sourced, `.tpl"`, `.tpl" `+here, 1), nil, warning, "Template source not checked", "There is no file"},
		{"source rendered in place", jobWith("template {\nsource = \"local/a\" " + here + "\ndestination = \"local/a\"\nchange_mode = \"noop\"\n}"), nil, failure, "Template would overwrite its source", "another destination"},
		{"source is a folder", strings.Replace(sourced, `.tpl"`, `.tpl" `+here, 1), map[string]string{"conf/a.tpl/x": ""}, failure, "Cannot read template source", "a.tpl"},
		{"unknown identity", jobWith(`identity "registry" {}` + "\n" + templateOf("secrets/a", "\n{{ identity \"regstry\" }} "+here)), nil, failure, "Unknown identity", `Did you mean "registry"?`},
		{"unknown certificate", jobWith(`certificate "web" {}` + "\n" + templateOf("a", "{{ (certificate \"db\").CA }} "+here)), nil, failure, "Unknown certificate", `no certificate "db"`},
		{"variable of another namespace", jobWith(templateOf("a", "{{ nomadVar \"a@prod\" }} "+here)), nil, failure, "Variable of another namespace", `"default"`},
		{"misspelt name of Nomad's", jobWith(templateOf("a", "{{ env \"NOMAD_ALLOC_DRI\" }} "+here)), nil, warning, "Unknown run-time variable", "NOMAD_ALLOC_DIR"},
		{"constant env text", jobWith("template {\ndestination = \"a\"\nenv = true\ndata = <<EOT\nA=1\nB " + here + "\nEOT\n}"), nil, failure, "Invalid env template", "KEY=VALUE"},

		{"template reads itself", jobWith(templateOf("local/a", "{{ file \"local/./a\" }} "+here)), nil, failure, "Dependency cycle", "template.local/a reads template.local/a (file)"},
		{"cycle by an absolute path", jobWith(templateOf("local/a", "{{ file \"${NOMAD_TASK_DIR}/a\" }} "+here)), nil, failure, "Dependency cycle", "(file)"},
		{"cycle through names_file", jobWith("certificate \"c\" {\nnames_file = \"local/n\" " + here + "\n}\n" + templateOf("local/n", `{{ (certificate "c").CA }}`)), nil, failure, "Dependency cycle", "certificate.c reads template.local/n (names_file)"},
		{"cycle through a bundle", jobWith("ca_bundle \"b\" {\nfiles = [\"local/x\"] " + here + "\n}\n" + templateOf("local/x", `{{ file "local/b.crt" }}`)), nil, failure, "Dependency cycle", "ca_bundle.b reads template.local/x (files)"},
		{"cycle through token_file", jobWith("registry_auth \"r\" {\nregistries = [\"r\"]\ntoken_file = \"secrets/t\" " + here + "\n}\n" + templateOf("secrets/t", `{{ file "secrets/r/config.json" }}`)), nil, failure, "Dependency cycle", "(token_file)"},
		{"cycle through a source", jobWith("template {\nsource = \"local/b\" " + here + "\ndestination = \"local/a\"\nchange_mode = \"noop\"\n}\n" + templateOf("local/b", `{{ file "local/a" }}`)), nil, failure, "Dependency cycle", "(source)"},

		{"Vault secret outside secrets", exposed("", `{{ with secret "kv/db" }}{{ .Data.p }}{{ end }}`), nil, warning, "Secret rendered outside secrets/", `secret "kv/db"`},
		{"token outside secrets", exposed("identity {}", `{{ identity }}`), nil, warning, "Secret rendered outside secrets/", "write secrets/a"},
		{"token from the environment outside secrets", exposed("identity {\nenv = true\nchange_mode = \"restart\"\n}", `{{ env "NOMAD_TOKEN" }}`), nil, warning, "Secret rendered outside secrets/", "identity.default"},
		{"private key outside secrets", exposed(`certificate "c" {}`, `{{ (certificate "c").Key }}`), nil, warning, "Secret rendered outside secrets/", `certificate "c"`},
		{"file from secrets outside it", exposed(`certificate "c" {}`, `{{ file "secrets/c/tls.key" }}`), nil, warning, "Secret rendered outside secrets/", "secrets/c/tls.key"},
		{"no change_mode", jobWith("template { " + here + "\ndestination = \"a\"\ndata = \"{{ key `a` }}\"\n}"), nil, warning, "Template has no change_mode", "Nomad would then restart"},

		{"misspelt driver option", groupWith("task \"t\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"true\"\narsg = [] " + here + "\n}\n}"), nil, failure, "Unknown driver option", `Did you mean "args"?`},
		{"driver option of the wrong type", groupWith("task \"t\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = [1] " + here + "\n}\n}"), nil, failure, "Invalid driver option", "command"},
		{"unknown driver", groupWith("task \"t\" {\ndriver = \"rawexec\" " + here + "\n}"), nil, failure, "Unknown driver", `Did you mean "raw_exec"?`},
		{"signal that the driver lacks", boxed("certificate \"c\" {\nchange_mode = \"signal\" " + here + "\n}"), nil, failure, "Driver cannot do this", "cannot send signals"},
		{"script that the driver lacks", boxed("certificate \"c\" {\nchange_mode = \"script\" " + here + "\nchange_script { command = \"x\" }\n}"), nil, failure, "Driver cannot do this", "cannot run scripts"},
		{"script check that the driver lacks", boxed("service {\ncheck { " + here + "\ntype = \"script\"\ncommand = \"x\"\n}\n}"), nil, failure, "Driver cannot do this", "http or tcp check"},
		{"path that is wrong only for an instance", jobWith("template {\ndata = \"x\"\ndestination = \"${NOMAD_ALLOC_INDEX == \"0\" ? \"../../x\" : \"x\"}\" " + here + "\n}"), nil, failure, "Invalid destination", "outside"},
	}
}

func TestValidateReportsEachMistakeOnItsLine(t *testing.T) {
	for _, m := range mistakes() {
		t.Run(m.name, func(t *testing.T) {
			files := map[string]string{"job.hcl": m.job}
			marked := "job.hcl"
			for name, text := range m.files {
				if files[name] = text; strings.Contains(text, here) {
					marked = name
				}
			}
			in := offlineInput(t, files)
			report := engine.Validate(t.Context(), in)
			report.Diagnostics = slices.DeleteFunc(report.Diagnostics, func(d jobspec.Diagnostic) bool { return d.Severity == jobspec.SeverityNote })
			must.Len(t, 1, report.Diagnostics)
			d := report.Diagnostics[0]
			must.Eq(t, m.severity, d.Severity)
			must.StrHasPrefix(t, m.summary, d.Summary)
			must.StrContains(t, d.Detail, m.detail)
			must.Eq(t, filepath.Join(filepath.Dir(in.Paths[0]), marked), d.Range.Filename)
			must.Eq(t, lineOf(files[marked], here), d.Range.Start.Line)

			var text strings.Builder
			must.NoError(t, engine.WriteReport(&text, report, engine.Text))
			must.StrContains(t, text.String(), here+"\n")

			_, err := engine.MakePlan(t.Context(), engine.Config{Input: in, Location: engine.Location{DataDir: t.TempDir()}}, 0)
			must.Eq(t, m.severity == jobspec.SeverityError, err != nil)
		})
	}
}

func TestValidateIsSilentOnWhatIsFine(t *testing.T) {
	for name, job := range map[string]string{
		"constant text needs no change_mode": jobWith("template {\ndestination = \"a\"\ndata = \"{{ env `HOME` }}\"\n}"),
		"once needs no change_mode":          jobWith("template {\ndestination = \"a\"\nonce = true\ndata = \"{{ key `a` }}\"\n}"),
		"public parts":                       jobWith("certificate \"c\" {}\n" + templateOf("a", `{{ (certificate "c").CA }}{{ file "secrets/c/ca.crt" }}{{ secretExists "x" }}`)),
		"a secret in secrets":                jobWith(templateOf("${NOMAD_SECRETS_DIR}/a", `{{ secret "x" }}`)),
		"a computed name":                    jobWith(templateOf("secrets/a", `{{ identity (env "X") }}`)),
		"a diamond":                          jobWith(templateOf("a", `{{ file "b" }}{{ file "c" }}`) + templateOf("b", `{{ file "c" }}`) + templateOf("c", "x")),
		"one path in two tasks":              groupWith(taskWith("x", templateOf("a", `{{ file "b" }}`)) + taskWith("y", templateOf("b", `{{ file "a" }}`))),
		"a source that a template writes":    jobWith("template {\nsource = \"b\"\ndestination = \"a\"\nchange_mode = \"noop\"\n}\n" + templateOf("b", "x")),
		"other delimiters":                   jobWith("template {\ndestination = \"a\"\nleft_delimiter = \"[[\"\nright_delimiter = \"]]\"\ndata = \"{{ nope }}\"\n}"),
	} {
		t.Run(name, func(t *testing.T) {
			must.SliceEmpty(t, engine.Validate(t.Context(), offlineInput(t, map[string]string{"job.hcl": job})).Diagnostics)
		})
	}
}

func TestCycleAcrossTasksListsEachStepWithItsLine(t *testing.T) {
	job := groupWith(taskWith("x", templateOf("../alloc/a", `{{ file "../alloc/b" }} one`)) +
		taskWith("y", templateOf("../alloc/b", `{{ file "local/c" }} two`)+templateOf("local/c", `{{ file "${NOMAD_ALLOC_DIR}/a" }} three`)))
	in := offlineInput(t, map[string]string{"job.hcl": job})
	diags := engine.Validate(t.Context(), in).Diagnostics
	must.Len(t, 1, diags)
	must.Eq(t, fmt.Sprintf(`None of these could be made first:
  %[1]s:%[2]d: template.../alloc/a reads y/template.../alloc/b (file)
  %[1]s:%[3]d: y/template.../alloc/b reads y/template.local/c (file)
  %[1]s:%[4]d: y/template.local/c reads template.../alloc/a (file)`, in.Paths[0], lineOf(job, "one"), lineOf(job, "two"), lineOf(job, "three")), diags[0].Detail)
}

func TestValidateReportsEverythingInOnePassInOrder(t *testing.T) {
	job := groupWith(taskWith("x", templateOf("a", "{{ nope }}\n{{ nada }}")+`kill_signal = "SIGWHAT"`) + "task \"y\" {\ndriver = \"raw_exec\"\n}")
	var summaries []string
	for _, d := range engine.Validate(t.Context(), offlineInput(t, map[string]string{"job.hcl": job})).Diagnostics {
		summaries = append(summaries, d.Summary)
	}
	must.Eq(t, []string{`Unknown function "nope"`, `Unknown function "nada"`, "Invalid value", "Missing driver option"}, summaries)
}

func TestUnknownDriversCanBeWaivedButNotForARun(t *testing.T) {
	in := offlineInput(t, map[string]string{"job.hcl": groupWith("task \"t\" {\ndriver = \"java\"\nconfig { jar = 1 }\n}")})
	in.AllowUnknownDrivers = true
	report := engine.Validate(t.Context(), in)
	must.Len(t, 1, report.Diagnostics)
	must.Eq(t, jobspec.SeverityNote, report.Diagnostics[0].Severity)
	_, err := engine.MakePlan(t.Context(), engine.Config{Input: in, Location: engine.Location{DataDir: t.TempDir()}}, 0)
	must.ErrorIs(t, err, api.ErrInvalid)
}

func TestValidateFailsForWhatARunRefuses(t *testing.T) {
	for name, job := range map[string]string{
		"a block":    jobWith("csi_plugin {}"),
		"a function": jobWith(templateOf("a", `{{ plugin "x" }}`)),
		"a port":     fmt.Sprintf("job \"j\" {\ngroup \"a\" {\n%s}\ngroup \"b\" {\n%[1]s}\n}\n", "network {\nport \"a\" { static = 80 }\n}\n"+taskWith("t", "")),
		"all ports":  groupWith("count = 6001\nnetwork {\nport \"a\" {}\nport \"b\" {}\n}\n" + taskWith("t", "")),
	} {
		for allow, want := range map[bool]jobspec.Severity{false: jobspec.SeverityError, true: jobspec.SeverityWarning} {
			in := offlineInput(t, map[string]string{"job.hcl": job})
			in.AllowUnsupported = allow
			diags := engine.Validate(t.Context(), in).Diagnostics
			must.Len(t, 1, diags, must.Sprint(name))
			must.Eq(t, want, diags[0].Severity)
			must.True(t, diags[0].BlocksRun)
		}
	}
}

func TestValidateChecksEveryInstance(t *testing.T) {
	for _, task := range []string{
		taskWith("t", "template {\ndata = \"x\"\ndestination = \"local/${NOMAD_ALLOC_INDEX}\"\n}\n"+templateOf("local/2", "x")),
		taskWith("t", `env { A = ["a", "b"][NOMAD_ALLOC_INDEX] }`),
		"task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = jsondecode(NOMAD_ALLOC_INDEX == \"2\" ? \"[]\" : \"1\") }\n}",
	} {
		validate := func(count string) jobspec.Diagnostics {
			return engine.Validate(t.Context(), offlineInput(t, map[string]string{"job.hcl": groupWith("count = " + count + "\n" + task)})).Diagnostics
		}
		must.SliceEmpty(t, validate("2"))
		must.True(t, validate("4").HasErrors())
		must.StrContains(t, validate("4").Error(), "instance 2.")
	}
}

func TestLinesOfVariableFilesAreNotShown(t *testing.T) {
	in := offlineInput(t, map[string]string{"job.hcl": "variable \"pin\" { type = number }\n" + jobWith(""), "v.hcl": `pin = "CANARY"`})
	in.Options.VarFiles = []string{filepath.Join(filepath.Dir(in.Paths[0]), "v.hcl")}
	var text strings.Builder
	must.NoError(t, engine.WriteReport(&text, engine.Validate(t.Context(), in), engine.Text))
	must.StrContains(t, text.String(), "v.hcl:1:")
	must.StrNotContains(t, text.String(), "CANARY")
}

func TestAFloodOfTemplateErrorsIsCutShort(t *testing.T) {
	diags := engine.Validate(t.Context(), offlineInput(t, map[string]string{"job.hcl": jobWith(templateOf("a", strings.Repeat("{{ nope }}\n", 2000)))})).Diagnostics
	must.Len(t, 501, diags)
	must.Eq(t, "Too many errors", diags[500].Summary)

	large := strings.Repeat("x", 1<<20) + strings.Repeat("{{ nope }}", 2000)
	diags = engine.Validate(t.Context(), offlineInput(t, map[string]string{"job.hcl": jobWith(templateOf("a", large))})).Diagnostics
	must.Between(t, 10, len(diags), 30)
	must.Eq(t, "Too many errors", diags[len(diags)-1].Summary)
}

// FuzzValidate covers what lies between the parsers: placing a template's errors
// in its job file, and writing them out.
func FuzzValidate(f *testing.F) {
	for _, m := range mistakes() {
		f.Add(m.job)
	}
	in := offlineInput(f, nil)
	in.Paths = []string{"-"}
	f.Fuzz(func(t *testing.T, job string) {
		in.Options.Stdin = strings.NewReader(job)
		report := engine.Validate(t.Context(), in)
		var text strings.Builder
		must.NoError(t, engine.WriteReport(&text, report, engine.Text))
		must.False(t, strings.ContainsAny(text.String(), "\x1b\r\x00"))
		must.NoError(t, engine.WriteReport(io.Discard, report, engine.SARIF))
		must.NoError(t, engine.WriteReport(io.Discard, report, engine.GitHub))
	})
}

// BenchmarkValidate shows how the cost grows: ns/task stays level if it is linear.
func BenchmarkValidate(b *testing.B) {
	for _, tasks := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint(tasks, "-tasks"), func(b *testing.B) {
			var job strings.Builder
			for i := range tasks {
				blocks := "identity { file = true }\ncertificate \"c\" {}\n" + templateOf("local/a", fmt.Sprintf(`{{ key "k%d" }} ${NOMAD_ALLOC_INDEX} {{ secret "s" }}`, i))
				blocks = strings.Replace(blocks, "template {", "template {\nperms = \"644\"", 1) // which earns a warning
				fmt.Fprintf(&job, "group \"g%d\" {\n%s}\n", i, taskWith("t", blocks))
			}
			in := offlineInput(b, map[string]string{"job.hcl": "job \"j\" {\n" + job.String() + "}\n"})
			for b.Loop() {
				report := engine.Validate(b.Context(), in)
				must.Eq(b, tasks, report.Count(jobspec.SeverityWarning))
				must.NoError(b, engine.WriteReport(io.Discard, report, engine.Text))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tasks), "ns/task")
		})
	}
}
