package task

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestResourcesThatWereNotEnforcedRestartAndReviveNothing(t *testing.T) {
	const task = "task \"t\" {\ndriver = \"d\"\nconfig { command = \"a\" }\n"
	without, with := define(t, task+"}").digest(), define(t, task+"resources { memory = 64 }\n}")
	must.NotEq(t, without, with.digest())
	for covered, want := range map[bool]string{false: with.digest(), true: without} {
		n := new(node)
		n.def, n.record = with, record{Process: &process{Spec: without}, FailedSpec: without, CoversResources: covered}
		n.coverResources()
		must.Eq(t, []string{want, want}, []string{n.record.Process.Spec, n.record.FailedSpec})
		must.True(t, n.record.CoversResources && n.dirty != covered)
	}
}
