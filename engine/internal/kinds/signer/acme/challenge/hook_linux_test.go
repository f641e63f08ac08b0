package challenge

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/resource"
)

func TestCommandThatCannotRunSaysWhy(t *testing.T) {
	env := new(resource.Env)
	h := &hook{command: filepath.Join(t.TempDir(), "hook"), volumes: env.Volumes}
	must.ErrorContains(t, h.check(), "no such file")
	must.NoError(t, os.WriteFile(h.command, []byte("#!/bin/sh\n"), 0o600))
	must.ErrorContains(t, h.check(), "permission denied")
	must.NoError(t, os.Chmod(h.command, 0o700))
	must.NoError(t, h.check())
	for script, why := range map[string]string{"#!/bin/sh\r\nexit 0\r\n": "CRLF", "\ufeff#!/bin/sh\n": "byte order mark"} {
		must.NoError(t, os.WriteFile(h.command, []byte(script), 0o700))
		must.ErrorContains(t, h.check(), why)
	}
	env.AddVolumes([]string{filepath.Dir(h.command)})
	must.ErrorContains(t, h.check(), "where a task could change it")
}

func TestCommandThatIsCutShortLeavesNoChild(t *testing.T) {
	dir := t.TempDir()
	h, fifo := &hook{command: filepath.Join(dir, "hook"), volumes: new(resource.Env).Volumes}, filepath.Join(dir, "fifo")
	must.NoError(t, syscall.Mkfifo(fifo, 0o600))
	must.NoError(t, os.WriteFile(h.command, []byte("#!/bin/sh\nsleep 120 >fifo &\nwait\n"), 0o700))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- h.add(ctx, Proof{}) }()

	// The FIFO opens when the child has started, and ends when it has gone.
	child, err := os.Open(fifo)
	must.NoError(t, err)
	defer child.Close()
	cancel()
	must.Error(t, <-ended)
	must.NoError(t, child.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(child)
	must.NoError(t, err)
}
