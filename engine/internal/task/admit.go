package task

import (
	"errors"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/plugins/driver"
)

// admit gives the task's files to the process that a request will start. It blocks.
func (n *node) admit(p *pass, by Driver, request driver.Task) error {
	t := n.def.Task
	next := taskdir.Process{Owner: t.Owner}
	if resolver, ok := by.(driver.UserResolver); ok && n.def.Container {
		// A request promises that the task's folders exist.
		if err := t.Prepare(n.env.Files); err != nil {
			return err
		}
		user, err := resolver.ResolveUser(p.ctx, request)
		if err != nil && !errors.Is(err, driver.ErrUnsupported) {
			return err
		}
		next.Resolved, next.User = err == nil, taskdir.Owner{UID: user.UID, GID: user.GID}
	}
	files := make([]taskdir.Files, len(p.inputs))
	for i, in := range p.inputs {
		files[i] = in.current.Value.Files
	}
	return n.env.Files.Admit(t.Dir, next, files)
}
