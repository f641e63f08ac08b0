package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// exitGrace is how long a process that broke its connection may take to die.
const exitGrace = time.Second

// session is one connection to one driver process.
type session struct {
	limits  limits
	dir     folder
	conn    net.Conn
	process *proc.Handle
	child   *child // nil if the process was found running

	build    string
	outdated bool // its program has since been replaced

	grpc   *grpc.ClientConn
	rpc    wire.DriverServiceClient
	events grpc.ServerStreamingClient[wire.AttachResponse]

	ctx context.Context // ends when the session does
	end context.CancelCauseFunc

	info atomic.Pointer[wire.InfoResponse] // nil until it is needed

	unlimited sync.Once // says that the process enforces no limits

	// known holds the IDs of the tasks that this process has reported on.
	known sync.Map

	releasing sync.Mutex
	released  bool

	probing sync.Mutex
	probed  time.Time

	// over is closed once the session is cleaned up, and err says what ended it.
	over chan struct{}
	err  error
}

func newSession(l limits, dir folder, conn net.Conn, process *proc.Handle) *session {
	s := &session{limits: l, dir: dir, conn: conn, process: process, over: make(chan struct{})}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	return s
}

// attach opens the event stream. ctx bounds the wait, and not the stream.
func (s *session) attach(ctx context.Context, key []byte) (err error) {
	if s.grpc, err = speak(s.conn); err != nil {
		return err
	}
	s.rpc = wire.NewDriverServiceClient(s.grpc)

	defer context.AfterFunc(ctx, func() { s.end(errClosed) })()
	defer awake.AfterFunc(s.limits.answer, func() { s.end(s.frozen()) }).Stop()
	s.events, err = s.rpc.Attach(s.ctx, &wire.AttachRequest{StateDir: []byte(s.dir.state()), LogDir: []byte(s.dir.logs()), Key: key})
	if err == nil {
		_, err = s.events.Recv()
	}
	switch {
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case err != nil:
		return fmt.Errorf("attach to pid %d: %s", s.process.PID, status.Convert(err).Message())
	}
	return nil
}

func (s *session) frozen() error {
	return fmt.Errorf("pid %d did not answer within %s; if it stays frozen, kill it, and a new one takes over its tasks",
		s.process.PID, s.limits.answer)
}

// probe ends the session if the process does not answer. Callers that arrive
// together share one question.
func (s *session) probe() {
	if !s.probing.TryLock() {
		return
	}
	defer s.probing.Unlock()
	if time.Since(s.probed) < s.limits.probe/2 {
		return
	}
	ctx, cancel := awake.WithTimeout(s.ctx, s.limits.answer)
	defer cancel()
	if _, err := s.rpc.Info(ctx, new(wire.InfoRequest)); err != nil && awake.Expired(ctx) {
		s.end(s.frozen())
	}
	s.probed = time.Now()
}

// guard probes the process for as long as a call waits, until ctx ends.
func (s *session) guard(ctx context.Context) (stop func() bool) {
	return time.AfterFunc(s.limits.probe, func() {
		for ctx.Err() == nil && s.ctx.Err() == nil {
			s.probe()
			select {
			case <-time.After(s.limits.probe):
			case <-ctx.Done():
			case <-s.ctx.Done():
			}
		}
	}).Stop
}

// tryRelease asks the process to exit if it has no task, and waits for that.
func (s *session) tryRelease() (exiting bool, err error) {
	s.releasing.Lock()
	defer s.releasing.Unlock()
	if s.ctx.Err() != nil {
		return false, nil
	}
	defer func() { s.released = exiting }()

	ctx, cancel := awake.WithTimeout(context.Background(), s.limits.answer)
	defer cancel()
	reply, err := s.rpc.Release(ctx, new(wire.ReleaseRequest))
	switch {
	case err != nil && awake.Expired(ctx):
		return false, s.frozen()
	case err != nil:
		return s.awaitExit(exitGrace), nil
	case !reply.GetExiting():
		return false, nil
	}
	s.hangUp()
	// It has said that it has no task, so killing it loses nothing.
	defer time.AfterFunc(s.limits.exit, func() { _ = s.process.Signal(syscall.SIGKILL) }).Stop()
	if !s.awaitExit(2 * s.limits.exit) {
		return true, fmt.Errorf("pid %d does not exit", s.process.PID)
	}
	s.process.Reap()
	return true, nil
}

func (s *session) awaitExit(limit time.Duration) bool {
	ctx, cancel := awake.WithTimeout(context.Background(), limit)
	defer cancel()
	return s.process.Wait(ctx) == nil
}

// diagnose says why the event stream broke.
func (s *session) diagnose() error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	what, output := "closed its connection", ""
	if s.awaitExit(exitGrace) {
		what = "died"
		if status, ok := s.process.Reap(); ok && status.Signaled() {
			what = fmt.Sprintf("died (signal: %s)", status.Signal())
		} else if ok {
			what = fmt.Sprintf("died (exit status %d)", status.ExitStatus())
		}
		if s.child != nil {
			s.child.lastWords()
			output = s.child.output()
		}
	}
	return fmt.Errorf("pid %d %s%s; its logs are in %s", s.process.PID, what, output, s.dir.logs())
}

func (s *session) hangUp() {
	s.end(errors.New("the driver was released"))
	if s.grpc != nil {
		_ = s.grpc.Close()
	}
	_ = s.conn.Close()
}

func (s *session) close() {
	s.hangUp()
	_ = s.process.Close()
	if s.child != nil {
		s.child.detach()
	}
}
