package driver

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Runner is a [Driver] that can run a command as a task would run, whether or not
// the task does.
type Runner interface {
	// Run gives the command the task's user, environment, folders and confinement,
	// and no right that the task lacks. It leaves a running copy of the task
	// undisturbed. The command is killed when ctx ends, and nothing that it started
	// is left when Run returns. task.ID is this call's own.
	Run(ctx context.Context, task Task, command Command) (RunResult, error)
}

// Command is what [Runner.Run] runs in place of the task's own program.
type Command struct {
	Argv []string

	// Timeout counts from the command's start, and so not the pull of an image.
	// Zero is none.
	Timeout time.Duration

	// Staged, if set, is a file for the command to judge. See [Command.WithStaged].
	Staged *Staged

	// A driver is given both, and must not write to them after Run has returned.
	Stdout, Stderr io.Writer
}

// Staged is new content that lies beside the file that it may replace. Both paths
// are the host's, and the second need not exist.
type Staged struct{ Path, Replaces string }

// WithStaged returns the arguments and environment of a command that sees the
// staged file at path, which is added to both.
func (c Command) WithStaged(env []string, path string) (argv, environ []string) {
	return append(slices.Clone(c.Argv), path), append(slices.Clone(env), "RECONCILE_STAGED_FILE="+path)
}

// RunResult is how a command ended.
type RunResult struct {
	// Code is the exit status, or -1 if the command died by Signal or TimedOut.
	Code     int
	Signal   string
	TimedOut bool
}

func (s *server) Run(req *wire.RunRequest, stream wire.DriverService_RunServer) error {
	return s.call(req.GetTask().GetId(), func(d Driver) error {
		runner, ok := d.(Runner)
		if !ok {
			return Errorf(ErrUnsupported, "driver %s cannot run a command as a task would run", s.plugin.Info.Name)
		}
		if len(req.GetArgv()) == 0 {
			return Errorf(ErrFatal, "there is no command")
		}
		command := Command{Argv: wire.Strings(req.GetArgv()), Timeout: req.GetTimeout().AsDuration()}
		command.Stdout, command.Stderr = outputTo(func(stdout, stderr []byte) error {
			return stream.Send(&wire.RunResponse{Stdout: stdout, Stderr: stderr})
		})
		if staged := req.GetStaged(); staged != nil {
			command.Staged = &Staged{Path: string(staged.GetPath()), Replaces: string(staged.GetReplaces())}
		}
		result, err := runner.Run(stream.Context(), decodeTask(req.GetTask()), command)
		if err != nil {
			return err
		}
		return stream.Send(&wire.RunResponse{Result: encodeResult(result)})
	})
}

// outputTo returns a command's two streams, which take turns to call send.
func outputTo(send func(stdout, stderr []byte) error) (stdout, stderr io.Writer) {
	turn := new(sync.Mutex)
	return &output{turn, func(p []byte) error { return send(p, nil) }}, &output{turn, func(p []byte) error { return send(nil, p) }}
}

// output sends one of a command's streams to the engine.
type output struct {
	turn *sync.Mutex
	send func([]byte) error
}

func (o *output) Write(p []byte) (written int, err error) {
	const maxMessage = 64 << 10
	o.turn.Lock()
	defer o.turn.Unlock()
	for part := range slices.Chunk(p, maxMessage) {
		if err := o.send(part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}
