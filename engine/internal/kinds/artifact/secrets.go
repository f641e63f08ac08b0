package artifact

import (
	"errors"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/kinds/secretblock"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// secretsOf returns the secret blocks that a task's artifacts may take values from.
func secretsOf(t *jobspec.Task, blocks []*jobspec.Artifact) []*jobspec.Secret {
	if !slices.ContainsFunc(blocks, func(a *jobspec.Artifact) bool { return a.UsesSecrets }) {
		return nil
	}
	return slices.DeleteFunc(jobspec.Blocks[jobspec.Secret](t), func(s *jobspec.Secret) bool { return len(s.Keys()) == 0 })
}

// fillInSecrets brings the node's blocks up to date. It returns the result of a pass that cannot go on.
func (n *node) fillInSecrets(p *loop.Pass) *loop.Result {
	values := map[string]string{}
	for _, spec := range secretsOf(n.Task.Spec, n.written) {
		switch in := loop.Read[resource.Value](p, n.Task.Child(secretblock.Kind.Name, spec.Name)); {
		case in.Value == nil || in.Value.Outdated || in.Value.Expired(n.Env.Now()):
			return new(resource.Blocked(in))
		case in.Value.Unknown:
			return new(n.suppose(placement{}, false))
		default:
			maps.Copy(values, in.Value.Env)
		}
	}
	if maps.Equal(values, n.secrets) {
		return nil
	}
	instance := n.Task.Instance
	instance.Env = values
	resolved, _ := n.Task.Spec.Resolve(instance) // an artifact's own errors leave it with no URL
	blocks := jobspec.Blocks[jobspec.Artifact](resolved)
	if len(blocks) != len(n.written) {
		return &loop.Result{Err: errors.New("its blocks cannot be computed from the values that the task's secrets have")}
	}
	for i, a := range blocks {
		a.HideAllBut(n.written[i].Source, slices.Collect(maps.Values(values))...)
	}
	n.blocks, n.secrets, n.demands = blocks, values, nil
	return nil
}

// hide returns an error that has the reason of err, and none of a download's secrets.
func hide(d jobspec.Download, err error) error {
	if err == nil || d.Hide(err.Error()) == err.Error() {
		return err
	}
	return hidden{err, d.Hide(err.Error())}
}

type hidden struct {
	err  error
	text string
}

func (h hidden) Error() string { return h.text }
func (h hidden) Unwrap() error { return h.err }
