package process

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/signals"
)

// supervisor implements [driver.Driver], [driver.Scripter], [driver.Runner] and
// [driver.Execer]. A running task costs it three descriptors, and neither a
// thread nor a goroutine.
type supervisor struct {
	dir         string
	boot        string
	key         []byte
	log         hclog.Logger
	defaultUser string
	command     func(driver.Task) (Command, error)

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	null   *os.File
	fds    *fdPool
	poller *poller
	reaper *reaper

	views              viewProbe
	viewsMissed, sweep sync.Once
	unlimited          sync.Map // the reasons that have been given for not enforcing limits

	// slots bounds the goroutines in slow system calls. Each takes a thread,
	// which the runtime never gives back.
	slots chan struct{}

	mu    sync.Mutex
	tasks map[string]*task
	busy  map[string]chan struct{} // IDs that are being started, adopted or forgotten
}

func open(env driver.Env, defaultUser string, command func(driver.Task) (Command, error)) (driver.Driver, error) {
	// Elsewhere the system calls in spawn take other arguments.
	if !slices.Contains([]string{"amd64", "arm64", "riscv64", "ppc64le", "loong64"}, runtime.GOARCH) {
		return nil, fmt.Errorf("tasks cannot run on %s", runtime.GOARCH)
	}
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc is not mounted, or belongs to another PID namespace")
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	s := &supervisor{
		dir: env.StateDir, key: env.Key, boot: string(bytes.TrimSpace(boot)), log: env.Logger,
		defaultUser: defaultUser, command: command,
		slots: make(chan struct{}, min(runtime.GOMAXPROCS(0), 14)+2),
		tasks: make(map[string]*task),
		busy:  make(map[string]chan struct{}),
	}
	if len(s.key) == 0 {
		s.key = []byte(rand.Text())
	}
	if s.log == nil {
		s.log = hclog.NewNullLogger()
	}
	if s.null, err = os.OpenFile(os.DevNull, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if s.fds, err = openFDPool(cap(s.slots), s.null); err != nil {
		return nil, errors.Join(err, s.null.Close())
	}
	if s.poller, err = newPoller(); err != nil {
		return nil, errors.Join(err, s.fds.close(), s.null.Close())
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.reaper = newReaper(s.log)
	s.workers.Go(func() { s.poller.run(&s.workers) })
	s.workers.Go(func() { s.reaper.run(s.ctx) })
	s.endAbandonedRuns()
	return s, nil
}

// Close lets go of the tasks, which run on.
func (s *supervisor) Close() error {
	s.cancel()
	err := s.poller.close()
	s.workers.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tasks {
		t.release()
	}
	return errors.Join(err, s.fds.close(), s.null.Close())
}

func (s *supervisor) Start(ctx context.Context, spec driver.Task) (driver.Status, error) {
	unlock, err := s.lock(ctx, spec.ID)
	if err != nil {
		return driver.Status{}, err
	}
	defer unlock()

	t, err := s.load(spec.ID, nil)
	switch {
	case errors.Is(err, errRebooted):
		return driver.Status{Exit: &driver.Exit{Code: -1, At: time.Now()}}, nil
	case errors.Is(err, driver.ErrGone):
		spec.User = cmp.Or(spec.User, s.defaultUser)
		if t, err = s.start(spec); err != nil {
			return driver.Status{}, err
		}
		return t.status(), nil
	case err != nil:
		return driver.Status{}, err
	}
	return t.settled(ctx)
}

func (s *supervisor) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	t, err := s.find(ctx, id, handle)
	if err != nil {
		return driver.Status{}, err
	}
	return t.settled(ctx)
}

func (s *supervisor) Wait(ctx context.Context, id string) (driver.Exit, error) {
	t, err := s.find(ctx, id, nil)
	if err == nil {
		err = t.wait(ctx)
	}
	if err != nil {
		return driver.Exit{}, err
	}
	return t.exit, nil
}

// AfterExit implements exits.Notifier.
func (s *supervisor) AfterExit(id string, ended func()) (stop func(), known bool) {
	s.mu.Lock()
	t := s.tasks[id]
	s.mu.Unlock()
	if t == nil {
		return nil, false
	}
	cancel := context.AfterFunc(t.over, ended)
	return func() { cancel() }, true
}

func (s *supervisor) Signal(ctx context.Context, id, name string) error {
	sig, err := parseSignal(name)
	if err != nil {
		return err
	}
	t, err := s.find(ctx, id, nil)
	if err != nil {
		return err
	}
	return t.signal(sig)
}

func (s *supervisor) Stop(ctx context.Context, id, name string, timeout time.Duration) error {
	sig, err := parseSignal(cmp.Or(name, "SIGTERM"))
	if err != nil {
		return err
	}
	t, err := s.find(ctx, id, nil)
	if err != nil {
		return err
	}
	if err := t.stop(sig, timeout); err != nil {
		return err
	}
	return t.wait(ctx)
}

func (s *supervisor) Forget(ctx context.Context, id string) error {
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()

	switch t, err := s.load(id, nil); {
	case err == nil:
		t.killAfter(0)
		if err := t.wait(ctx); err != nil {
			return err
		}
	case !errors.Is(err, driver.ErrGone) && !errors.Is(err, errDamaged):
		return err
	}
	defer s.slot()()
	if err := s.remove(id); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tasks, id)
	return nil
}

// lock keeps other calls from starting, adopting or forgetting the same task.
func (s *supervisor) lock(ctx context.Context, id string) (unlock func(), err error) {
	for {
		s.mu.Lock()
		held := s.busy[id]
		if held == nil {
			held = make(chan struct{})
			s.busy[id] = held
			s.mu.Unlock()
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.busy, id)
				close(held)
			}, nil
		}
		s.mu.Unlock()
		select {
		case <-held:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *supervisor) slot() (free func()) {
	s.slots <- struct{}{}
	return func() { <-s.slots }
}

func (s *supervisor) find(ctx context.Context, id string, handle []byte) (*task, error) {
	unlock, err := s.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return s.load(id, handle)
}

// load returns a task, adopting it if need be. The caller holds the ID's lock.
func (s *supervisor) load(id string, handle []byte) (*task, error) {
	s.mu.Lock()
	t := s.tasks[id]
	s.mu.Unlock()
	if t == nil {
		return s.adopt(id, handle)
	}
	t.learnKey(handle)
	return t, nil
}

func (s *supervisor) recordPath(id string) string { return filepath.Join(s.dir, id) }

// remove deletes a task's files: the record last, as it is what finds the others.
func (s *supervisor) remove(id string) error {
	record := s.recordPath(id)
	for _, name := range []string{record + "." + streams[0], record + "." + streams[1], record} {
		if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func parseSignal(name string) (syscall.Signal, error) {
	if sig := signals.Number(name); sig != 0 {
		return sig, nil
	}
	return 0, driver.Errorf(driver.ErrFatal, "there is no signal %q", name)
}

// openProcess returns a handle on the process that started at the given tick, or
// [proc.ErrNoProcess] if the pid is free or another's.
func openProcess(pid int, start uint64) (*proc.Handle, error) {
	h, err := proc.Open(pid)
	if err != nil {
		return nil, err
	}
	// Checked after the open: a process that has the pid now had it then as well.
	st, err := readStat(pid)
	if err == nil && st.start != start {
		err = proc.ErrNoProcess
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}
