package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/plugins/internal/exits"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

const (
	// lockTimeout is how long the state folder's last owner gets to finish exiting.
	lockTimeout = 5 * time.Second

	// maxWarnings bounds what is queued for an engine that is not reading.
	maxWarnings = 64

	// An idle process collects no garbage, and would keep what a burst of calls
	// took. So it returns that once its start, or trimAfter calls, are followed by trimDelay of quiet.
	trimAfter = 64
	trimDelay = time.Second
)

var errExiting = Errorf(ErrRetry, "the driver is exiting")

// server decides how long the driver process lives, and tells engines of exits.
type server struct {
	wire.UnimplementedDriverServiceServer
	plugin Plugin

	ctx     context.Context // ends when the process is to exit
	exit    context.CancelFunc
	workers sync.WaitGroup

	// stdout and stderr are the real ones, which go-plugin swaps for pipes that
	// fill up when no engine reads them.
	stdout, stderr *os.File

	setup  sync.Mutex // guards the three below
	env    Env
	lock   io.Closer
	driver Driver

	mu      sync.Mutex
	claimed bool // an engine has come, or none will
	calls   int
	burst   int // calls since memory was last returned
	trim    *time.Timer
	engines map[*engine]struct{}
	running map[string]context.CancelFunc
}

// engine is one Attach stream.
type engine struct {
	pending *wire.AttachResponse // guarded by server.mu
	wake    chan struct{}
}

func newServer(p Plugin) *server {
	s := &server{
		plugin: p, stdout: os.Stdout, stderr: os.Stderr,
		engines: make(map[*engine]struct{}),
		running: make(map[string]context.CancelFunc),
	}
	s.ctx, s.exit = context.WithCancel(context.Background())
	s.trim = time.AfterFunc(trimDelay, func() {
		s.change(func() { s.burst = 0 })
		// Twice, as gRPC's buffer pools outlast one collection.
		runtime.GC()
		debug.FreeOSMemory()
	})
	return s
}

func (s *server) close() error {
	s.change(s.exit)
	s.workers.Wait()
	s.trim.Stop()

	s.setup.Lock()
	defer s.setup.Unlock()
	os.Stdout, os.Stderr = s.stdout, s.stderr
	var err error
	if closer, ok := s.driver.(io.Closer); ok {
		err = closer.Close()
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}

// change applies a change, and exits if that leaves nothing to do.
func (s *server) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	if s.claimed && len(s.engines) == 0 && s.idle() {
		s.exit()
	}
}

// admit applies a change unless the process has decided to exit.
func (s *server) admit(apply func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return errExiting
	}
	apply()
	return nil
}

func (s *server) idle() bool { return s.calls == 0 && !s.hasTasks() }

// hasTasks reports whether a task depends on this process, which an external service never does.
func (s *server) hasTasks() bool { return len(s.running) > 0 && !s.plugin.Info.Capabilities.External }

func (s *server) Info(context.Context, *wire.InfoRequest) (*wire.InfoResponse, error) {
	return encodeInfo(s.plugin.Info), nil
}

func (s *server) Release(context.Context, *wire.ReleaseRequest) (*wire.ReleaseResponse, error) {
	// Calls that the engine has just cancelled get a moment to return.
	for deadline := time.Now().Add(drainTimeout); ; time.Sleep(5 * time.Millisecond) {
		var needed bool
		s.change(func() {
			if needed = len(s.engines) > 1 || s.hasTasks(); !needed && s.idle() {
				s.exit()
			}
		})
		if exiting := s.ctx.Err() != nil; exiting || needed || time.Now().After(deadline) {
			return &wire.ReleaseResponse{Exiting: exiting}, nil
		}
	}
}

