// Package payload is the dispatch_payload block: the file that a launch was dispatched with.
package payload

import (
	"context"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the dispatch_payload block.
var Kind = resource.Kind{Name: "dispatch_payload", Declare: declare}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range jobspec.Blocks[jobspec.DispatchPayload](t) {
		if spec.Destination == "" {
			continue
		}
		all = append(all, resource.Declaration{
			Range: spec.Range, Files: []string{spec.Destination},
			Fields: func(s fields.Sheet) { s.Plain("file", spec.Destination) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[struct{}](env, t, address), path: spec.Destination}
			},
		})
	}
	return all
}

type node struct {
	resource.Output[struct{}]
	path string
}

// Reconcile writes an empty file for a launch that has no payload. As in Nomad, the file can be run.
func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	return n.Sync(p, func() loop.Result {
		f := taskdir.File{Path: n.path, Mode: 0o700, Owner: n.Task.Owner, Private: true}
		if launch := n.Task.Instance.Launch; launch != nil && len(launch.Payload) > 0 {
			f.Data = launch.Payload
		}
		u := resource.Update[struct{}]{Type: event.Updated, Verb: "placed"}
		u.Files.List = []taskdir.File{f}
		return loop.Result{Err: n.Commit(u)}
	})
}
