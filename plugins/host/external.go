package host

import (
	"context"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Reload is [driver.Controller.Reload].
func (c *Client) Reload(ctx context.Context, id string) error {
	return c.callTask(ctx, id, c.host.limits.start, func(ctx context.Context, rpc wire.DriverServiceClient) error {
		_, err := rpc.Reload(ctx, &wire.ReloadRequest{Id: id})
		return err
	})
}

// Restart is [driver.Controller.Restart].
func (c *Client) Restart(ctx context.Context, id string) error {
	return c.callTask(ctx, id, c.host.limits.start, func(ctx context.Context, rpc wire.DriverServiceClient) error {
		_, err := rpc.Restart(ctx, &wire.RestartRequest{Id: id})
		return err
	})
}

func decodeRequirements(all []*wire.Requirement) (out []driver.Requirement) {
	for _, r := range all {
		out = append(out, driver.Requirement{Action: driver.Action(r.GetAction()), Options: r.GetOptions()})
	}
	return out
}
