package task

import (
	"context"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/plugins/driver"
)

// capable is a [Driver] that can tell what its present process can do, which is less than
// its program can if it has outlived an upgrade.
type capable interface {
	Capabilities(ctx context.Context) (driver.Capabilities, error)
}

// dirFor returns the task's directory as a driver can use it. A process that is free on the
// host follows the link to its secrets. A sandbox or a container must be told where they are.
func (n *node) dirFor(ctx context.Context, by Driver) (taskdir.Dir, error) {
	t := n.def.Task
	dir := t.Dir
	asked, ok := by.(capable)
	if !ok || dir.SecretsRoot == "" || !t.Container && !t.Confined {
		return dir, nil
	}
	can, err := asked.Capabilities(ctx)
	if err == nil && !can.SecretsDir {
		dir.SecretsRoot = ""
		n.env.Log.Warn("a task's secrets stay in the data directory, as its driver's process cannot use --secrets-dir; "+
			"if that is of an earlier build, kill it, and restart the task", "task", n.address, "driver", t.Spec.Driver)
	}
	return dir, err
}
