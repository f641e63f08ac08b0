package host

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Script is [driver.Scripter.Script]. The result says whether the script outlasted its
// timeout, which counts only while the driver runs. A driver that is frozen gives
// [driver.ErrRetry], and so says nothing of the script.
func (c *Client) Script(ctx context.Context, id string, argv []string, timeout time.Duration) (result driver.ScriptResult, err error) {
	req := &wire.ScriptRequest{Id: id, Argv: wire.Bytes(argv), Timeout: durationpb.New(timeout)}
	err = c.use(ctx, func(s *session) error {
		if err := c.introduce(ctx, s, id); err != nil {
			return err
		}
		return c.call(ctx, s, timeout+2*c.host.limits.call, func(call context.Context) error {
			can, err := s.capabilities(call)
			if err != nil {
				return err
			}
			ctx, end := context.WithCancelCause(call)
			defer end(nil)
			if !can.GetScriptTimeout() {
				// This driver kills a script only when the call ends.
				ping := func() { _, _ = s.rpc.Info(ctx, new(wire.InfoRequest)) }
				defer awake.AfterFuncWith(ping, timeout, func() { end(context.DeadlineExceeded) }).Stop()
			}
			reply, err := s.rpc.Script(ctx, req)
			if err != nil && awake.Expired(ctx) && call.Err() == nil {
				reply, err = &wire.ScriptResponse{Code: -1, TimedOut: true}, nil
			}
			result = driver.ScriptResult{Code: int(reply.GetCode()), Output: reply.GetOutput(), TimedOut: reply.GetTimedOut()}
			return err
		})
	})
	return result, err
}

// capabilities returns those of the process, which may be older than its program.
func (s *session) capabilities(ctx context.Context) (*wire.Capabilities, error) {
	info := s.info.Load()
	if info == nil {
		var err error
		if info, err = s.rpc.Info(ctx, new(wire.InfoRequest)); err != nil {
			return nil, err
		}
		s.info.Store(info)
	}
	return info.GetCapabilities(), nil
}
