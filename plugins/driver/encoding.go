package driver

import (
	"errors"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

func encodeError(err error) error {
	code := codes.Aborted
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrRetry):
		// Of several kinds, the one that claims least is safe.
	case errors.Is(err, ErrGone):
		code = codes.NotFound
	case errors.Is(err, ErrUnsupported):
		code = codes.Unimplemented
	case errors.Is(err, ErrFatal):
		code = codes.FailedPrecondition
	}
	return status.Error(code, err.Error())
}

func encodeInfo(info Info) *wire.InfoResponse {
	return &wire.InfoResponse{
		Name:    info.Name,
		Version: info.Version,
		Capabilities: &wire.Capabilities{
			Signals:    info.Capabilities.Signals,
			Scripts:    info.Capabilities.Scripts,
			Run:        info.Capabilities.Run,
			Exec:       info.Capabilities.Exec,
			Container:  info.Capabilities.Container,
			StopSignal: info.Capabilities.StopSignal,
			Mounts:     info.Capabilities.Mounts,
			Limits:     info.Capabilities.Limits,
			SecretsDir: info.Capabilities.SecretsDir,
			Network:    info.Capabilities.Network,
			External:   info.Capabilities.External,

			ScriptTimeout: true,
			CheckConfig:   info.checksConfig(),
		},
		Options:     encodeOptions(info.Options),
		Unsupported: info.Unsupported,
		DefaultUser: info.DefaultUser,
		Confined:    info.Confined,
		Sample:      info.Sample,

		Requirements: encodeRequirements(info.Requirements),
	}
}

func encodeOptions(options []Option) []*wire.Option {
	var out []*wire.Option
	for _, o := range options {
		out = append(out, &wire.Option{Name: o.Name, Type: encodeType(&o.Type), Required: o.Required})
	}
	return out
}

func encodeType(t *Type) *wire.Type {
	if t == nil {
		return nil
	}
	return &wire.Type{Kind: wire.Kind(t.Kind), Elem: encodeType(t.Elem), Fields: encodeOptions(t.Fields)}
}

func encodeStatus(s Status) *wire.Status {
	out := &wire.Status{Handle: s.Handle, Pid: int64(s.PID), StartedAt: wire.Timestamp(s.StartedAt), Down: s.Down}
	if s.Exit != nil {
		out.Exit = &wire.Exit{Code: int64(s.Exit.Code), Signal: s.Exit.Signal, At: wire.Timestamp(s.Exit.At), Forced: s.Exit.Forced}
		out.Exit.OutOfMemory = s.Exit.OutOfMemory
	}
	return out
}

func encodeResult(r RunResult) *wire.RunResult {
	return &wire.RunResult{Code: int64(r.Code), Signal: r.Signal, TimedOut: r.TimedOut}
}

func decodeTask(req *wire.StartRequest) Task {
	task := Task{
		ID:       req.GetId(),
		Name:     req.GetName(),
		Config:   req.GetConfig(),
		Env:      wire.Strings(req.GetEnv()),
		User:     req.GetUser(),
		Dir:      string(req.GetDir()),
		AllocDir: string(req.GetAllocDir()),
		Logs: Logs{
			Dir:          string(req.GetLogs().GetDir()),
			MaxFiles:     int(req.GetLogs().GetMaxFiles()),
			MaxFileBytes: req.GetLogs().GetMaxFileBytes(),
		},
		RegistryAuth: wire.Strings(req.GetRegistryAuth()),
	}
	for _, p := range req.GetPorts() {
		task.Ports = append(task.Ports, Port{Label: p.GetLabel(), Host: int(p.GetHost()), To: int(p.GetTo())})
	}
	task.decodeIsolation(req)
	for _, writable := range []string{task.Dir, task.AllocDir} {
		if rel, err := filepath.Rel(writable, task.Logs.Dir); err == nil && filepath.IsLocal(rel) {
			task.Logs.Root = writable
		}
	}
	return task
}
