package host

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Exec is [driver.Execer.Exec], and has no time limit. A nil Stdin is empty, and a nil
// Stdout or Stderr discards that stream. It waits for a write, which should fail when ctx
// ends, but not for a read: the caller closes Stdin afterwards.
func (c *Client) Exec(ctx context.Context, id string, with driver.Session) (result driver.RunResult, err error) {
	start := &wire.ExecStart{Id: id, Argv: wire.Bytes(with.Argv)}
	var resized <-chan driver.TerminalSize
	if t := with.Terminal; t != nil {
		start.Terminal, resized = &wire.Terminal{Name: t.Name, Size: encodeSize(t.Size)}, t.Resized
	}
	err = c.use(ctx, func(s *session) error {
		if err := c.introduce(ctx, s, id); err != nil {
			return err
		}
		var sender sync.WaitGroup
		defer sender.Wait()
		return c.call(ctx, s, unlimited, func(ctx context.Context) error {
			ctx, abort := context.WithCancel(ctx)
			defer abort()
			stream, err := s.rpc.Exec(ctx)
			if err != nil {
				return err
			}
			input, unreadable := make(chan *wire.ExecRequest), make(chan error, 1)
			go func() {
				if err := readInput(ctx, with.Stdin, input); err != nil {
					unreadable <- err
					abort()
				}
			}()
			sender.Go(func() { sendInput(stream, start, input, resized) })
			result, err = receive(stream.Recv, with.Stdout, with.Stderr)
			switch {
			case status.Code(err) == codes.Unimplemented:
				return c.cannotExec(s)
			case err != nil && len(unreadable) > 0:
				return status.Errorf(codes.Aborted, "read the command's input: %v", <-unreadable)
			}
			return err
		})
	})
	return result, err
}

func (c *Client) cannotExec(s *session) error {
	if s.outdated || c.rebuiltSince(s) {
		return status.Errorf(codes.Unimplemented, "the %s driver still runs as an earlier build, which cannot run a command inside a task: "+
			"kill its process, pid %d, and the present build takes over its tasks without restarting them", c.name, s.process.PID)
	}
	return status.Errorf(codes.Unimplemented, "the %s driver cannot run a command inside a task", c.name)
}

// readInput passes on stdin, and then its end.
func readInput(ctx context.Context, stdin io.Reader, to chan<- *wire.ExecRequest) error {
	for ended := false; !ended; {
		buf, n, err := make([]byte, 32<<10), 0, io.EOF
		if stdin != nil {
			n, err = stdin.Read(buf)
		}
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return err
		}
		select {
		case to <- &wire.ExecRequest{Stdin: buf[:n], StdinClosed: ended}:
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// sendInput ends with the stream. Recv tells why a send failed.
func sendInput(stream wire.DriverService_ExecClient, start *wire.ExecStart, input <-chan *wire.ExecRequest, resized <-chan driver.TerminalSize) {
	for next := (&wire.ExecRequest{Start: start}); next == nil || stream.Send(next) == nil; {
		select {
		case next = <-input:
		case size, open := <-resized:
			if next = (&wire.ExecRequest{Resize: encodeSize(size)}); !open {
				next, resized = nil, nil
			}
		case <-stream.Context().Done():
			return
		}
	}
}

func encodeSize(size driver.TerminalSize) *wire.TerminalSize {
	return &wire.TerminalSize{Rows: uint32(size.Rows), Columns: uint32(size.Columns)}
}
