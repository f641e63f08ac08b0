package control

import (
	"context"
	"errors"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// Logs passes on what tasks have written, in order of time. With no engine running it
// reads what the data directory has, and returns [api.ErrNoEngine] if that is nothing.
func (c Client) Logs(ctx context.Context, q api.LogQuery, receive func(api.LogChunk) error) error {
	addresses, err := c.loggedTasks(ctx, q)
	if err != nil {
		return err
	}
	sources := make([]logs.Source, len(addresses))
	for i, a := range addresses {
		sources[i] = logs.Source{Task: string(a), Dir: datadir.Logs(c.DataDir, a)}
	}
	options := logs.Options{Stdout: q.Stdout, Stderr: q.Stderr, Tail: q.Tail, Since: q.Since, Follow: q.Follow}
	return logs.Read(ctx, sources, options, func(chunk logs.Chunk) error {
		if len(sources) == 1 {
			chunk.Task = ""
		}
		return receive(api.LogChunk{Task: chunk.Task, Stderr: chunk.Stderr, Time: chunk.Time, Text: chunk.Text})
	})
}

// loggedTasks returns the tasks that a query is for. Those that no job has any more count
// only if the address fits none of the engine's.
func (c Client) loggedTasks(ctx context.Context, q api.LogQuery) ([]loop.Address, error) {
	status, err := c.Status(ctx)
	offline := errors.Is(err, api.ErrNoEngine)
	if err != nil && !offline {
		return nil, err
	}
	var tasks []loop.Address
	for _, r := range status.Resources {
		if r.Kind == resource.TaskKind {
			tasks = append(tasks, loop.Address(r.Address))
		}
	}
	if found, _, err := Selected(tasks, q.Address); !errors.Is(err, ErrNoMatch) {
		return found, err
	}
	tasks = nil
	for _, task := range logs.Tasks(datadir.Logs(c.DataDir, "")) {
		tasks = append(tasks, loop.Address(task))
	}
	if offline && len(tasks) == 0 {
		return nil, err
	} else if offline && q.Offline != nil {
		q.Offline(err)
	}
	found, _, err := Selected(tasks, q.Address)
	return found, err
}
