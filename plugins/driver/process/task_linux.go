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

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/signals"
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

	lacksView bool // it was to have one, and the host refused

	// life ends when the main process has.
	life context.Context
	end  context.CancelFunc

	// over ends once nothing is left of the task, and its output is on disk.
	over     context.Context
	conclude context.CancelFunc
	exit     driver.Exit
	recorded bool // the exit is in the record

	// killing is held while processes are being killed, so that finish waits for
	// those that only kill could find.
	killing sync.Mutex

	mu       sync.Mutex
	handle   handle // only its Key ever changes
	killers  []*awake.Timer
	released bool
	stopping *stopping // nil until an orderly stop begins
}

func (s *supervisor) newTask(h handle) *task {
	t := &task{s: s, id: h.ID, handle: h}
	t.over, t.conclude = context.WithCancel(context.Background())
	t.life, t.end = context.WithCancel(context.Background())
	return t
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
	t.end()
	stop := t.currentStop()
	if !t.recorded {
		t.exit = t.exitStatus()
		t.exit.Forced = stop != nil && stop.expired.Err() != nil
		t.exit.OutOfMemory = !t.toldToEnd() && ranOutOfMemory(t.handle.Cgroup, t.exit)
		t.storeExit()
		if t.lacksView && !t.toldToEnd() && t.exit.Code > 0 {
			t.s.noteMissingView()
		}
	}

	leftovers := tree{mark: t.handle.Mark}
	if t.main != nil {
		t.s.reaper.spare(t.main.PID, false)
	}
	if t.child {
		// Until it is reaped, no bystander can come to lead a session of its number.
		leftovers.session, leftovers.leaderDead = t.main.PID, true
	}
	ended := stop != nil && stop.awaitRest(&leftovers)
	if !ended && stop != nil && stop.expired.Err() != nil && !t.exit.Forced {
		t.exit.Forced = true
		t.storeExit()
	}
	// Taken even if nothing was found: a kill under way may be waiting for a process
	// that it knew only by its parent.
	t.killing.Lock()
	if !ended {
		t.s.reaper.kill(t.s.ctx, leftovers)
	}
	t.killing.Unlock()
	if t.child {
		t.main.Reap()
	}
	t.s.removeCgroup(t.handle.Cgroup)

	free := t.s.slot()
	for _, p := range t.pumps {
		p.drain(time.Now())
	}
	t.release()
	free()
	t.conclude()
}

func (t *task) toldToEnd() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopping != nil || len(t.killers) > 0
}

func (t *task) storeExit() {
	defer t.s.slot()()
	if err := appendExit(t.s.recordPath(t.id), t.exit); err != nil {
		t.s.log.Warn("cannot store a task's exit status", "id", t.id, "error", err)
	}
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
	return -1, cmp.Or(signals.Name(status.Signal()), fmt.Sprintf("SIG%d", status.Signal()))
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
	t.released = true
	for _, timer := range t.killers {
		timer.Stop()
	}
	if t.stopping != nil {
		t.stopping.patience.Stop()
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

// killAfter kills the task after a while. The timer is no call's, so the task ends even
// if the engine does first.
func (t *task) killAfter(timeout time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.released && (!t.exited() || t.stopping != nil) {
		t.killers = append(t.killers, awake.AfterFunc(timeout, t.kill))
	}
}

func (t *task) kill() {
	t.killing.Lock()
	defer t.killing.Unlock()
	if stop := t.currentStop(); stop != nil {
		stop.expire()
	}
	if !t.exited() {
		t.s.reaper.kill(t.s.ctx, t.liveTree())
		_ = t.signal(unix.SIGKILL)
	}
}

// liveTree is the task while its main process lives, when descendants can be told by their parents.
func (t *task) liveTree() tree { return tree{mark: t.handle.Mark, session: t.main.PID, leader: t.main} }

func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.over.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// settled returns the status. A task whose main process is dead runs only while a stop
// gives the rest their time.
func (t *task) settled(ctx context.Context) (driver.Status, error) {
	if t.exited() {
		var lingering <-chan struct{}
		if stop := t.currentStop(); stop != nil {
			lingering = stop.lingering
		}
		select {
		case <-t.over.Done():
		case <-lingering:
		case <-ctx.Done():
			return driver.Status{}, ctx.Err()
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
	case <-t.over.Done():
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
