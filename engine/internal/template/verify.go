package template

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/taskdir"
)

const maxVerifyOutput = 16 << 10

// verify has the block's command judge new content before it replaces the old.
// The task may not be running, so the command runs here, as the task's user.
func (n *node) verify(ctx context.Context, p *loop.Pass, f taskdir.File) error {
	v := n.spec.Verify
	current, _ := n.Current()
	if v == nil || n.Env.DryRun || (current.Version != 0 && bytes.Equal(current.File(f.Path), f.Data)) {
		return nil
	}
	if err := n.Task.Prepare(n.Env.Files); err != nil {
		return err
	}
	staged, remove, err := n.Env.Files.Stage(n.Task.Dir, f)
	if err != nil {
		return err
	}
	defer remove()

	ctx, cancel := context.WithTimeout(ctx, v.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, v.Command, append(slices.Clone(v.Args), staged)...)
	cmd.Dir, cmd.WaitDelay = n.Task.Dir.Path, time.Second
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "RECONCILE_STAGED_FILE=" + staged}
	for name, value := range n.Task.Spec.Environ() {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	var output head
	cmd.Stdout, cmd.Stderr = &output, &output
	isolate(cmd, n.Task.Owner)

	p.Blocking(func() { err = cmd.Run() })
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("it took more than %s", v.Timeout)
	}
	return fmt.Errorf("verify command %q rejected the new content: %w%s", v.Command, err, n.Task.KeepOutput(n.Env.Files, "verify", output))
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(b []byte) (int, error) {
	*h = append(*h, b[:min(len(b), maxVerifyOutput-len(*h))]...)
	return len(b), nil
}
