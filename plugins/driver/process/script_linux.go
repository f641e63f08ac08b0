package process

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

const maxScriptOutput = 4096

// Script runs a command with the task's user, environment, working directory and
// sandbox. What it leaves running when it exits lives as long as the task.
func (s *supervisor) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	if len(argv) == 0 {
		return driver.ScriptResult{}, fatalf("the script has no command")
	}
	t, err := s.find(ctx, id, nil)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	if t.exited() {
		return driver.ScriptResult{}, errExited
	}
	r, w, err := os.Pipe()
	if err != nil {
		return driver.ScriptResult{}, err
	}
	defer r.Close()

	m := t.handle.Mark.script(t.scripts.Add(1))
	script, err := t.startScript(argv, m, w)
	_ = w.Close()
	if err != nil {
		return driver.ScriptResult{}, err
	}
	defer script.Close()

	ctx, cancel := context.WithCancelCause(ctx)
	var output []byte
	var helpers sync.WaitGroup
	helpers.Go(func() { output = readStart(r) })
	helpers.Go(func() {
		select {
		case <-t.done:
			cancel(errExited)
		case <-ctx.Done():
		}
	})

	result := driver.ScriptResult{Code: -1}
	if err = script.Wait(ctx); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		s.abandon(script, tree{mark: m, session: script.PID})
	} else if status, ok := script.Reap(); ok && status.Exited() {
		result.Code = status.ExitStatus()
	} else if t.exited() {
		err = errExited
	}
	cancel(nil)
	_ = r.SetReadDeadline(time.Now())
	helpers.Wait()
	result.Output = output
	return result, err
}

func (t *task) startScript(argv []string, m mark, output *os.File) (*proc.Handle, error) {
	spec, err := t.spec()
	if err != nil {
		return nil, err
	}
	command, err := t.s.command(spec)
	if err != nil {
		return nil, err
	}
	defer t.s.slot()()
	p, err := prepare(spec, command, argv, helper)
	if err != nil {
		return nil, err
	}
	// So that /dev/stderr opens for another user.
	if err := output.Chmod(0o622); err != nil {
		return nil, err
	}
	p.stdio, p.mark = [3]*os.File{t.s.null, output, output}, m
	if command.Confine == nil {
		return p.confineAndSpawn(t.s, spec, command, Launch{Script: true})
	}

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	p.relay = os.NewFile(uintptr(pair[1]), "relay")
	defer p.relay.Close()
	script, err := p.confineAndSpawn(t.s, spec, command, Launch{Script: true})
	if err == nil && p.sandbox.RelaySignals {
		t.startRelay(pair[0], m)
	}
	return script, err
}

// spec reads back what the task was started with.
func (t *task) spec() (driver.Task, error) {
	rec, err := readRecord(t.s.recordPath(t.id))
	if err != nil {
		// The task is there, so this must not pass for ErrGone.
		return driver.Task{}, fatalf("no script can run until the task is restarted, for want of its record: %s", err.Error())
	}
	t.mu.Lock()
	key := t.handle.Key
	t.mu.Unlock()
	if key == nil {
		key = t.s.keyFor(t.id)
	}

	spec := rec.spec(t.id)
	config, environ, err := rec.unseal(key)
	switch {
	case err == nil:
		spec.Config = config
	case rec.header.SealedConfig != nil:
		return driver.Task{}, fatalf("no script can run until the task is restarted: the store that it was started from is lost")
	default:
		// The handle was lost. This is second best, as a process can overwrite it.
		if environ, err = os.ReadFile(fmt.Sprintf("/proc/%d/environ", t.main.PID)); t.exited() {
			return driver.Task{}, errExited
		} else if err != nil {
			return driver.Task{}, fmt.Errorf("read the task's environment: %w", err)
		}
	}
	for entry := range strings.SplitSeq(string(environ), "\x00") {
		if strings.Contains(entry, "=") {
			spec.Env = append(spec.Env, entry)
		}
	}
	return spec, nil
}

// readStart returns the start of what comes through a pipe, until its end or its
// deadline, and discards the rest. A script's children can hold it open for good.
func readStart(pipe *os.File) []byte {
	buf := make([]byte, maxScriptOutput)
	n, err := io.ReadFull(pipe, buf)
	if err == nil {
		_, _ = io.Copy(io.Discard, pipe)
	} else if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if rest, err := unix.Read(int(fd), buf[n:]); err == nil {
				n += rest
			}
		})
	}
	return buf[:n]
}
