package template

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/plugins/capped"
	"github.com/reconcile/reconcile/plugins/driver"
)

const maxVerifyOutput = 16 << 10

// verify has the block's command judge new content before it replaces the old, and
// returns nil if it may. The task can write what the command runs and reads, so the
// command runs as the task would.
func (n *node) verify(ctx context.Context, p *loop.Pass, content resource.Content) *loop.Result {
	v, f := n.spec.Verify, content.Files.List[0]
	current, _ := n.Current()
	if v == nil || (current.Version != 0 && bytes.Equal(current.File(f.Path), f.Data)) {
		return nil
	}
	if err := n.Task.Prepare(n.Env.Files); err != nil {
		return &loop.Result{Err: err}
	}
	staged, remove, err := n.Env.Files.Stage(n.Task.Dir, f)
	if err != nil {
		return &loop.Result{Err: err}
	}
	defer remove()

	output := capped.Buffer{Limit: maxVerifyOutput}
	outcome, err := n.Task.Runner.Run(ctx, p, n.Env, resource.Command{
		Input: n.Address, Variables: content.Env,
		Command: driver.Command{
			Argv: append([]string{v.Command}, v.Args...), Timeout: v.Timeout, Stdout: &output, Stderr: &output,
			Staged: &driver.Staged{Path: staged, Replaces: n.Task.Dir.Abs(f.Path)},
		},
	})
	if err == nil && outcome.Code == 0 {
		return nil
	}
	if awaited := n.worthAwaiting(p, outcome.Pending); len(awaited) > 0 {
		return &loop.Result{Waiting: loop.Strings(awaited)}
	}
	if err != nil {
		return &loop.Result{Err: fmt.Errorf("verify command %q could not be run: %w", v.Command, err)}
	}
	how := fmt.Sprintf("exit status %d", outcome.Code)
	if outcome.TimedOut {
		how = fmt.Sprintf("it took more than %s", v.Timeout)
	} else if outcome.Signal != "" {
		how = "it died of " + outcome.Signal
	}
	return &loop.Result{
		Err: fmt.Errorf("verify command %q rejected the new content: %s%s", v.Command, how, n.Task.KeepOutput(n.Env.Files, "verify", output.Bytes)),
	}
}

// worthAwaiting returns the pending inputs that may be all that a failed command
// lacks, such as a certificate that the content names. Left out are any that could
// be waiting for this one in turn, and all once there is a file to keep fresh.
func (n *node) worthAwaiting(p *loop.Pass, pending []loop.Address) []loop.Address {
	if current, _ := n.Current(); current.Version != 0 || len(loop.Downstream[resource.Value](p, kind)) > 0 {
		return nil
	}
	for _, other := range n.Task.Spec.Templates {
		if other.Verify != nil {
			address := n.Task.Child(kind, other.Destination)
			pending = slices.DeleteFunc(pending, func(a loop.Address) bool { return a == address })
		}
	}
	return pending
}
