package engine

import (
	"cmp"
	"context"
	"errors"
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
// shared store. An engine that is running lends it its state and its settings, and
// the job files that the config does not replace. With no engine, the config must name some.
func MakePlan(ctx context.Context, config Config, ahead time.Duration) (api.Plan, error) {
	c, err := config.withDefaults()
	if err != nil {
		return api.Plan{}, err
	}
	at := state.Location(c.Location)
	copied, running, err := inspect.CopyState(ctx, at)
	if err != nil {
		return api.Plan{}, err
	}
	var only []string // the jobs that were asked about, if others are loaded too
	switch {
	case running != nil && running.Input != nil && (len(c.Paths) == 0 || !c.Prune):
		c.Paths, only = inspect.Overlay(c.Paths, &c.Options, *running.Input)
		c.Drivers.PluginDir = cmp.Or(c.Drivers.PluginDir, running.Input.PluginDir)
	case len(c.Paths) == 0 && running == nil:
		return api.Plan{}, api.ErrNoEngine
	case len(c.Paths) == 0:
		return api.Plan{}, errors.New("the running engine is of an older release, which does not tell its job files; name them")
	}
	files, err := c.loadToRun(ctx)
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
		env.Host.Folders, env.Host.Deny = append(env.Host.Folders, running.AllowWrite...), running.DenyRead
		c.DataDir, c.Prune, c.IssuerKeyTTL = running.DataDir, c.Prune || running.Prune, cmp.Or(config.IssuerKeyTTL, running.IssuerKeyTTL)
	}
	attach := c.driverHost()
	attach.AttachOnly, attach.Changed = true, func(string, string) {}
	drivers := host.New(attach)
	defer drivers.Close()

	p, err := inspect.Plan(ctx, plan.World{
		Env: env, Config: c.graph(),
		Shared: func(wake func(...loop.Address)) (shared.Store, error) {
			return at.ForkShared(ctx, copied, ahead > 0, wake)
		},
		Driver: func(name string) plan.Recoverer { return drivers.Driver(name) },
	}, jobs, c.Prune, ahead)
	if only != nil {
		p = p.OfJobs(only)
	}
	return p, err
}
