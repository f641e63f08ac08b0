package daemon

import (
	"maps"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// adopt takes note of the tasks that are being applied, and starts passing on their
// output before they can write any.
func (r *runner) adopt(tasks []*task.Definition) {
	// The job of one that is leaving may be known only from the store.
	r.redact(inspect.LeavingJobs(tasks))
	r.tasksMu.Lock()
	for _, def := range tasks {
		r.tasks[def.Task.Address] = def
	}
	r.tasksMu.Unlock()
	for _, def := range tasks {
		if r.follower != nil {
			r.follower.Add(string(def.Task.Address), def.LogDir)
		}
	}
}

// forget lets go of a task of which nothing else is left.
func (r *runner) forget(address loop.Address) {
	if r.follower != nil {
		r.follower.Remove(string(address)) // its last lines still need the label
	}
	r.tasksMu.Lock()
	defer r.tasksMu.Unlock()
	delete(r.tasks, address)
}

func (r *runner) output(l logs.Line) {
	label := l.Task
	if def := r.definition(loop.Address(l.Task)); def != nil {
		label = def.Task.Label
	}
	r.config.OnOutput(api.Output{Task: label, Stderr: l.Stderr, Text: l.Text})
}

func (r *runner) definition(a loop.Address) *task.Definition {
	r.tasksMu.RLock()
	defer r.tasksMu.RUnlock()
	return r.tasks[a]
}

func (r *runner) definitions() map[loop.Address]*task.Definition {
	r.tasksMu.RLock()
	defer r.tasksMu.RUnlock()
	return maps.Clone(r.tasks)
}

func (r *runner) taskAddresses() (tasks []loop.Address) {
	for _, v := range r.graph.Loop.Views() {
		if v.Kind == resource.TaskKind {
			tasks = append(tasks, v.Address)
		}
	}
	return tasks
}

// snapshot is the nodes at one moment.
type snapshot map[loop.Address]loop.View

func (r *runner) snapshot() snapshot {
	views := r.graph.Loop.Views()
	s := make(snapshot, len(views))
	for _, v := range views {
		s[v.Address] = v
	}
	return s
}

// state is empty for a task that has yet to have a pass.
func (s snapshot) state(a loop.Address) resource.TaskState {
	if state, ok := s[a].Output.(*resource.TaskState); ok {
		return *state
	}
	return resource.TaskState{}
}
