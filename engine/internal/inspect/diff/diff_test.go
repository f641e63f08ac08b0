package diff

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

func summarise(t *testing.T, blocks, value string) summary.Set {
	t.Helper()
	src := "variable \"v\" { sensitive = true }\njob \"j\" {\ntask \"t\" {\ndriver = \"d\"\n" + blocks + "\n}\n}"
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(src), Vars: []string{"v=" + value}})
	must.SliceEmpty(t, diags)
	job := set.Jobs[0]
	task, b := job.Groups[0].Tasks[0], summary.NewBuilder(set.Files)
	declared := graph.Declare(task)
	inputs := make([]resource.Input, len(declared))
	for i, d := range declared {
		inputs[i].Address = loop.Address("t").Child(d.Kind, d.Name)
	}
	b.AddTask("t", b.Describe(summary.Task{Job: job, Group: job.Groups[0], Loaded: task}, declared), inputs)
	return b.Set
}

func TestSensitiveValuesAreHiddenOfAnyType(t *testing.T) {
	for _, c := range []struct{ blocks, before, after, field string }{
		{"kill_timeout = var.v", "90s", "91s", "kill_timeout"},
		{"logs { max_files = var.v }", "7", "8", "logs.max_files"},
		{"user = var.v", "j", "t", "user"}, // which the job has as literals too
		{`user = var.v == "1" ? "a" : "b"`, "1", "2", "user"},
	} {
		diff := Between(summarise(t, c.blocks, c.before), summarise(t, c.blocks, c.after))
		must.Eq(t, map[loop.Address][]api.Difference{"t": {{Field: c.field, Old: fields.Hidden, New: fields.Hidden}}}, diff)
	}
}

func TestDefaultPermsOfAnOlderSummaryAreNoEdit(t *testing.T) {
	const template = "template {\ndata = \"x\"\ndestination = \"a\"\n"
	before, after := summarise(t, template+"perms = \"644\"\n}", ""), summarise(t, template+"}", "")
	must.MapLen(t, 1, Between(before, after))
	must.MapEmpty(t, Between(summary.Set{"t": {Resources: before["t"].Resources}}, after))
}
