package docker

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/capped"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	maxScriptOutput = 4096

	// killMarked kills each process whose environment holds $0. The API has no
	// call that ends an exec, and the pid that it reports is the daemon's host's.
	killMarked = `for p in /proc/[0-9]*; do grep -q "$0" "$p/environ" && kill -9 "${p#/proc/}"; done 2>/dev/null; exit 0`

	// unlikelyKeys detach from a command, which the API cannot turn off. The default, Ctrl-P
	// and Ctrl-Q, is typed in shells and occurs in binary input.
	unlikelyKeys = "ctrl-^,ctrl-^,ctrl-@,ctrl-^,ctrl-]"
)

func (d *docker) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	output := capped.Buffer{Limit: maxScriptOutput}
	result, err := d.Exec(ctx, id, driver.Session{Argv: argv, Stdout: &output, Stderr: &output})
	return driver.ScriptResult{Code: result.Code, Output: output.Bytes}, err
}

// Exec implements [driver.Execer].
func (d *docker) Exec(ctx context.Context, id string, session driver.Session) (driver.RunResult, error) {
	t, err := d.find(ctx, id, nil)
	if err != nil && ctx.Err() != nil {
		return driver.RunResult{}, driver.ErrNotRun
	} else if err != nil {
		return driver.RunResult{}, err
	}
	_ = t.files.update() // it has logged the error, which must not fail a check
	mark := "RECONCILE_SCRIPT=" + rand.Text()
	e := execution{task: t}
	code, err := e.run(ctx, session, mark)
	switch {
	case err == nil:
	case ctx.Err() == nil && !e.started:
		err = t.explain(ctx, "run the command", err)
	case ctx.Err() == nil:
		_, _ = e.abandon(mark) // the first error says more
		err = t.explain(ctx, "run the command", err)
	default:
		code, err = e.abandon(mark)
	}
	return driver.RunResult{Code: code}, err
}

// execution is one command inside a container.
type execution struct {
	*task
	exec    string // its ID, once the daemon has given one
	started bool
}

// abandon kills a command that nobody waits for any more. If it was only the daemon that
// was slow, the command's own status is returned.
func (e *execution) abandon(mark string) (code int, err error) {
	if e.exec == "" {
		return -1, driver.ErrNotRun
	}
	ctx, cancel := awake.WithTimeout(e.d.ctx, callTimeout)
	defer cancel()
	state, err := e.inspect(ctx)
	if err == nil && e.started && !state.Running {
		return state.ExitCode, nil
	}
	if code, err := e.helper(ctx, killMarked, mark); err != nil || code != 0 {
		e.d.log.Warn("cannot kill a command that nobody waits for; that takes /bin/sh and grep in the image", "id", e.id, "error", err)
	}
	if err != nil || !e.started {
		return -1, driver.ErrNotRun
	}
	return -1, context.Canceled
}

// helper runs a shell script of the driver's own.
func (t *task) helper(ctx context.Context, script string, args ...string) (code int, err error) {
	argv := append([]string{"/bin/sh", "-c", script}, args...)
	return (&execution{task: t}).run(ctx, driver.Session{Argv: argv, Stdout: io.Discard, Stderr: io.Discard})
}

func (e *execution) run(ctx context.Context, session driver.Session, env ...string) (code int, err error) {
	api, terminal := e.d.api, session.Terminal
	options := client.ExecCreateOptions{
		Cmd: session.Argv, Env: env, TTY: terminal != nil, AttachStdin: session.Stdin != nil, AttachStdout: true, AttachStderr: true,
	}
	if options.AttachStdin {
		options.DetachKeys = unlikelyKeys
	}
	if terminal != nil {
		options.ConsoleSize = client.ConsoleSize{Height: uint(terminal.Size.Rows), Width: uint(terminal.Size.Columns)}
		if terminal.Name != "" {
			options.Env = append(options.Env, "TERM="+terminal.Name)
		}
	}
	created, err := api.ExecCreate(ctx, e.container, options)
	if err != nil {
		return -1, err
	}
	e.exec = created.ID
	attached, err := api.ExecAttach(ctx, e.exec, client.ExecAttachOptions{TTY: options.TTY, ConsoleSize: options.ConsoleSize})
	if err != nil {
		return -1, err
	}
	e.started = true
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()

	if options.AttachStdin {
		go func() {
			// Input that was cut short is not ended, as the command is about to be killed.
			if _, err := io.Copy(attached.Conn, session.Stdin); err == nil {
				_ = attached.CloseWrite() // it fails once the command has ended
			}
		}()
	}
	if terminal == nil {
		_, err = stdcopy.StdCopy(session.Stdout, session.Stderr, attached.Reader)
	} else {
		var resizer sync.WaitGroup
		resizing, stop := context.WithCancel(ctx)
		resizer.Go(func() { e.followSize(resizing, terminal) })
		_, err = io.Copy(session.Stdout, attached.Reader)
		stop()
		resizer.Wait()
	}
	// A daemon resets the connection if the command ends with input unread.
	if err != nil && !errors.Is(err, syscall.ECONNRESET) {
		return -1, err
	}
	return e.awaitCode(ctx)
}

// state is what is needed of the daemon's account of a command.
type state struct {
	Running  bool
	ExitCode int
}

func (e *execution) inspect(ctx context.Context) (s state, err error) {
	found, err := e.d.api.ExecInspect(ctx, e.exec, client.ExecInspectOptions{})
	if _, ok := errors.AsType[base64.CorruptInputError](err); !ok {
		return state{Running: found.Running, ExitCode: found.ExitCode}, err
	}
	// Podman gives the detach keys as text, on which the client gives up the whole answer.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+client.DummyHost+"/exec/"+e.exec+"/json", nil)
	if err != nil {
		return s, err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return e.d.api.Dialer()(ctx) }
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return s, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return s, fmt.Errorf("the daemon answered %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&s)
	return s, err
}

// awaitCode polls, as a command may close its output before it exits.
func (e *execution) awaitCode(ctx context.Context) (int, error) {
	for {
		state, err := e.inspect(ctx)
		if err != nil || !state.Running {
			return state.ExitCode, err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}

// followSize sets the first size too, which older daemons do not take at the start. They
// refuse a size until the command runs.
func (e *execution) followSize(ctx context.Context, terminal *driver.Terminal) {
	for size, retry := terminal.Size, (backoff{}); ; {
		var again <-chan time.Time
		if _, err := e.d.api.ExecResize(ctx, e.exec, client.ExecResizeOptions{Height: uint(size.Rows), Width: uint(size.Columns)}); err != nil {
			again = time.After(retry.next())
		}
		select {
		case size = <-terminal.Resized:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}
