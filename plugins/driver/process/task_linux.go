package process

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

var errExited = driver.Errorf(driver.ErrGone, "the task has exited")

// task is one main process and all that it starts.
type task struct {
	s  *supervisor
	id string

	main    *proc.Handle // nil if it was found dead
	child   bool         // of this driver process
	pumps   []*pump
	scripts atomic.Uint32

	// done is closed once nothing is left of the task, and its output is on disk.
	done     chan struct{}
	exit     driver.Exit
	recorded bool // the exit is in the record

	// killing is held while processes are being killed, so that finish waits for
	// those that only kill could find.
	killing sync.Mutex

	mu     sync.Mutex
	handle handle // only its Key ever changes
	killer *time.Timer
	killAt time.Time
}

func (s *supervisor) newTask(h handle) *task {
	return &task{s: s, id: h.ID, handle: h, done: make(chan struct{})}
}

// watch hands the task over to the poller, and to other calls.
func (t *task) watch() error {
	for _, p := range t.pumps {
		if err := p.start(); err != nil {
			return err
		}
	}
	if t.main == nil {
		t.s.workers.Go(t.finish)
		t.s.keep(t)
		return nil
	}
	t.s.reaper.spare(t.main.PID, true)
	err := t.main.Control(func(fd int) error {
		_, err := t.s.poller.add(fd, func(w watch) {
			t.s.poller.remove(w)
			t.finish()
		})
		return err
	})
	if err != nil {
		t.s.reaper.spare(t.main.PID, false)
		return err
	}
	t.s.keep(t)
	return nil
}

// finish runs once, when the main process has ended.
func (t *task) finish() {
	if !t.recorded {
		t.exit = t.exitStatus()
		free := t.s.slot()
		if err := appendExit(t.s.recordPath(t.id), t.exit); err != nil {
			t.s.log.Warn("cannot store a task's exit status", "id", t.id, "error", err)
		}
		free()
	}

	leftovers := tree{mark: t.handle.Mark}
	if t.main != nil {
		t.s.reaper.spare(t.main.PID, false)
	}
	if t.child {
		// Until it is reaped, no bystander can come to lead a session of its number.
		leftovers.session, leftovers.leaderDead = t.main.PID, true
	}
	t.killing.Lock()
	t.s.reaper.kill(t.s.ctx, leftovers)
	t.killing.Unlock()
	if t.child {
		t.main.Reap()
	}

	free := t.s.slot()
	for _, p := range t.pumps {
		p.drain()
	}
	t.release()
	free()
	close(t.done)
}

func (t *task) exitStatus() driver.Exit {
	exit := driver.Exit{Code: -1, At: time.Now().UTC()}
	var status syscall.WaitStatus
	var known bool
	if t.child {
		status, known = t.main.Status()
	} else if t.main != nil {
		status, known = adoptedStatus(t.main, t.handle.Start)
	}
	if known {
		exit.Code, exit.Signal = describeStatus(status)
	}
	return exit
}

func describeStatus(status syscall.WaitStatus) (code int, signal string) {
	if !status.Signaled() {
		return status.ExitStatus(), ""
	}
	return -1, cmp.Or(unix.SignalName(status.Signal()), fmt.Sprintf("SIG%d", status.Signal()))
}

// adoptedStatus learns how another's child ended: from /proc while it is a
// zombie, and from Linux 6.15 on from its pidfd once it has been reaped.
func adoptedStatus(h *proc.Handle, start uint64) (syscall.WaitStatus, bool) {
	for range 100 {
		st, err := readStat(h.PID)
		zombie := err == nil && st.start == start
		if zombie && st.exitKnown {
			return st.exit, true
		}
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		err = h.Control(func(fd int) error { return unix.IoctlPidfdInfo(fd, &info) })
		if err == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
			return syscall.WaitStatus(info.Exit_code), true
		}
		if err != nil && !zombie {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return 0, false
}

// release closes the task's descriptors.
func (t *task) release() {
	for _, p := range t.pumps {
		p.close()
	}
	if t.main != nil {
		_ = t.main.Close()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.killer != nil {
		t.killer.Stop()
	}
}

func (t *task) exited() bool { return t.main == nil || t.main.Exited() }

func (t *task) signal(sig syscall.Signal) error {
	if t.exited() {
		return errExited
	}
	err := t.main.Signal(sig)
	if errors.Is(err, proc.ErrNoProcess) {
		return errExited
	} else if err != nil {
		return fmt.Errorf("signal pid %d: %w", t.main.PID, err)
	}
	return nil
}

// killAfter kills the task after a while, unless it is to be killed sooner.
func (t *task) killAfter(timeout time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := time.Now().Add(timeout)
	switch {
	case t.exited():
	case t.killer == nil:
		t.killer, t.killAt = time.AfterFunc(timeout, t.kill), at
	case at.Before(t.killAt):
		t.killer.Reset(timeout)
		t.killAt = at
	}
}

func (t *task) kill() {
	t.killing.Lock()
	defer t.killing.Unlock()
	// While the main process lives, its descendants can be told by their parents.
	t.s.reaper.kill(t.s.ctx, tree{mark: t.handle.Mark, session: t.main.PID, leader: t.main})
	_ = t.signal(unix.SIGKILL)
}

func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// settled returns the status, and never that a dead process runs.
func (t *task) settled(ctx context.Context) (driver.Status, error) {
	if t.exited() {
		if err := t.wait(ctx); err != nil {
			return driver.Status{}, err
		}
	}
	return t.status(), nil
}

func (t *task) status() driver.Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	raw, _ := json.Marshal(t.handle) // it holds nothing that can fail to encode
	status := driver.Status{Handle: raw, PID: t.handle.PID, StartedAt: t.handle.StartedAt}
	select {
	case <-t.done:
		status.Exit = new(t.exit)
	default:
	}
	return status
}

// learnKey takes the key from a handle, for a task that was adopted without one.
func (t *task) learnKey(raw []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handle.Key != nil {
		return
	}
	if h, err := decodeHandle(t.id, raw); err == nil && h.Mark == t.handle.Mark {
		t.handle.Key = h.Key
	}
}
