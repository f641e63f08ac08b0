package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

const maxScriptOutput = 4096

// validID makes an ID safe to use as the name of a file or a container.
var validID = regexp.MustCompile(`^[A-Za-z0-9-]+$`)

const maxID = 128

// call runs a task call, and keeps the process alive meanwhile.
func (s *server) call(id string, do func(Driver) error) error {
	if len(id) > maxID || !validID.MatchString(id) {
		return encodeError(Errorf(ErrFatal, "task ID %q is not 1 to %d letters, digits and dashes", id, maxID))
	}
	if err := s.admit(func() { s.calls++ }); err != nil {
		return encodeError(err)
	}
	defer s.change(func() {
		s.calls--
		if s.burst++; s.burst >= trimAfter {
			s.trim.Reset(trimDelay)
		}
	})

	return encodeError(survive(s.stderr, func() error {
		d, err := s.open()
		if err != nil {
			return err
		}
		return do(d)
	}))
}

// survive turns a panic into an error, so that one task cannot take the driver from the
// others. The error has the panic's first line, and the log, if any, the rest.
func survive(log io.Writer, do func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			first, _, _ := strings.Cut(fmt.Sprint(value), "\n")
			err = Errorf(ErrRetry, "the driver panicked: %s", first)
			if log != nil {
				_, _ = fmt.Fprintf(log, "panic: %v\n\n%s", value, debug.Stack())
			}
		}
	}()
	return do()
}

// report runs a call that returns a status, and watches the task if it runs.
func (s *server) report(id string, do func(Driver) (Status, error)) (reply *wire.Status, err error) {
	err = s.call(id, func(d Driver) error {
		status, err := do(d)
		if err != nil {
			return err
		}
		if status.Exit == nil {
			s.watch(d, id)
		} else {
			s.ended(id)
		}
		reply = encodeStatus(status)
		return nil
	})
	return reply, err
}

func (s *server) Start(ctx context.Context, req *wire.StartRequest) (*wire.StartResponse, error) {
	status, err := s.report(req.GetId(), func(d Driver) (Status, error) {
		return d.Start(ctx, decodeTask(req))
	})
	return &wire.StartResponse{Status: status}, err
}

func (s *server) Recover(ctx context.Context, req *wire.RecoverRequest) (*wire.RecoverResponse, error) {
	status, err := s.report(req.GetId(), func(d Driver) (Status, error) {
		return d.Recover(ctx, req.GetId(), req.GetHandle())
	})
	return &wire.RecoverResponse{Status: status}, err
}

func (s *server) Signal(ctx context.Context, req *wire.SignalRequest) (*wire.SignalResponse, error) {
	return new(wire.SignalResponse), s.call(req.GetId(), func(d Driver) error {
		return d.Signal(ctx, req.GetId(), req.GetSignal())
	})
}

func (s *server) Stop(ctx context.Context, req *wire.StopRequest) (*wire.StopResponse, error) {
	return new(wire.StopResponse), s.call(req.GetId(), func(d Driver) error {
		signal := req.GetSignal()
		if req.GetSignalIsDefault() && s.plugin.Info.Capabilities.StopSignal {
			signal = ""
		}
		err := d.Stop(ctx, req.GetId(), signal, req.GetTimeout().AsDuration())
		if err == nil {
			// Wait may return a moment later, and a Release must not find the task running.
			s.ended(req.GetId())
		}
		return err
	})
}

func (s *server) Forget(ctx context.Context, req *wire.ForgetRequest) (*wire.ForgetResponse, error) {
	return new(wire.ForgetResponse), s.call(req.GetId(), func(d Driver) error {
		err := d.Forget(ctx, req.GetId())
		if err == nil {
			s.ended(req.GetId())
		}
		return err
	})
}

func (s *server) Script(ctx context.Context, req *wire.ScriptRequest) (*wire.ScriptResponse, error) {
	reply := new(wire.ScriptResponse)
	return reply, s.call(req.GetId(), func(d Driver) error {
		scripter, ok := d.(Scripter)
		if !ok {
			return Errorf(ErrUnsupported, "driver %s cannot run scripts", s.plugin.Info.Name)
		}
		if len(req.GetArgv()) == 0 {
			return Errorf(ErrFatal, "the script has no command")
		}
		limited := ctx
		if timeout := req.GetTimeout().AsDuration(); timeout > 0 {
			var cancel context.CancelFunc
			limited, cancel = awake.WithTimeout(ctx, timeout)
			defer cancel()
		}
		result, err := scripter.Script(limited, req.GetId(), wire.Strings(req.GetArgv()))
		failed := err != nil || result.Code != 0
		if failed && limited.Err() != nil && ctx.Err() == nil && !errors.Is(err, ErrNotRun) && !errors.Is(err, ErrGone) {
			result.Code, reply.TimedOut, err = -1, true, nil
		}
		reply.Code, reply.Output = int64(result.Code), result.Output[:min(len(result.Output), maxScriptOutput)]
		return err
	})
}
