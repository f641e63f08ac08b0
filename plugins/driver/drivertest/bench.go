package drivertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

const pollInterval = 10 * time.Millisecond

// bench plays the engine for one check, with a data directory of its own.
//
// It keeps the first failure, after which its methods do nothing. So a check
// reads as a list of steps, and fails for the first that does not hold.
type bench struct {
	*suite
	ctx context.Context
	err error
	dir string

	host    *host.Host // nil while detached
	exited  *sync.Map  // the IDs that this host was told have exited
	plugins []*proc.Handle
	tasks   []*task
}

func newBench(ctx context.Context, s *suite) (*bench, error) {
	dir, err := os.MkdirTemp("", "drivertest")
	if err != nil {
		return nil, err
	}
	b := &bench{suite: s, ctx: ctx, dir: dir}
	b.must(os.Chmod(dir, 0o711), "prepare a folder") // a task may run as another user
	return b, nil
}

func (b *bench) expect(holds bool, format string, args ...any) {
	if b.err == nil && !holds {
		b.err = fmt.Errorf(format, args...)
	}
}

func (b *bench) must(err error, what string) { b.expect(err == nil, "%s: %w", what, err) }

// await waits for a condition.
func (b *bench) await(holds func() bool, format string, args ...any) {
	deadline := time.Now().Add(b.patience)
	for b.err == nil && !holds() {
		b.expect(b.pause() && time.Now().Before(deadline), format, args...)
	}
}

func (b *bench) pause() bool {
	select {
	case <-time.After(pollInterval):
		return true
	case <-b.ctx.Done():
		return false
	}
}

type call func(context.Context, *host.Client) error

// try makes a call, again for as long as the driver asks for that.
func (b *bench) try(limit time.Duration, do call) error {
	if b.err != nil {
		return b.err
	}
	ctx, cancel := context.WithTimeout(b.ctx, limit)
	defer cancel()
	var last error
	for {
		client, err := b.connect(ctx)
		if err == nil {
			err = do(ctx, client)
		}
		timedOut := ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded)
		switch {
		case !errors.Is(err, driver.ErrRetry):
			return err
		case timedOut && last != nil:
			return last
		case timedOut:
			return fmt.Errorf("it did not return within %s", limit)
		}
		last = err
		b.pause()
	}
}

// do makes a call that has to succeed.
func (b *bench) do(what string, do call) { b.must(b.try(b.patience, do), what) }

// connect attaches to the plugin, or launches it, and notes its process.
func (b *bench) connect(ctx context.Context) (*host.Client, error) {
	if b.host == nil {
		exited := new(sync.Map)
		b.exited = exited
		b.host = host.New(host.Config{
			StateDir: filepath.Join(b.dir, "drivers"),
			Builtins: []host.Builtin{{Info: b.info, Command: b.argv}},
			Changed:  func(_, id string) { exited.Store(id, true) },
		})
	}
	client := b.host.Driver(driverName)
	pid, err := client.PID(ctx)
	if err != nil {
		return nil, err
	}
	if n := len(b.plugins); n == 0 || b.plugins[n-1].PID != pid {
		process, err := openProcess(pid)
		if err != nil {
			return nil, driver.Errorf(driver.ErrRetry, "the plugin's process: %w", err)
		}
		b.plugins = append(b.plugins, process)
	}
	return client, nil
}

// detach is the engine going away. The next call is a new engine's.
func (b *bench) detach() {
	if b.host != nil {
		b.must(b.host.Close(), "detach")
		b.host = nil
	}
}

// killPlugin kills the newest plugin process. The next call launches another.
func (b *bench) killPlugin() {
	if b.err == nil {
		b.kill(b.plugins[len(b.plugins)-1])
	}
}

func (b *bench) kill(process *proc.Handle) {
	_ = process.Signal(syscall.SIGKILL) // it may have ended
	ctx, cancel := context.WithTimeout(context.Background(), defaultPatience)
	defer cancel()
	b.must(process.Wait(ctx), "kill the plugin")
}

// close ends everything: through the driver if it obliges, and else without it.
func (b *bench) close() {
	failure := b.err
	b.ctx, b.err = context.WithoutCancel(b.ctx), nil
	for _, t := range b.tasks {
		if t.asked {
			t.forget()
		}
		failure, b.err = first(failure, b.err), nil
		t.dismiss()
	}
	b.detach()
	for _, process := range b.plugins {
		b.kill(process)
		process.Reap()
		_ = process.Close()
	}
	b.must(os.RemoveAll(b.dir), "clean up")
	b.err = first(failure, b.err)
}

func first(err, other error) error {
	if err != nil {
		return err
	}
	return other
}
