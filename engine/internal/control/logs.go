package control

import (
	"context"
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// Logs passes on what tasks have written, in order of time. With no engine running it
// reads what the data directory has, and returns [api.ErrNoEngine] if that is nothing.
func (c Client) Logs(ctx context.Context, q api.LogQuery, receive func(api.LogChunk) error) error {
	addresses, later, err := c.loggedTasks(ctx, q)
	if err != nil {
		return err
	}
	options := logs.Options{Stdout: q.Stdout, Stderr: q.Stderr, Tail: q.Tail, Since: q.Since, Follow: q.Follow}
	if q.Follow && later != nil {
		options.Relist = func() []logs.Source {
			return c.sources(slices.DeleteFunc(c.tasksWithLogs(), func(a loop.Address) bool { return !later.Selects(a) }))
		}
	}
	return logs.Read(ctx, c.sources(addresses), options, func(chunk logs.Chunk) error {
		if len(addresses) == 1 && options.Relist == nil {
			chunk.Task = ""
		}
		return receive(api.LogChunk{Task: chunk.Task, Stderr: chunk.Stderr, Time: chunk.Time, Text: chunk.Text})
	})
}

func (c Client) sources(tasks []loop.Address) []logs.Source {
	sources := make([]logs.Source, len(tasks))
	for i, a := range tasks {
		sources[i] = logs.Source{Task: string(a), Dir: datadir.Logs(c.DataDir, a)}
	}
	return sources
}

func (c Client) tasksWithLogs() (tasks []loop.Address) {
	for _, address := range logs.Tasks(datadir.Logs(c.DataDir, "")) {
		tasks = append(tasks, loop.Address(address))
	}
	return tasks
}

// loggedTasks returns the tasks that a query is for. Those that no job has any more count
// only if the address fits none of the engine's. Later is set if launches to come fit it too.
func (c Client) loggedTasks(ctx context.Context, q api.LogQuery) (_ []loop.Address, later *task.Selector, _ error) {
	status, err := c.Status(ctx)
	offline := errors.Is(err, api.ErrNoEngine)
	if err != nil && !offline {
		return nil, nil, err
	}
	var tasks []loop.Address
	launched := map[string]bool{}
	for _, r := range status.Resources {
		switch a := loop.Address(r.Address); r.Kind {
		case resource.TaskKind:
			tasks = append(tasks, a)
		case loop.LaunchesKind:
			launched[a.Job()] = true
		}
	}
	if len(launched) > 0 {
		finished := slices.DeleteFunc(c.tasksWithLogs(), func(a loop.Address) bool { p := a.Parts(); return p.Launch == "" || !launched[p.Job] })
		tasks = slices.Compact(slices.Sorted(slices.Values(append(tasks, finished...))))
	}
	ending := q.Address
	if job := WholeJob(tasks, ending); launched[job] {
		if ending = job + "/"; !slices.ContainsFunc(tasks, func(a loop.Address) bool { return a.Job() == job }) {
			return nil, &task.Selector{Job: job, Index: task.AnyIndex}, nil
		}
	}
	if found, s, err := Selected(tasks, ending); !errors.Is(err, ErrNoMatch) {
		if launched[s.Job] && s.Launch == "" {
			later = &s
		}
		return found, later, err
	}
	if tasks = c.tasksWithLogs(); offline && len(tasks) == 0 {
		return nil, nil, err
	} else if offline && q.Offline != nil {
		q.Offline(err)
	}
	found, _, err := Selected(tasks, q.Address)
	return found, nil, err
}
