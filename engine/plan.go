package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/plan"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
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
	jobs, report, err := loadToRun(ctx, c.Input)
	if c.OnReport != nil && len(report.Diagnostics) > 0 {
		c.OnReport(report)
	}
	if err != nil {
		return api.Plan{}, err
	}
	copied, running, err := copyState(ctx, c.Location)
	if err != nil {
		return api.Plan{}, err
	}
	if jobs, err = c.withSecret(jobs, report, copied); err != nil {
		return api.Plan{}, err
	}
	env := newEnv(c)
	if env.Store = copied; running != nil {
		env.Node, env.AllowRead, env.DenyRead = running.Node, append(env.AllowRead, running.AllowRead...), running.DenyRead
		c.DataDir, c.Prune, c.IssuerKeyTTL = running.DataDir, c.Prune || running.Prune, cmp.Or(config.IssuerKeyTTL, running.IssuerKeyTTL)
	}
	drivers := host.New(host.Config{
		StateDir: datadir.Drivers(c.DataDir), PluginDir: c.Drivers.PluginDir, Builtins: c.Drivers.Builtins, AttachOnly: true,
		Logger: c.Logger, Changed: func(string, string) {},
	})
	defer drivers.Close()

	trial, outcome, err := plan.Begin(ctx, plan.World{
		Env:    env,
		Config: graph.Config{DataDir: c.DataDir, BootID: bootID(), IssuerKeyTTL: c.IssuerKeyTTL, Vault: vault.FromEnvironment(env.Now)},
		Shared: func(wake func(...loop.Address)) (shared.Store, error) {
			return c.forkShared(ctx, copied, ahead > 0, wake)
		},
		Driver: func(name string) plan.Recoverer { return drivers.Driver(name) },
	}, jobs, c.Prune)
	if err != nil {
		return api.Plan{}, err
	}
	result := publicPlan(outcome)
	if ahead > 0 {
		line, err := trial.Continue(ctx, ahead)
		if err != nil {
			return api.Plan{}, err
		}
		result.Timeline = publicTimeline(line)
	}
	return concealer{}.with(jobs.List).plan(result), nil
}

func publicPlan(o plan.Outcome) api.Plan {
	p := api.Plan{Changes: make([]api.Change, len(o.Steps)), Unknown: loop.Strings(o.Unknown)}
	for i, s := range o.Steps {
		p.Changes[i] = api.Change{Address: string(s.Address), Kind: s.Kind, Action: s.Action, Detail: s.Detail, Reason: string(s.Reason), Reasons: s.Reasons, Unsure: s.Unsure}
		for _, d := range s.Diff {
			p.Changes[i].Diff = append(p.Changes[i].Diff, api.Difference(d))
		}
	}
	return p
}

func publicTimeline(l plan.Timeline) *api.Timeline {
	t := &api.Timeline{From: l.From, Until: l.Until, Through: l.Through, Ended: l.Ended, Omitted: l.Omitted, Milestones: []api.Milestone{}, Tallies: []api.Tally{}}
	for _, m := range l.Milestones {
		t.Milestones = append(t.Milestones, api.Milestone{At: m.At, Address: string(m.Address), Reason: string(m.Reason), Message: m.Message})
	}
	for _, tally := range l.Tallies {
		t.Tallies = append(t.Tallies, api.Tally{Address: string(tally.Address), Kind: tally.Kind, Action: tally.Action, Detail: tally.Detail, Count: tally.Count, First: tally.First, Last: tally.Last, Instances: tally.Instances})
	}
	return t
}