func (s *server) Attach(req *wire.AttachRequest, stream wire.DriverService_AttachServer) error {
	e := &engine{pending: new(wire.AttachResponse), wake: make(chan struct{}, 1)}
	if err := s.admit(func() { s.claimed, s.engines[e] = true, struct{}{} }); err != nil {
		return encodeError(err)
	}
	defer s.change(func() { delete(s.engines, e) })

	if err := s.moveIn(stream.Context(), req); err != nil {
		return encodeError(err)
	}
	for next := new(wire.AttachResponse); ; {
		if err := stream.Send(next); err != nil {
			return err
		}
		select {
		case <-e.wake:
		case <-stream.Context().Done():
			return nil
		case <-s.ctx.Done():
			return nil
		}
		s.mu.Lock()
		next, e.pending = e.pending, new(wire.AttachResponse)
		s.mu.Unlock()
	}
}

// moveIn takes the state folder and redirects output, for the first engine.
func (s *server) moveIn(ctx context.Context, req *wire.AttachRequest) error {
	s.setup.Lock()
	defer s.setup.Unlock()
	if s.lock != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	stateDir, logDir := string(req.GetStateDir()), string(req.GetLogDir())
	lock, err := proc.Lock(ctx, stateDir)
	if err != nil {
		return err
	}
	os.Stdout, os.Stderr = s.stdout, s.stderr
	if err := redirectOutput(logDir); err != nil {
		return errors.Join(fmt.Errorf("redirect the driver's output: %w", err), lock.Close())
	}
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Name: s.plugin.Info.Name, Output: s.stderr})
	logger.RegisterSink(hclog.NewSinkAdapter(&hclog.LoggerOptions{
		Level: hclog.Warn, Output: warnings{s}, DisableTime: true,
	}))
	s.lock, s.env = lock, Env{StateDir: stateDir, Key: req.GetKey(), Logger: logger}
	return nil
}

func (s *server) open() (Driver, error) {
	s.setup.Lock()
	defer s.setup.Unlock()
	if s.lock == nil {
		return nil, errors.New("no engine has attached")
	}
	if s.driver == nil {
		d, err := s.plugin.Open(s.ctx, s.env)
		if err != nil {
			// Whatever its kind, this says nothing about the task that was asked for.
			return nil, Errorf(ErrRetry, "open driver %s: %s", s.plugin.Info.Name, err.Error())
		}
		s.driver = d
	}
	return s.driver, nil
}

// announce adds to the next message of each engine. The caller holds s.mu.
func (s *server) announce(add func(*wire.AttachResponse)) {
	for e := range s.engines {
		add(e.pending)
		select {
		case e.wake <- struct{}{}:
		default:
		}
	}
}

// watch keeps the process alive until the task exits, and then announces that.
func (s *server) watch(d Driver, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[id] != nil || s.ctx.Err() != nil {
		return
	}
	if n, ok := d.(exits.Notifier); ok {
		if stop, known := n.AfterExit(id, func() { s.ended(id) }); known {
			s.running[id] = stop
			return
		}
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.running[id] = cancel
	s.workers.Go(func() {
		for delay := 100 * time.Millisecond; ; delay = min(2*delay, 5*time.Second) {
			err := survive(s.stderr, func() error {
				_, err := d.Wait(ctx, id)
				return err
			})
			if ctx.Err() != nil {
				return
			}
			if err == nil || errors.Is(err, ErrGone) {
				s.ended(id)
				return
			}
			s.env.Logger.Warn("cannot wait for a task", "id", id, "error", err)
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return
			}
		}
	})
}

func (s *server) ended(id string) {
	s.change(func() {
		if cancel := s.running[id]; cancel != nil {
			cancel()
			delete(s.running, id)
			s.announce(func(r *wire.AttachResponse) { r.Exited = append(r.Exited, id) })
		}
	})
}

// warnings passes log lines on to the engines.
type warnings struct{ *server }

func (w warnings) Write(line []byte) (int, error) {
	text := strings.ToValidUTF8(strings.TrimSpace(string(line[:min(len(line), 4096)])), "?")
	if _, rest, ok := strings.Cut(text, "] "); ok {
		text = strings.TrimSpace(rest) // the engine adds a level of its own
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.announce(func(r *wire.AttachResponse) {
		if len(r.Warnings) < maxWarnings {
			r.Warnings = append(r.Warnings, text)
		}
	})
	return len(line), nil
}
