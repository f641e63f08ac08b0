package process

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

const (
	// runSuffix ends the name of a record that lasts as long as a call of Run.
	runSuffix = ".run"

	// drainTime is how long output is waited for once all that could be found of a
	// command is dead.
	drainTime = time.Second
)

var errTimedOut = errors.New("the command ran out of time")

// Run implements [driver.Runner].
func (s *supervisor) Run(ctx context.Context, spec driver.Task, c driver.Command) (driver.RunResult, error) {
	var copiers sync.WaitGroup
	defer copiers.Wait()
	var output []*os.File
	defer func() { closeAll(output) }()
	for _, to := range []io.Writer{c.Stdout, c.Stderr} {
		r, w, err := os.Pipe()
		if err != nil {
			return driver.RunResult{}, err
		}
		output = append(output, w)
		defer func() { _ = r.SetReadDeadline(time.Now().Add(drainTime)) }()
		copiers.Go(func() {
			defer r.Close()
			_, _ = io.Copy(to, r) // it fails when the call has ended
		})
		// So that /dev/stderr opens for another user.
		if err := w.Chmod(0o622); err != nil {
			return driver.RunResult{}, err
		}
	}

	record, m := s.recordPath(spec.ID)+runSuffix, newMark()
	defer os.Remove(record)
	child, err := s.startRun(spec, c, record, m, output)
	if err != nil {
		return driver.RunResult{}, err
	}
	defer child.Close()
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, errTimedOut)
		defer cancel()
	}

	err = child.Wait(ctx)
	status, _ := child.Status()
	s.abandon(child, tree{mark: m, session: child.PID})
	switch {
	case err == nil:
		code, signal := describeStatus(status)
		return driver.RunResult{Code: code, Signal: signal}, nil
	case errors.Is(context.Cause(ctx), errTimedOut):
		return driver.RunResult{Code: -1, TimedOut: true}, nil
	}
	return driver.RunResult{}, err
}

func (s *supervisor) startRun(spec driver.Task, c driver.Command, record string, m mark, output []*os.File) (*proc.Handle, error) {
	spec.User = cmp.Or(spec.User, s.defaultUser)
	command, err := s.command(spec)
	if err != nil {
		return nil, err
	}
	argv := c.Argv
	if c.Staged != nil {
		argv, spec.Env = c.WithStaged(spec.Env, c.Staged.Path)
	}
	defer s.slot()()
	p, err := prepare(spec, command, argv, helper)
	if err != nil {
		return nil, err
	}
	p.stdio, p.mark, p.mortal = [3]*os.File{s.null, output[0], output[1]}, m, true

	if p.record, err = openFile(record, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC); err != nil {
		return nil, err
	}
	defer p.record.Close()
	if err := json.NewEncoder(p.record).Encode(header{Format: format, Boot: s.boot, Mark: m}); err != nil {
		return nil, err
	}
	return p.confineAndSpawn(s, spec, command, Launch{Script: true})
}

// endAbandonedRuns kills what is left of the commands that an earlier driver
// process was running when it died.
func (s *supervisor) endAbandonedRuns() {
	entries, _ := os.ReadDir(s.dir) // a folder that cannot be read fails each task aloud
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), runSuffix) {
			continue
		}
		name := filepath.Join(s.dir, entry.Name())
		if rec, err := readRecord(name); err == nil && rec.header.Boot == s.boot {
			s.reaper.kill(s.ctx, tree{mark: rec.header.Mark})
		}
		_ = os.Remove(name)
	}
}
