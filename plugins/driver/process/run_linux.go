package process

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/cgroup"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// runSuffix ends the name of a record that lasts as long as a call of Run.
const runSuffix = ".run"

// Run implements [driver.Runner].
func (s *supervisor) Run(ctx context.Context, spec driver.Task, c driver.Command) (driver.RunResult, error) {
	conn := connection{stdio: [3]*os.File{s.null}}
	defer conn.close()
	if err := conn.pipeOutput(c.Stdout, c.Stderr); err != nil {
		return driver.RunResult{}, err
	}

	record, m := s.recordPath(spec.ID)+runSuffix, lineage.NewMark()
	defer os.Remove(record)
	limits := s.planLimits(spec)
	defer s.removeCgroup(limits.Group())
	child, err := s.startRun(spec, c, record, m, conn.stdio, limits)
	if err != nil {
		return driver.RunResult{}, err
	}
	defer child.Close()
	limited := ctx
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = awake.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}

	err = child.Wait(limited)
	status, _ := child.Status()
	s.abandon(child, tree{mark: m, session: child.PID})
	switch {
	case err == nil:
		code, signal := describeStatus(status)
		return driver.RunResult{Code: code, Signal: signal}, nil
	case limited.Err() != nil && ctx.Err() == nil:
		return driver.RunResult{Code: -1, TimedOut: true}, nil
	}
	return driver.RunResult{}, err
}

func (s *supervisor) startRun(spec driver.Task, c driver.Command, record string, m lineage.Mark, stdio [3]*os.File, limits cgroup.Plan) (*proc.Handle, error) {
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
	p, err := s.prepareAlone(spec, command, argv, helper)
	if err != nil {
		return nil, err
	}
	p.stdio, p.mark, p.mortal, p.cgroup = stdio, m, true, limits.Group()

	if p.record, err = openFile(record, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC); err != nil {
		return nil, err
	}
	defer p.record.Close()
	if err := json.NewEncoder(p.record).Encode(header{Format: format, Boot: s.boot, Mark: m, Isolation: storedIsolation{Cgroup: p.cgroup}}); err != nil {
		return nil, err
	}
	if err := limits.Create(); err != nil {
		return nil, err
	}
	return p.confineAndSpawn(s, command, Launch{Script: true})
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
		if rec, _ := readRecord(name); rec.header.Boot == s.boot {
			s.reaper.kill(s.ctx, tree{mark: rec.header.Mark})
			s.removeCgroup(rec.header.Isolation.Cgroup)
		}
		_ = os.Remove(name)
	}
}
