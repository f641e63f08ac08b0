package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/inspect/plan"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/plugins/host"
)

// MakePlan works out what [Run] would do with a config now, and if ahead is positive
// also for that long after. It writes nothing, and of other servers it asks only the
// shared store. An engine that is running lends it its state and its settings.
func MakePlan(ctx context.Context, config Config, ahead time.Duration) (api.Plan, error) {
	c, err := config.withDefaults()
	if err != nil {
		return api.Plan{}, err
	}
	files, err := c.loadToRun(ctx)
	if err != nil {
		return api.Plan{}, err
	}
	at := state.Location(c.Location)
	copied, running, err := inspect.CopyState(ctx, at)
	if err != nil {
		return api.Plan{}, err
	}
	jobs, err := files.Jobs(at, copied)
	if err != nil {
		return api.Plan{}, err
	}
	env := c.env()
	if env.Store = copied; running != nil {
		env.Node, env.AllowRead, env.DenyRead = running.Node, append(env.AllowRead, running.AllowRead...), running.DenyRead
		c.DataDir, c.Prune, c.IssuerKeyTTL = running.DataDir, c.Prune || running.Prune, cmp.Or(config.IssuerKeyTTL, running.IssuerKeyTTL)
	}
	attach := c.driverHost()
	attach.AttachOnly, attach.Changed = true, func(string, string) {}
	drivers := host.New(attach)
	defer drivers.Close()

	return inspect.Plan(ctx, plan.World{
		Env: env, Config: c.graph(),
		Shared: func(wake func(...loop.Address)) (shared.Store, error) {
			return at.ForkShared(ctx, copied, ahead > 0, wake)
		},
		Driver: func(name string) plan.Recoverer { return drivers.Driver(name) },
	}, jobs, c.Prune, ahead)
}
