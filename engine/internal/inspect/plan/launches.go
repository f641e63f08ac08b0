package plan

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
)

// maxListedLaunches is how many of each job's launches are milestones. All are in its tally.
const maxListedLaunches = 10

// addLaunches adds the launches of periodic jobs to a timeline, given the first of each.
// They are read off the schedules, as to run each one would cost more than all else.
func addLaunches(ctx context.Context, line *api.Timeline, first map[*jobspec.Job]time.Time) {
	ctx, cancel := context.WithTimeout(ctx, timelineTimeout)
	defer cancel()
	through := line.Through
	for job, at := range first {
		tally := api.Tally{Address: string(loop.LaunchesAddress(job.Name)), Kind: loop.LaunchesKind, Action: launch, First: at}
		for ; !at.IsZero() && !at.After(through); at = job.Periodic.Next(at) {
			if tally.Count++; tally.Count <= maxListedLaunches {
				line.Milestones = append(line.Milestones, api.Milestone{At: at, Address: tally.Address, Reason: string(event.Due), Message: "launch " + job.Name})
			}
			if tally.Last = at; ctx.Err() != nil {
				line.Through = slices.MinFunc([]time.Time{line.Through, at}, time.Time.Compare)
				break
			}
		}
		if tally.Count > 0 {
			line.Tallies = append(line.Tallies, tally)
		}
	}
	if len(first) > 0 {
		slices.SortStableFunc(line.Milestones, func(a, b api.Milestone) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Address, b.Address)) })
	}
}
