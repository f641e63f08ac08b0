package inspect

import (
	"context"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/plan"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// CopyState returns a copy in memory of a data directory's store, and the settings
// of the engine that runs there if one does.
func CopyState(ctx context.Context, l state.Location) (*store.Store, *control.Settings, error) {
	engine := control.Client{DataDir: l.DataDir}
	copied, settings, err := engine.Fork(ctx)
	if !errors.Is(err, api.ErrNoEngine) {
		return copied, settings, err
	}
	if copied, _, err = datadir.Snapshot(l.DataDir, l.KeyFile); err == nil {
		return copied, nil, nil
	}
	// An engine that was starting may have had the store and not yet its socket.
	if copied, settings, again := engine.Fork(ctx); again == nil {
		return copied, settings, nil
	}
	return nil, nil, err
}

// Plan works out what a run of jobs would do in a world now, and if ahead is positive
// also for that long after.
func Plan(ctx context.Context, world plan.World, jobs graph.Jobs, prune bool, ahead time.Duration) (api.Plan, error) {
	trial, result, err := plan.Begin(ctx, world, jobs, prune)
	if err != nil {
		return api.Plan{}, err
	}
	if ahead > 0 {
		line, err := trial.Continue(ctx, ahead)
		if err != nil {
			return api.Plan{}, err
		}
		result.Timeline = &line
	}
	return Redactor{}.With(jobs.List).With(LeavingJobs(trial.Leaving)).plan(result), nil
}
