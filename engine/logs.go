package engine

import (
	"context"
	"errors"
	"io"

	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// LogQuery says which output of a task is wanted, and where it goes.
type LogQuery struct {
	Task string

	// A stream with no writer is left out.
	Stdout, Stderr io.Writer

	// Tail is how many of the last lines of each stream to begin with. Negative means all.
	Tail int

	// Follow goes on with new output, through restarts of the task and of the engine,
	// until the context ends.
	Follow bool

	// Offline, if set, is told if the engine is not running.
	Offline func(error)
}

// Logs copies what a task has written. With no engine running it copies what the
// data directory has, and returns [ErrNoEngine] if that is nothing.
func (c Client) Logs(ctx context.Context, q LogQuery) error {
	status, err := c.Status(ctx)
	var tasks []string
	for _, r := range status.Resources {
		if r.Kind == resource.TaskKind {
			tasks = append(tasks, r.Address)
		}
	}
	if errors.Is(err, ErrNoEngine) {
		if tasks = logs.Tasks(datadir.Logs(c.DataDir, "")); len(tasks) == 0 {
			return err
		}
		if q.Offline != nil {
			q.Offline(err)
		}
	} else if err != nil {
		return err
	}
	address, err := match(tasks, q.Task, resource.TaskKind)
	if err != nil {
		return err
	}
	return logs.Copy(ctx, q.Stdout, q.Stderr, datadir.Logs(c.DataDir, loop.Address(address)),
		logs.Options{Stdout: q.Stdout != nil, Stderr: q.Stderr != nil, Tail: q.Tail, Follow: q.Follow})
}
