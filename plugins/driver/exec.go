package driver

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Execer is a [Driver] that can run a command for a person inside a running task.
type Execer interface {
	// Exec gives the command the task's user, environment, working directory and
	// confinement. When ctx ends it kills the command and all that it started. It
	// returns ErrGone if the task does not run, and ErrFatal if there is no such command.
	Exec(ctx context.Context, id string, session Session) (RunResult, error)
}

// Session is a command and its streams.
type Session struct {
	Argv []string

	// A driver is given all three. It must not write after Exec has returned. A read
	// that is in progress then ends by itself, so Exec must not wait for it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// Terminal, if set, asks for a terminal, and all output then goes to Stdout.
	Terminal *Terminal
}

// Terminal describes the terminal that a person sits at.
type Terminal struct {
	// Name is the value for TERM, or empty.
	Name string
	Size TerminalSize

	// Resized gives each new size.
	Resized <-chan TerminalSize
}

// TerminalSize is a size in characters.
type TerminalSize struct{ Rows, Columns uint16 }

func (s *server) Exec(stream wire.DriverService_ExecServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	return s.call(start.GetId(), func(d Driver) error {
		execer, ok := d.(Execer)
		if !ok {
			return Errorf(ErrUnsupported, "driver %s cannot run a command inside a task", s.plugin.Info.Name)
		}
		if len(start.GetArgv()) == 0 {
			return Errorf(ErrFatal, "there is no command")
		}
		stdin, feed := io.Pipe()
		defer stdin.Close()
		session := Session{Argv: wire.Strings(start.GetArgv()), Stdin: stdin}
		session.Stdout, session.Stderr = outputTo(func(stdout, stderr []byte) error {
			return stream.Send(&wire.ExecResponse{Stdout: stdout, Stderr: stderr})
		})
		resized := make(chan TerminalSize, 1)
		if t := start.GetTerminal(); t != nil {
			session.Terminal = &Terminal{Name: t.GetName(), Size: decodeSize(t.GetSize()), Resized: resized}
		}
		// It ends with the stream, which is only once this call has returned.
		go receiveInput(stream, feed, resized)

		result, err := execer.Exec(stream.Context(), start.GetId(), session)
		if err != nil {
			return err
		}
		return stream.Send(&wire.ExecResponse{Result: encodeResult(result)})
	})
}

func receiveInput(stream wire.DriverService_ExecServer, stdin *io.PipeWriter, resized chan TerminalSize) {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			_ = stdin.Close()
			return
		} else if err != nil {
			// A command must not take input that was cut short for all of it.
			_ = stdin.CloseWithError(err)
			return
		}
		if size := message.GetResize(); size != nil {
			select {
			case <-resized: // only the latest counts
			default:
			}
			resized <- decodeSize(size)
		}
		if input := message.GetStdin(); len(input) > 0 {
			_, _ = stdin.Write(input) // it fails once the command has ended
		}
		if message.GetStdinClosed() {
			_ = stdin.Close()
		}
	}
}

func decodeSize(size *wire.TerminalSize) TerminalSize {
	return TerminalSize{Rows: uint16(min(size.GetRows(), math.MaxUint16)), Columns: uint16(min(size.GetColumns(), math.MaxUint16))}
}
