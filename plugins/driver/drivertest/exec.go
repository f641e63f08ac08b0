package drivertest

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

func needsExec(c driver.Capabilities) string {
	if !c.Exec {
		return "the driver does not declare Exec"
	}
	return ""
}

func (t *task) exec(session driver.Session) (result driver.RunResult) {
	t.do("Exec", func(ctx context.Context, c *host.Client) (err error) {
		result, err = c.Exec(ctx, t.spec.ID, session)
		return err
	})
	return result
}

// execInBackground starts a command. The result ends the call, and waits for that.
func (t *task) execInBackground(session driver.Session) (end func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	var running sync.WaitGroup
	t.do("Exec", func(_ context.Context, c *host.Client) error {
		running.Go(func() { _, _ = c.Exec(ctx, t.spec.ID, session) }) // only its effect matters
		return nil
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func checkExec(b *bench) {
	t := b.running()
	input := strings.Repeat("more than a pipe holds, with the keys that detach from a container: \x10\x11\n", 3000)
	var stdout, stderr strings.Builder
	script := `echo "$0"; cat; echo err >&2; (` + rights + `) >"$NOMAD_ALLOC_DIR/exec" 2>&1; exit 3`
	result := t.exec(driver.Session{Argv: shell(script, "a 'b' $c"), Stdin: strings.NewReader(input), Stdout: &stdout, Stderr: &stderr})
	b.expect(result == driver.RunResult{Code: 3}, "a command that exited with status 3 is reported as %+v", result)
	b.expect(stdout.String() == "a 'b' $c\n"+input && stderr.String() == "err\n",
		"a command that prints an argument and %d bytes of input has its output reported as %d bytes, %.40q, and %q",
		len(input), stdout.Len(), stdout.String(), stderr.String())
	t.run(`(` + rights + `) >"$A/task" 2>&1`)
	b.expect(t.read("exec") == t.read("task"), "a command does not run as its task does: it has %q, and the task %q", t.read("exec"), t.read("task"))

	end := t.execInBackground(driver.Session{Argv: shell("(" + linger + ") & wait")})
	b.await(func() bool { return t.alive("other") }, "a second command did not start")
	end()
	b.await(func() bool { return !t.alive("other") }, "a command runs on after its call has ended")

	t.exit(0)
	t.awaitExit()
	err := b.try(b.patience, func(ctx context.Context, c *host.Client) error {
		_, err := c.Exec(ctx, t.spec.ID, driver.Session{Argv: shell(":")})
		return err
	})
	b.expect(errors.Is(err, driver.ErrGone), "Exec in a task that has exited must say that it is gone, and gave: %v", err)
}

func checkTerminal(b *bench) {
	t := b.running()
	var output strings.Builder
	terminal := &driver.Terminal{Name: "vt100", Size: driver.TerminalSize{Rows: 11, Columns: 77}}
	result := t.exec(driver.Session{Argv: shell(`test -t 0 && echo "$TERM" >/dev/tty && exit 4`), Stdout: &output, Terminal: terminal})
	b.expect(result.Code == 4 && strings.Contains(output.String(), "vt100"),
		"a command that prints $TERM to its terminal is reported as %+v, with the output %q", result, output.String())

	keys, keyboard := io.Pipe()
	defer keys.Close()
	resized := make(chan driver.TerminalSize, 1)
	terminal.Resized = resized
	script := `trap 'echo >"$NOMAD_ALLOC_DIR/interrupted"; exit' INT; while :; do stty size >>"$NOMAD_ALLOC_DIR/size"; sleep 0.05 || sleep 1; done`
	defer t.execInBackground(driver.Session{Argv: shell(script), Stdin: keys, Terminal: terminal})()
	b.await(func() bool { return strings.HasSuffix(t.read("size"), "11 77\n") }, "a terminal does not have the size that it was given")
	resized <- driver.TerminalSize{Rows: 22, Columns: 88}
	b.await(func() bool { return strings.HasSuffix(t.read("size"), "22 88\n") }, "a terminal does not follow a change of size")
	go func() { _, _ = keyboard.Write([]byte("\x03")) }() // it ends when keys is closed
	b.await(func() bool { return t.read("interrupted") != "" }, "Ctrl-C does not interrupt a command that has a terminal")
}
