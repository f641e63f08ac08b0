package host

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Run is [driver.Runner.Run]. A nil Stdout or Stderr discards that stream.
//
// A driver process of an earlier build serves on for as long as it has tasks. If
// it lacks the call, a process of the present build is launched beside it.
func (c *Client) Run(ctx context.Context, task driver.Task, command driver.Command) (result driver.RunResult, err error) {
	req := &wire.RunRequest{Task: encodeTask(task), Argv: wire.Bytes(command.Argv), Timeout: durationpb.New(command.Timeout)}
	if staged := command.Staged; staged != nil {
		req.Staged = &wire.Staged{Path: []byte(staged.Path), Replaces: []byte(staged.Replaces)}
	}
	var superseded bool
	err = c.use(ctx, func(s *session) error {
		err := c.call(ctx, s, c.host.limits.start+command.Timeout, func(ctx context.Context) error {
			if err := c.fit(ctx, s, req.GetTask(), codes.Unimplemented); err != nil {
				return err
			}
			stream, err := s.rpc.Run(ctx, req)
			if err == nil {
				result, err = receive(stream.Recv, command.Stdout, command.Stderr)
			}
			return err
		})
		superseded = errors.Is(err, driver.ErrUnsupported) && (s.outdated || c.rebuiltSince(s))
		return err
	})
	if superseded && c.folder == c.name {
		return c.host.client(c.name, c.name+besideSuffix).Run(ctx, task, command)
	}
	return result, err
}

// besideSuffix names the folder of a driver's second process. No driver's name has a dot.
const besideSuffix = ".beside"

// commandOutput is a message from Run or Exec.
type commandOutput interface {
	GetStdout() []byte
	GetStderr() []byte
	GetResult() *wire.RunResult
}

func receive[M commandOutput](next func() (M, error), stdout, stderr io.Writer) (driver.RunResult, error) {
	for {
		message, err := next()
		if errors.Is(err, io.EOF) {
			err = errors.New("the driver did not say how the command ended")
		}
		if err == nil {
			err = errors.Join(pass(stdout, message.GetStdout()), pass(stderr, message.GetStderr()))
		}
		if err != nil {
			return driver.RunResult{}, err
		}
		if r := message.GetResult(); r != nil {
			return driver.RunResult{Code: int(r.GetCode()), Signal: r.GetSignal(), TimedOut: r.GetTimedOut()}, nil
		}
	}
}

func pass(to io.Writer, output []byte) (err error) {
	if to != nil && len(output) > 0 {
		_, err = to.Write(output)
	}
	return err
}

// ResolveUser is [driver.UserResolver.ResolveUser].
func (c *Client) ResolveUser(ctx context.Context, task driver.Task) (user driver.User, err error) {
	c.retire() // so that the process that answers is the one that starts the task
	err = c.use(ctx, func(s *session) error {
		return c.call(ctx, s, c.host.limits.start, func(ctx context.Context) error {
			reply, err := s.rpc.ResolveUser(ctx, &wire.ResolveUserRequest{Task: encodeTask(task)})
			user = driver.User{UID: int(reply.GetUid()), GID: int(reply.GetGid())}
			return err
		})
	})
	return user, err
}
