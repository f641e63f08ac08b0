package driver

import (
	"context"
	"regexp"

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

	d, err := s.open()
	if err == nil {
		err = do(d)
	}
	return encodeError(err)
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
		result, err := scripter.Script(ctx, req.GetId(), wire.Strings(req.GetArgv()))
		reply.Code, reply.Output = int64(result.Code), result.Output[:min(len(result.Output), maxScriptOutput)]
		return err
	})
}
