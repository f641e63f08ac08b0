package drivertest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

func needsRun(c driver.Capabilities) string {
	if !c.Run {
		return "the driver does not declare Run"
	}
	return ""
}

// rights prints what a process may do, as far as any shell can tell.
const rights = `id -u; id -G; pwd; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status`

// runAs runs a command as the task would run.
func (t *task) runAs(command driver.Command) (result driver.RunResult) {
	t.must(t.try(startPatience, func(ctx context.Context, c *host.Client) (err error) {
		spec := t.spec
		spec.ID, spec.Logs = newID(), driver.Logs{}
		result, err = c.Run(ctx, spec, command)
		return err
	}), "Run")
	return result
}

func shell(script string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", script}, args...)
}

func checkRun(b *bench) {
	t := b.newTask(obey)
	staged := &driver.Staged{Path: filepath.Join(t.spec.Dir, "local", "new"), Replaces: filepath.Join(t.spec.Dir, "local", "old")}
	b.must(os.WriteFile(staged.Path, []byte("content\n"), 0o644), "stage a file")
	b.must(os.Chmod(staged.Path, 0o644), "stage a file") // whatever the umask

	var stdout, stderr strings.Builder
	script := `echo "$0"; cat "$1" "$RECONCILE_STAGED_FILE"; echo err >&2; (` + rights + `) >"$NOMAD_ALLOC_DIR/run" 2>&1; exit 3`
	result := t.runAs(driver.Command{Argv: shell(script, "a 'b' $c"), Staged: staged, Stdout: &stdout, Stderr: &stderr})
	b.expect(result == driver.RunResult{Code: 3}, "a command that exited with status 3 is reported as %+v", result)
	b.expect(stdout.String() == "a 'b' $c\ncontent\ncontent\n" && stderr.String() == "err\n",
		"a command that prints an argument and the staged file has its output reported as %q and %q", stdout.String(), stderr.String())
	b.expect(t.read("run") != "", "a command does not have the task's environment and folders")
	b.expect(t.read("starts") == "", "Run started the task")

	t.launch()
	t.run(`(` + rights + `) >"$A/task" 2>&1`)
	b.expect(t.read("run") == t.read("task"), "a command does not run as its task does: it has %q, and the task %q", t.read("run"), t.read("task"))
	t.runAs(driver.Command{Argv: shell(":")})
	t.expectOneCopy()
}

func checkEndOfRun(b *bench) {
	t := b.newTask(obey)
	// spawn ends once a child holds the FIFO "other".
	const spawn = `A=$NOMAD_ALLOC_DIR; rm -f "$A/held"; (exec 4<>"$A/other"; echo >"$A/held"; ` + linger + `) & until [ -e "$A/held" ]; do sleep 0.01 || sleep 1; done`

	t.runAs(driver.Command{Argv: shell(spawn)})
	b.expect(!t.alive("other"), "a child of a command runs on after Run has returned")

	var result driver.RunResult
	b.do("Run with a timeout", func(ctx context.Context, c *host.Client) (err error) {
		result, err = c.Run(ctx, t.spec, driver.Command{Argv: shell(linger), Timeout: 200 * time.Millisecond})
		return err
	})
	b.expect(result.TimedOut && !t.alive("other"), "a command that outlasts its timeout is reported as %+v, or runs on", result)

	var running sync.WaitGroup
	defer running.Wait()
	b.do("Run", func(_ context.Context, c *host.Client) error {
		spec := t.spec
		spec.ID = newID()
		running.Go(func() { _, _ = c.Run(b.ctx, spec, driver.Command{Argv: shell(linger)}) })
		return nil
	})
	b.await(func() bool { return t.alive("other") }, "a command with no timeout did not start")
	b.detach()
	b.await(func() bool { return !t.alive("other") }, "a command runs on after the engine has gone")
}
