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
	status, err := c.Status(ctx)
	var tasks []string
	for _, r := range status.Resources {
		if r.Kind == resource.TaskKind {
			tasks = append(tasks, r.Address)
		}
	}
	if errors.Is(err, api.ErrNoEngine) {
		if tasks = logs.Tasks(datadir.Logs(c.DataDir, "")); len(tasks) == 0 {
			return err
		}
		if q.Offline != nil {
			q.Offline(err)
		}
	} else if err != nil {
		return err
	}
	addresses := make([]loop.Address, len(tasks))
	for i, task := range tasks {
		addresses[i] = loop.Address(task)
	}
	if addresses, _, err = Selected(addresses, q.Address); err != nil {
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
