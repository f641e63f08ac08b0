package workload

import (
	"context"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/reconcile/reconcile/plugins/driver/process"
)

// securityHeader keeps a program that can be made to send requests from being pointed at its socket.
const securityHeader = "workload.spiffe.io"

// startPatience is how long a call waits for the engine to hear of the process that it has just started.
const startPatience = 5 * time.Second

var errOtherTask = status.Error(codes.PermissionDenied, "this socket is for the processes of another task")

// countCall runs before a call has a goroutine, which one that never sends its request would keep.
func countCall(ctx context.Context, _ *tap.Info) (context.Context, error) {
	c := connOf(ctx)
	s := c.socket
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.calls.take(c, maxCalls) {
		return nil, status.Errorf(codes.ResourceExhausted, "a task may have %d calls under way", maxCalls)
	}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls.release(c)
	})
	return ctx, nil
}

func guardCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := guard(ctx); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func guardStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if err := guard(stream.Context()); err != nil {
		return err
	}
	return handle(service, stream)
}

func guard(ctx context.Context) error {
	if !slices.Equal(metadata.ValueFromIncomingContext(ctx, securityHeader), []string{"true"}) {
		return status.Errorf(codes.InvalidArgument, "the request lacks the security header %s: true", securityHeader)
	}
	return connOf(ctx).authorise(ctx)
}

func connOf(ctx context.Context) *conn {
	p, _ := peer.FromContext(ctx) // the server has no other listeners
	return p.Addr.(*conn)
}

// authorise tells apart the callers that the socket's mode has let in. Tasks under exec share
// a user by default, and their sandbox does not stop a connection.
func (c *conn) authorise(ctx context.Context) error {
	var timeout <-chan time.Time
	for {
		task, changed := c.socket.endpoint.Process()
		// Only the container can reach its socket. And a process of no task that has got this far
		// could read the task's files too, but under exec that may be a task on a host with no marks.
		if task.Container || (c.lineage.Task() == 0 && (!task.Confined || c.uid == 0 || c.uid == os.Geteuid())) {
			return nil
		}
		if own, err := process.LineageOf(task.PID); err == nil && own.SameTask(c.lineage) {
			return nil
		} else if err == nil {
			return errOtherTask
		}
		if timeout == nil {
			timeout = time.After(startPatience)
		}
		select {
		case <-changed:
		case <-timeout:
			return status.Error(codes.PermissionDenied, "this socket's task is not running")
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
