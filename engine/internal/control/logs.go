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

// Logs copies what a task has written. With no engine running it copies what the
// data directory has, and returns [api.ErrNoEngine] if that is nothing.
func (c Client) Logs(ctx context.Context, q api.LogQuery) error {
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
	address, err := Match(tasks, q.Task, resource.TaskKind)
	if err != nil {
		return err
	}
	return logs.Copy(ctx, q.Stdout, q.Stderr, datadir.Logs(c.DataDir, loop.Address(address)),
		logs.Options{Stdout: q.Stdout != nil, Stderr: q.Stderr != nil, Tail: q.Tail, Follow: q.Follow})
}
