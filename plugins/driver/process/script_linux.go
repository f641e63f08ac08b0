package process

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/capped"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

const maxScriptOutput = 4096

// Script runs a command with the task's user, environment, working directory and
// sandbox. What it leaves running when it exits lives as long as the task.
func (s *supervisor) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	output := capped.Buffer{Limit: maxScriptOutput}
	var conn connection
	w, err := conn.pipeTo(&output)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	conn.stdio = [3]*os.File{s.null, w, w}
	result, err := s.runInside(ctx, id, argv, &conn)
	conn.close()
	return driver.ScriptResult{Code: result.Code, Output: output.Bytes}, err
}

// runInside runs a command beside a task's main process, for no longer than that runs.
func (s *supervisor) runInside(ctx context.Context, id string, argv []string, conn *connection) (driver.RunResult, error) {
	none := driver.RunResult{Code: -1}
	if len(argv) == 0 {
		return none, fatalf("there is no command")
	}
	t, err := s.find(ctx, id, nil)
	if err != nil {
		return none, err
	}
	if t.exited() {
		return none, errExited
	}
	m := t.handle.Mark.Script(t.scripts.Add(1))
	child, err := t.startInside(argv, m, conn)
	if err != nil && t.exited() {
		return none, errExited // and its namespace and cgroup went with it
	} else if err != nil {
		return none, err
	}
	defer child.Close()
	conn.handOver()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.life, func() { cancel(errExited) })()
	if err := child.Wait(ctx); err != nil {
		s.abandon(child, tree{mark: m, session: child.PID})
		return none, cmp.Or(context.Cause(ctx), err)
	}
	status, known := child.Reap()
	if (!known || status.Signaled()) && t.exited() {
		return none, errExited
	} else if !known {
		return none, nil
	}
	code, signal := describeStatus(status)
	return driver.RunResult{Code: code, Signal: signal}, nil
}

func (t *task) startInside(argv []string, m lineage.Mark, conn *connection) (*proc.Handle, error) {
	spec, layout, err := t.spec()
	if err != nil {
		return nil, err
	}
	command, err := t.s.command(spec)
	if err != nil {
		return nil, err
	}
	defer t.s.slot()()
	p, err := prepare(spec, command, argv)
	if err != nil {
		return nil, err
	}
	if p.cgroup = t.handle.Cgroup; layout == nil {
		command.View = nil // the task has none
	}
	// Root without the right to trace enters no namespace, and so makes one like it.
	if layout != nil && canEnter(t.main) {
		p.beside, p.layout = t.main, layout
	} else if err := t.s.arrange(p, spec, command); err != nil {
		return nil, err
	}
	if p.path, err = p.lookPath(spec.Dir, helper); err != nil {
		return nil, err
	}
	p.stdio, p.mark, p.mortal, p.env = conn.stdio, m, conn.attended, mergeEnv(p.env, conn.env)
	launch := Launch{Script: true, Terminal: conn.terminal}
	if p.terminal = conn.terminal != nil; p.terminal && p.user != nil {
		// Some programs open their terminal again by its name.
		_ = conn.terminal.Chown(int(p.user.Uid), -1)
	}
	if command.Confine == nil {
		return p.confineAndSpawn(t.s, command, launch)
	}

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	p.relay = os.NewFile(uintptr(pair[1]), "relay")
	defer p.relay.Close()
	script, err := p.confineAndSpawn(t.s, command, launch)
	if err == nil && p.sandbox.RelaySignals {
		t.startRelay(pair[0], m)
	}
	return script, err
}

// spec reads back what the task was started with.
func (t *task) spec() (driver.Task, *Layout, error) {
	rec, err := readRecord(t.s.recordPath(t.id))
	if err != nil {
		// The task is there, so this must not pass for ErrGone.
		return driver.Task{}, nil, fatalf("no script can run until the task is restarted, for want of its record: %s", err.Error())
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
		return driver.Task{}, nil, fatalf("no script can run until the task is restarted: the store that it was started from is lost")
	default:
		// The handle was lost. This is second best, as a process can overwrite it.
		if environ, err = os.ReadFile(fmt.Sprintf("/proc/%d/environ", t.main.PID)); t.exited() {
			return driver.Task{}, nil, errExited
		} else if err != nil {
			return driver.Task{}, nil, fmt.Errorf("read the task's environment: %w", err)
		}
	}
	for entry := range strings.SplitSeq(string(environ), "\x00") {
		if strings.Contains(entry, "=") {
			spec.Env = append(spec.Env, entry)
		}
	}
	return spec, rec.header.Isolation.Layout.load(), nil
}
