package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/plan"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/plugins/host"
)

// Plan is what a run, or a reload of the running engine, would do. It never holds a secret.
type Plan struct {
	Changes []Change `json:"changes"`

	// Unknown lists the resources that stand for Vault and Consul, which a plan does
	// not ask. Each is taken to be as it was last read, if it ever was.
	Unknown []string `json:"unknown,omitempty"`

	// Timeline is set if the plan was to look ahead.
	Timeline *Timeline `json:"timeline,omitempty"`
}

// Change is one thing that would be done to a resource.
type Change struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`

	// Action is create, renew, update, repair, rotate or remove, and for a task start,
	// restart, signal, script or stop. Reconfigure is a change of settings that takes
	// none of those. Wait and fail say that the resource could not be brought up to date.
	Action string `json:"action"`

	// Detail is the signal, the script's command, or the step of a rotation.
	Detail string `json:"detail,omitempty"`

	// Reason is a fixed code for the nearest cause.
	Reason string `json:"reason"`

	// Reasons is the chain of causes, nearest first.
	Reasons []string `json:"reasons"`

	// Unsure says that this happens only if a value that was not read makes a difference.
	Unsure bool `json:"unsure,omitempty"`

	Diff []Difference `json:"diff,omitempty"`
}

// Difference is a setting that changed since it was last applied. Old or New is
// empty where it is unset, and "(hidden)" where it may be secret.
type Difference struct {
	Field string `json:"field"`
	Old   string `json:"old,omitempty"`
	New   string `json:"new,omitempty"`
}

// Timeline is what would follow if nothing were edited and nothing broke.
type Timeline struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`

	// Through is how far it reaches. That is before Until if every task has Ended,
	// or if there was too much to work out.
	Through time.Time `json:"through"`
	Ended   bool      `json:"ended,omitempty"`

	// Milestones are the steps of rotations, and what would go wrong. Omitted counts
	// those after the last that is listed.
	Milestones []Milestone `json:"milestones"`
	Omitted    int         `json:"omitted,omitempty"`

	Tallies []Tally `json:"tallies"`
}

// Milestone is one event of a [Timeline].
type Milestone struct {
	At      time.Time `json:"at"`
	Address string    `json:"address"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

// Tally is how often a resource would get one action of a [Change].
type Tally struct {
	Address string    `json:"address"`
	Kind    string    `json:"kind"`
	Action  string    `json:"action"`
	Detail  string    `json:"detail,omitempty"`
	Count   int       `json:"count"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`

	// Instances is the count of the resource's group, if only instance 0 was followed.
	// Count is then about what each of them would get.
	Instances int `json:"instances,omitempty"`
}

// MakePlan works out what [Run] would do with a config now, and if ahead is positive
// also for that long after. It writes nothing, and of other servers it asks only the
// shared store. An engine that is running lends it its state and its settings.
func MakePlan(ctx context.Context, config Config, ahead time.Duration) (Plan, error) {
	c, err := config.withDefaults()
	if err != nil {
		return Plan{}, err
	}
	jobs, report, err := loadToRun(ctx, c.Input)
	if c.OnReport != nil && len(report.Diagnostics) > 0 {
		c.OnReport(report)
	}
	if err != nil {
		return Plan{}, err
	}
	copied, running, err := copyState(ctx, c.Location)
	if err != nil {
		return Plan{}, err
	}
	if jobs, err = c.withSecret(jobs, report, copied); err != nil {
		return Plan{}, err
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
		return Plan{}, err
	}
	result := publicPlan(outcome)
	if ahead > 0 {
		line, err := trial.Continue(ctx, ahead)
		if err != nil {
			return Plan{}, err
		}
		result.Timeline = publicTimeline(line)
	}
	return concealer{}.with(jobs.List).plan(result), nil
}

func publicPlan(o plan.Outcome) Plan {
	p := Plan{Changes: make([]Change, len(o.Steps)), Unknown: loop.Strings(o.Unknown)}
	for i, s := range o.Steps {
		p.Changes[i] = Change{Address: string(s.Address), Kind: s.Kind, Action: s.Action, Detail: s.Detail, Reason: string(s.Reason), Reasons: s.Reasons, Unsure: s.Unsure}
		for _, d := range s.Diff {
			p.Changes[i].Diff = append(p.Changes[i].Diff, Difference(d))
		}
	}
	return p
}

func publicTimeline(l plan.Timeline) *Timeline {
	t := &Timeline{From: l.From, Until: l.Until, Through: l.Through, Ended: l.Ended, Omitted: l.Omitted, Milestones: []Milestone{}, Tallies: []Tally{}}
	for _, m := range l.Milestones {
		t.Milestones = append(t.Milestones, Milestone{m.At, string(m.Address), string(m.Reason), m.Message})
	}
	for _, tally := range l.Tallies {
		t.Tallies = append(t.Tallies, Tally{string(tally.Address), tally.Kind, tally.Action, tally.Detail, tally.Count, tally.First, tally.Last, tally.Instances})
	}
	return t
}
