package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// PID returns the pid of the driver's process, which it launches if need be.
func (c *Client) PID(ctx context.Context) (pid int, err error) {
	err = c.use(ctx, func(s *session) error {
		pid = s.process.PID
		return nil
	})
	return pid, err
}

// Start is [driver.Driver.Start].
func (c *Client) Start(ctx context.Context, task driver.Task) (status driver.Status, err error) {
	c.retire()
	err = c.use(ctx, func(s *session) error {
		return c.call(ctx, s, c.host.limits.start, func(ctx context.Context) error {
			req := encodeTask(task)
			if err := c.fit(ctx, s, req, codes.Aborted); err != nil {
				return err
			}
			reply, err := s.rpc.Start(ctx, req)
			if err == nil {
				status = c.note(s, task.ID, reply.GetStatus())
			}
			return err
		})
	})
	return status, err
}

// Recover is [driver.Driver.Recover].
func (c *Client) Recover(ctx context.Context, id string, handle []byte) (status driver.Status, err error) {
	c.mu.Lock()
	if len(handle) > 0 && c.handles[id] == nil {
		c.handles[id] = handle // for later calls, should this one fail
	}
	c.mu.Unlock()
	err = c.use(ctx, func(s *session) error {
		status, err = c.recover(ctx, s, id, handle)
		return err
	})
	return status, err
}

func (c *Client) recover(ctx context.Context, s *session, id string, handle []byte) (status driver.Status, err error) {
	err = c.call(ctx, s, c.host.limits.call, func(ctx context.Context) error {
		reply, err := s.rpc.Recover(ctx, &wire.RecoverRequest{Id: id, Handle: handle})
		if err == nil {
			status = c.note(s, id, reply.GetStatus())
		}
		return err
	})
	if errors.Is(err, driver.ErrGone) {
		c.drop(s, id)
	}
	return status, err
}

// Signal is [driver.Driver.Signal].
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.callTask(ctx, id, c.host.limits.call, func(ctx context.Context, rpc wire.DriverServiceClient) error {
		_, err := rpc.Signal(ctx, &wire.SignalRequest{Id: id, Signal: signal})
		return err
	})
}

// Stop is [driver.Driver.Stop]. An empty signal stands for the task's own, which
// is SIGTERM unless the driver knows better.
func (c *Client) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	limit := max(timeout, 0) + c.host.limits.call
	return c.callTask(ctx, id, limit, func(ctx context.Context, rpc wire.DriverServiceClient) error {
		_, err := rpc.Stop(ctx, &wire.StopRequest{
			Id: id, Signal: cmp.Or(signal, "SIGTERM"), SignalIsDefault: signal == "", Timeout: durationpb.New(timeout),
		})
		return err
	})
}

// Forget is [driver.Driver.Forget].
func (c *Client) Forget(ctx context.Context, id string) error {
	err := c.use(ctx, func(s *session) error {
		// A task that cannot be recovered can still be forgotten.
		_ = c.introduce(ctx, s, id)
		err := c.call(ctx, s, c.host.limits.call, func(ctx context.Context) error {
			_, err := s.rpc.Forget(ctx, &wire.ForgetRequest{Id: id})
			return err
		})
		if err == nil {
			c.drop(s, id)
		}
		return err
	})
	if err == nil {
		c.retire()
	}
	return err
}

// callTask makes a call on a task that the driver process is sure to know.
func (c *Client) callTask(ctx context.Context, id string, limit time.Duration, rpc func(context.Context, wire.DriverServiceClient) error) error {
	return c.use(ctx, func(s *session) error {
		if err := c.introduce(ctx, s, id); err != nil {
			return err
		}
		return c.call(ctx, s, limit, func(ctx context.Context) error { return rpc(ctx, s.rpc) })
	})
}

// introduce recovers a task that this driver process has not reported on, and
// would otherwise take to be gone.
func (c *Client) introduce(ctx context.Context, s *session, id string) error {
	if _, ok := s.known.Load(id); ok {
		return nil
	}
	c.mu.Lock()
	handle := c.handles[id]
	c.mu.Unlock()
	_, err := c.recover(ctx, s, id, handle)
	return err
}

func (c *Client) note(s *session, id string, reply *wire.Status) driver.Status {
	s.known.Store(id, nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handles[id] = reply.GetHandle()
	return decodeStatus(reply)
}

func (c *Client) drop(s *session, id string) {
	s.known.Delete(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.handles, id)
}
