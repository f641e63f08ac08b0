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

	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// securityHeader keeps a program that can be made to send requests from being pointed at its socket.
const securityHeader = "workload.spiffe.io"

// startPatience is how long a call waits for the engine to hear of the process that it has just started.
const startPatience = 30 * time.Second

var errOtherTask = status.Error(codes.PermissionDenied, "this socket is for the processes of another task")

// call is one that was under way when it was last looked at.
type call struct {
	task lineage.Mark
	done <-chan struct{}
}

func (c call) hasEnded() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// countCall runs before a call has a goroutine, which one that never sends its request would keep.
func countCall(ctx context.Context, _ *tap.Info) (context.Context, error) {
	c := connOf(ctx)
	s := c.socket
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = slices.DeleteFunc(s.calls, call.hasEnded)
	var underWay int
	for _, other := range s.calls {
		if other.task == c.lineage.Task {
			underWay++
		}
	}
	if underWay >= maxCalls {
		return nil, status.Errorf(codes.ResourceExhausted, "a task may have %d calls under way", maxCalls)
	}
	s.calls = append(s.calls, call{c.lineage.Task, ctx.Done()})
	return ctx, nil
}

func guardCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := guard(ctx); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func guardStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if err := aside(func() error { return guard(stream.Context()) }); err != nil {
		return err
	}
	return handle(service, shallowStream{stream})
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
		if c.needsNoProof(task) {
			return nil
		}
		if own, err := lineage.Of(task.PID); err == nil {
			if !own.SameTask(c.lineage) {
				return errOtherTask
			}
			return nil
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

// needsNoProof reports whether it is enough that the caller could open the socket.
func (c *conn) needsNoProof(task spiffe.Process) bool {
	switch {
	case task.Container:
		return true // nothing else on the host can reach its socket
	case c.lineage.Task != 0:
		return false
	case task.Confined:
		// On a host with no room for marks, any other user's process may be another task under exec.
		return c.uid == 0 || c.uid == os.Geteuid()
	}
	return true // a process of no task that has got this far could read the task's files too
}
