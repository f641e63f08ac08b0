package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func inBatchTask(lines ...string) string {
	return inJob("type = \"batch\"\n" + block(`task "app"`, append(lines, `driver = "d"`)...))
}

func templateWith(change string) string {
	return block("template", `data = "x"`, `destination = "local/x"`, change)
}

func TestRerunIsChecked(t *testing.T) {
	const rerun = "rerun = true # here"
	runChecks(t, []check{
		{"a service", inTask(rerun), "error: rerun is for a task that ends"},
		{"a sidecar", inGroup(app + sidecar("b", "prestart", rerun)), "error: rerun is for a task that ends"},
		{"poststop", inGroup(app + hooked("b", "poststop", rerun)), "error: never for a change"},
		{"a leader", inBatchTask(rerun, "leader = true"), "error: A leader cannot be run again"},
		{"with a signal", inBatchTask("rerun = true", templateWith(`change_mode = "signal" # here`)), "warning: gets no signal"},
		{"a batch task without", inBatchTask(templateWith(`change_mode = "restart" # here`)), "warning: Add rerun = true"},
		{"a prestart task without", inGroup(app + hooked("b", "prestart", templateWith(`change_mode { mode = "signal" } # here`))), "warning: Add rerun = true"},
	})
}

func TestAChangeModeThatCanActDrawsNoWarning(t *testing.T) {
	for name, src := range map[string]string{
		"a signal to a batch task": inBatchTask(templateWith(`change_mode = "signal"`)),
		"noop":                     inBatchTask(templateWith(`change_mode = "noop"`)),
		"rerun":                    inBatchTask("rerun = true", templateWith(`change_mode = "restart"`)),
		"a sidecar":                inGroup(app + sidecar("b", "prestart", templateWith(`change_mode = "restart"`))),
	} {
		_, diags := loadText(src, Options{})
		must.SliceEmpty(t, withoutNotes(diags), must.Sprint(name))
	}
}

func TestATemplateRerunsItsTaskUnlessItSaysNoop(t *testing.T) {
	for change, want := range map[string]Mode{"": ModeRestart, `change_mode = "noop"`: Noop} {
		must.Eq(t, want, mustLoadTask(t, inBatchTask("rerun = true", templateWith(change))).Templates[0].Change.Mode)
	}
}
