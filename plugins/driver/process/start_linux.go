package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// start starts a task of which there is no record.
func (s *supervisor) start(spec driver.Task) (_ *task, err error) {
	command, err := s.command(spec)
	if err != nil {
		return nil, err
	}
	defer s.slot()()
	p, err := s.prepareAlone(spec, command, append([]string{command.Path}, command.Args...), mainProcess)
	if err != nil {
		return nil, err
	}

	limits := s.planLimits(spec)
	p.cgroup = limits.Group()

	t := s.newTask(handle{
		Format: format, ID: spec.ID, Boot: s.boot, Mark: lineage.NewMark(), Key: s.keyFor(spec.ID),
		StartedAt: time.Now().UTC(), Logs: storeLogs(spec.Logs), Cgroup: p.cgroup,
	})
	t.child, t.lacksView = true, command.View != nil && p.layout == nil
	defer func() {
		if err != nil {
			t.release()
			s.removeCgroup(p.cgroup)
			_ = s.remove(spec.ID) // what stays holds no pid, or a dead one
		}
	}()

	header, err := encodeHeader(t.handle, spec, storeIsolation(spec, p))
	if err != nil {
		return nil, err
	}
	// Not synced: only a reboot loses the page cache, and that ends the task too.
	if p.record, err = openFile(s.recordPath(spec.ID), unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC); err != nil {
		return nil, err
	}
	defer p.record.Close()
	if _, err := p.record.Write(header); err != nil {
		return nil, err
	}

	if err := limits.Create(); err != nil {
		return nil, err
	}

	p.stdio = [3]*os.File{s.null, s.null, s.null}
	var output []*os.File
	if spec.Logs.Dir != "" {
		if output, err = t.createOutput(); err != nil {
			return nil, err
		}
		defer closeAll(output)
		copy(p.stdio[1:], output)
	}
	p.mark = t.handle.Mark
	main, err := p.confineAndSpawn(s, command, Launch{Output: output})
	if err != nil {
		return nil, err
	}

	t.main, t.handle.PID = main, main.PID
	line, err := io.ReadAll(io.NewSectionReader(p.record, int64(len(header)), maxStat))
	if err == nil {
		var st stat
		st, err = parseStat(line)
		t.handle.Start = st.start
	}
	if err == nil {
		err = t.watch()
	}
	if err != nil {
		s.abandon(main, tree{mark: p.mark, session: main.PID})
		return nil, fmt.Errorf("watch the new process: %w", err)
	}
	return t, nil
}

// abandon kills a child and what it started, and reaps it.
func (s *supervisor) abandon(child *proc.Handle, family tree) {
	s.reaper.kill(s.ctx, family)
	_ = child.Signal(unix.SIGKILL)
	_ = child.Wait(s.ctx)
	child.Reap()
}

// adopt takes over a task from an earlier driver process. The record is believed
// first, and the handle stands in for one that is lost or damaged.
func (s *supervisor) adopt(id string, rawHandle []byte) (*task, error) {
	defer s.slot()()
	given, givenErr := decodeHandle(id, rawHandle)
	rec, recErr := readRecord(s.recordPath(id))
	if errors.Is(recErr, driver.ErrGone) && rec.header.Boot == s.boot {
		s.removeCgroup(rec.header.Isolation.Cgroup) // of a start that a crash cut short
	}

	h := rec.handle(id)
	switch {
	case recErr == nil:
		if givenErr == nil && given.Mark == h.Mark && given.StartedAt.Equal(h.StartedAt) {
			h.Key = given.Key
		}
	case !errors.Is(recErr, driver.ErrGone) && !errors.Is(recErr, errDamaged):
		return nil, recErr
	case givenErr == nil:
		h = given
	case errors.Is(givenErr, errNewer):
		return nil, givenErr
	default:
		return nil, recErr
	}

	t := s.newTask(h)
	if rec.exit != nil {
		t.exit, t.recorded = *rec.exit, true
	}
	if h.Boot != s.boot {
		if !t.recorded {
			return nil, errRebooted
		}
		t.conclude()
		s.keep(t)
		return t, nil
	}
	if !t.recorded {
		var err error
		if t.main, err = openMain(h); err != nil && !errors.Is(err, proc.ErrNoProcess) {
			return nil, err
		}
		if t.main == nil && errors.Is(recErr, driver.ErrGone) && !t.hasOutput() {
			s.removeCgroup(h.Cgroup)
			return nil, recErr
		}
	}
	err := t.openOutput()
	if err == nil {
		err = t.watch()
	}
	if err != nil {
		t.release()
		return nil, err
	}
	return t, nil
}

// openMain is [openProcess] for a task, which leads its session for life.
func openMain(h handle) (*proc.Handle, error) {
	main, err := openProcess(h.PID, h.Start)
	if err != nil {
		return nil, err
	}
	if session, err := unix.Getsid(h.PID); err == nil && session != h.PID {
		return nil, errors.Join(proc.ErrNoProcess, main.Close())
	}
	return main, nil
}

func (s *supervisor) keep(t *task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks[t.id] = t
}

// openFile opens a private file that blocks, and that the runtime does not poll.
func openFile(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
