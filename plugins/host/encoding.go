package host

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

func decodeError(err error) error {
	s := status.Convert(err)
	kind := driver.ErrRetry
	switch s.Code() {
	case codes.NotFound:
		kind = driver.ErrGone
	case codes.Unimplemented:
		kind = driver.ErrUnsupported
	case codes.FailedPrecondition:
		kind = driver.ErrFatal
	}
	return driver.Errorf(kind, "%s", s.Message())
}

func decodeInfo(r *wire.InfoResponse) driver.Info {
	return driver.Info{
		Name:    r.GetName(),
		Version: r.GetVersion(),
		Capabilities: driver.Capabilities{
			Signals:    r.GetCapabilities().GetSignals(),
			Scripts:    r.GetCapabilities().GetScripts(),
			Run:        r.GetCapabilities().GetRun(),
			Exec:       r.GetCapabilities().GetExec(),
			Container:  r.GetCapabilities().GetContainer(),
			StopSignal: r.GetCapabilities().GetStopSignal(),
			Mounts:     r.GetCapabilities().GetMounts(),
			Limits:     r.GetCapabilities().GetLimits(),
			SecretsDir: r.GetCapabilities().GetSecretsDir(),
			Network:    r.GetCapabilities().GetNetwork(),
			External:   r.GetCapabilities().GetExternal(),
		},
		Options:     decodeOptions(r.GetOptions()),
		Unsupported: r.GetUnsupported(),
		DefaultUser: r.GetDefaultUser(),
		Confined:    r.GetConfined(),
		Sample:      r.GetSample(),

		Requirements: decodeRequirements(r.GetRequirements()),
	}
}

func decodeOptions(options []*wire.Option) []driver.Option {
	var out []driver.Option
	for _, o := range options {
		out = append(out, driver.Option{Name: o.GetName(), Type: decodeType(o.GetType()), Required: o.GetRequired()})
	}
	return out
}

func decodeType(t *wire.Type) driver.Type {
	out := driver.Type{Kind: driver.Kind(t.GetKind()), Fields: decodeOptions(t.GetFields())}
	if t.GetElem() != nil {
		out.Elem = new(decodeType(t.GetElem()))
	}
	return out
}

func decodeStatus(s *wire.Status) driver.Status {
	out := driver.Status{Handle: s.GetHandle(), PID: int(s.GetPid()), StartedAt: wire.Time(s.GetStartedAt()), Down: s.GetDown()}
	if exit := s.GetExit(); exit != nil {
		out.Exit = &driver.Exit{Code: int(exit.GetCode()), Signal: exit.GetSignal(), At: wire.Time(exit.GetAt()), Forced: exit.GetForced()}
		out.Exit.OutOfMemory = exit.GetOutOfMemory()
	}
	return out
}

func encodeTask(task driver.Task) *wire.StartRequest {
	req := &wire.StartRequest{
		Id:       task.ID,
		Name:     task.Name,
		Config:   task.Config,
		Env:      wire.Bytes(task.Env),
		User:     task.User,
		Dir:      []byte(task.Dir),
		AllocDir: []byte(task.AllocDir),
		Logs: &wire.Logs{
			Dir:          []byte(task.Logs.Dir),
			MaxFiles:     int64(task.Logs.MaxFiles),
			MaxFileBytes: task.Logs.MaxFileBytes,
		},
		RegistryAuth: wire.Bytes(task.RegistryAuth),
	}
	for _, p := range task.Ports {
		req.Ports = append(req.Ports, &wire.Port{Label: p.Label, Host: int32(p.Host), To: int32(p.To)})
	}
	encodeIsolation(req, task)
	return req
}
