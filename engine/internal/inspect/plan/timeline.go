package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

const (
	// timelineTimeout is how long a timeline is worked on. What it then covers is returned.
	timelineTimeout = 20 * time.Second

	// maxMilestones is how many are listed. The rest are only counted.
	maxMilestones = 40
)

// Continue runs the trial on for a time. Tasks that are meant to end do so at once.
func (t *Trial) Continue(ctx context.Context, d time.Duration) (api.Timeline, error) {
	line := api.Timeline{From: t.now, Until: t.now.Add(d), Milestones: []api.Milestone{}, Tallies: []api.Tally{}}
	schedules := t.graph.HoldLaunches()
	sampled, err := t.thin()
	if err != nil {
		return api.Timeline{}, err
	}
	tallies := map[[3]string]*api.Tally{}
	started := true // some task since the last were finished
	t.onEvent = func(e event.Event) {
		s, isAction := stepOf(e)
		started = started || e.Type == event.Started
		instances, followed := sampled.instances(e.Address)
		switch key := [3]string{s.Address, s.Action, s.Detail}; {
		case !followed:
		case e.Type == event.Rotation, e.Type == event.Failed, e.Type == event.Warning:
			if len(line.Milestones) == maxMilestones {
				line.Omitted++
			} else {
				line.Milestones = append(line.Milestones, api.Milestone{At: e.Time, Address: s.Address, Reason: s.Reason, Message: e.Record().Message})
			}
		case !isAction:
		case tallies[key] == nil:
			tallies[key] = &api.Tally{Address: s.Address, Kind: kindOf(e.Address), Action: s.Action, Detail: s.Detail, Count: 1, First: e.Time, Last: e.Time, Instances: instances}
		default:
			tallies[key].Count++
			tallies[key].Last = e.Time
		}
	}

	if len(sampled) > 0 {
		// The cut shortens lists of services, and what follows from that will not happen.
		if err := t.settle(ctx); err != nil {
			return api.Timeline{}, err
		}
		clear(tallies)
	}
	work, cancel := context.WithTimeout(ctx, timelineTimeout)
	defer cancel()
	for more := true; more; more = !line.Ended && t.step(work, line.Until) {
		for started && work.Err() == nil && !t.passes.exceeded() {
			if started = false; t.model.finish(t.graph.Tasks.Changed) {
				t.drain(work)
			}
		}
		if err := t.passes.err(); err != nil {
			return api.Timeline{}, fmt.Errorf("at %s: %w", t.now.UTC().Format(time.RFC3339), err)
		}
		t.passes = passCount{}
		select {
		case <-t.graph.Tasks.Idle():
			line.Ended = true
		default:
		}
	}
	if line.Through = line.Until; line.Ended || work.Err() != nil {
		line.Through = t.now
	}
	addLaunches(ctx, &line, schedules)
	for _, tally := range tallies {
		line.Tallies = append(line.Tallies, *tally)
	}
	slices.SortFunc(line.Tallies, func(a, b api.Tally) int {
		return cmp.Or(loop.CompareAddresses(loop.Address(a.Address), loop.Address(b.Address)), cmp.Compare(a.Action, b.Action), cmp.Compare(a.Detail, b.Detail))
	})
	return line, ctx.Err()
}
