package daemon

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

func TestTaskThatIsPutBackDoesNotPassForRemoved(t *testing.T) {
	const address = "j/g.1/t"
	def := &task.Definition{Task: &resource.Task{Job: &jobspec.Job{}, Group: &jobspec.Group{}, Spec: &jobspec.Task{}}}
	m := moment{
		views:       snapshot{address: {Output: &resource.TaskState{Leaving: true, Ended: true}}},
		definitions: map[loop.Address]*task.Definition{address: def},
	}
	w := newWait(untilApplied, []loop.Address{address})
	outcomes, over := w.look(m)
	must.SliceEmpty(t, outcomes)
	must.False(t, over)

	def.Leaving = task.WithInstance
	outcomes, over = w.look(m)
	must.Eq(t, []api.Outcome{{Address: address, Result: api.Removed}}, outcomes)
	must.True(t, over)
}
