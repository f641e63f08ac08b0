package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/shells"
	"github.com/reconcile/reconcile/plugins/signals"
)

const (
	// maxPatience bounds the half of a stop's timeout for which a process is left alone.
	maxPatience = 10 * time.Second

	// While processes outlive the main one, they are looked at with pauses that grow to this.
	maxPoll = 100 * time.Millisecond
)

// stopping is an orderly stop of a task.
//
// A process gets the signal only when nobody else will give it one: its parent has ended,
// or is a shell that cannot pass it on. So a master stops its workers in its own way, and
// so does a wrapper with a trap. Where the signal could disturb a stop that is under way,
// it waits until patience has run out. Each process gets it once.
type stopping struct {
	t        *task
	signal   syscall.Signal
	patience *awake.Timer

	expired context.Context // ends when the task is to be killed
	expire  context.CancelFunc

	// lingering is closed when a process is found to have outlived the main one.
	lingering chan struct{}

	mu        sync.Mutex
	impatient bool
	processes []stat // as last seen
	postponed []stat
	signalled map[identity]bool

	// A process is warned if one above it handles the signal, and so may have passed it on.
	warned    map[identity]bool
	allWarned bool
	trapped   bool // the main process is a shell that the signal does not simply kill
}

// stop signals the task, and has it killed after the timeout.
func (t *task) stop(sig syscall.Signal, timeout time.Duration) error {
	if sig == unix.SIGKILL {
		t.killAfter(0)
		return nil
	}
	var err error
	if stop := t.beginStop(sig, timeout); stop != nil {
		err = stop.signalMain()
		stop.mu.Unlock()
	} else {
		err = t.signal(sig)
	}
	if err != nil && !errors.Is(err, driver.ErrGone) {
		return err
	}
	t.killAfter(timeout)
	return nil
}

// beginStop returns a stop that is locked, or nil if one has begun or the task has ended.
func (t *task) beginStop(sig syscall.Signal, timeout time.Duration) *stopping {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopping != nil || t.exited() {
		return nil
	}
	s := &stopping{t: t, signal: sig, lingering: make(chan struct{}), signalled: map[identity]bool{}, warned: map[identity]bool{}}
	s.mu.Lock()
	s.expired, s.expire = context.WithCancel(context.Background())
	s.patience = awake.AfterFunc(min(timeout/2, maxPatience), s.losePatience)
	t.stopping = s
	return s
}

func (t *task) currentStop() *stopping {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopping
}

func (s *stopping) signalMain() error {
	main, err := readStat(s.t.main.PID)
	var children []stat
	if s.trapped = err == nil && (main.handles(s.signal) || main.ignores(s.signal)) && shells.Runs(main.pid); s.trapped {
		// Looked for first, so that none is a command of the shell's trap.
		s.processes, _ = s.t.s.reaper.find(s.t.s.ctx, s.t.liveTree()) // without them, only the shell is signalled
		children = s.beyondReachOf(main, s.signal)
	}
	s.allWarned = main.handles(s.signal)
	err = s.t.signal(s.signal)
	s.passOn(children)
	return err
}

// beyondReachOf returns the children to which a shell will not pass a signal. A trap runs
// only once the command in the foreground has ended.
func (s *stopping) beyondReachOf(sh stat, sig syscall.Signal) []stat {
	return slices.DeleteFunc(s.childrenOf(sh), func(child stat) bool { return sh.handles(sig) && !inForeground(child.pid) })
}

// passOn signals the children of a shell. One that would simply die may be a step that
// the shell means to finish, and one that reads a pipe may be logging for the others.
func (s *stopping) passOn(children []stat) {
	for _, child := range children {
		if s.impatient || s.handledAtOrBelow(child) && !readsPipe(child.pid) {
			s.send(child)
		} else {
			s.postponed = append(s.postponed, child)
		}
	}
}

func (s *stopping) send(p stat) {
	if s.signalled[p.identity()] {
		return
	}
	s.signalled[p.identity()] = true
	sig := s.signalFor(p)
	var children []stat
	if shells.Runs(p.pid) {
		children = s.beyondReachOf(p, sig)
	}
	if p.handles(sig) {
		s.warnBelow(p)
	}
	_ = ifAlive(p, func(h *proc.Handle) error { return h.Signal(sig) }) // the kill at the timeout warns
	s.passOn(children)
}

// signalFor allows for the jobs that a shell starts with &, which ignore two signals.
func (s *stopping) signalFor(p stat) syscall.Signal {
	if (s.signal == unix.SIGINT || s.signal == unix.SIGQUIT) && p.ignores(s.signal) {
		return unix.SIGTERM
	}
	return s.signal
}

func (s *stopping) childrenOf(p stat) (children []stat) {
	for _, other := range s.processes {
		if other.parent == p.pid {
			children = append(children, other)
		}
	}
	return children
}

func (s *stopping) handledAtOrBelow(p stat) bool {
	return p.handles(s.signalFor(p)) || slices.ContainsFunc(s.childrenOf(p), s.handledAtOrBelow)
}

func (s *stopping) warnBelow(p stat) {
	for _, child := range s.childrenOf(p) {
		s.warned[child.identity()] = true
		s.warnBelow(child)
	}
}

func (s *stopping) losePatience() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.impatient = true
	s.passOn(s.postponed)
}

// awaitRest gives the processes that outlive the main one the signal and their time, and
// reports whether they have all ended. It adds to the tree those that it has seen.
func (s *stopping) awaitRest(rest *tree) (ended bool) {
	ctx := s.t.s.ctx
	s.mu.Lock()
	rest.seen = s.processes
	// The runtimes of Go and Node.js catch signals that the program does not, and then die of them.
	s.allWarned = s.allWarned && (s.trapped || s.t.exit.Signal != signals.Name(s.signal))
	s.mu.Unlock()
	for first := true; ; first = false {
		found, err := s.t.s.reaper.find(ctx, *rest)
		if err != nil {
			return false
		}
		if found = slices.DeleteFunc(found, hasEnded); len(found) == 0 {
			return true
		}
		if rest.seen = found; first {
			close(s.lingering)
		}
		orphans := orphansAmong(found)
		for pause := time.Millisecond; ; pause = min(2*pause, maxPoll) {
			if s.expired.Err() != nil || ctx.Err() != nil {
				return false
			}
			s.signalOrphans(found, orphans)
			select {
			case <-time.After(pause):
			case <-s.expired.Done():
			}
			if slices.ContainsFunc(orphans, hasEnded) {
				break
			}
		}
	}
}

func (s *stopping) signalOrphans(all, orphans []stat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = all
	for _, p := range orphans {
		// To many programs, a second signal means to give up on stopping in order.
		mayBeStopping := (s.allWarned || s.warned[p.identity()]) && p.handles(s.signalFor(p))
		if !s.signalled[p.identity()] && (s.impatient || !mayBeStopping && (len(orphans) == 1 || !readsPipe(p.pid))) {
			s.send(p)
		}
	}
}

func orphansAmong(all []stat) []stat {
	pids := make(map[int]bool, len(all))
	for _, p := range all {
		pids[p.pid] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(p stat) bool { return pids[p.parent] })
}

func hasEnded(p stat) bool {
	alive := false
	err := ifAlive(p, func(*proc.Handle) error {
		alive = true
		return nil
	})
	return err == nil && !alive
}

func stdinOf(pid int) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/0", pid)) // a process that hides it is neither case
	return target
}

func readsPipe(pid int) bool { return strings.HasPrefix(stdinOf(pid), "pipe:") }

// inForeground reports whether a shell's child still has the task's standard input, which
// is /dev/null for reading and writing. A job in the background gets it for reading only.
func inForeground(pid int) bool {
	var buf [maxStat]byte
	info, _ := proc.Read(pid, "fdinfo/0", buf[:])
	_, rest, _ := strings.Cut(string(info), "flags:\t")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(octal, 8, 32)
	return flags&unix.O_ACCMODE == unix.O_RDWR && stdinOf(pid) == os.DevNull
}
