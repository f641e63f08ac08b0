package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

const (
	// timelineTimeout is how long a timeline is worked on. What it then covers is returned.
	timelineTimeout = 20 * time.Second

	// maxMilestones is how many are listed. The rest are only counted.
	maxMilestones = 40
)

// Timeline is what follows a plan if nothing is edited and nothing breaks.
type Timeline struct {
	From, Until time.Time

	// Through is where it ends: at Until, or earlier if every task has Ended or the
	// work was too much.
	Through time.Time
	Ended   bool

	// Milestones are the steps of rotations, and what goes wrong.
	Milestones []Milestone
	Omitted    int

	Tallies []Tally
}

// Milestone is something rare enough to be listed by its time.
type Milestone struct {
	At      time.Time
	Address loop.Address
	Reason  event.Reason
	Message string
}

// Tally is how often one thing is done to one resource.
type Tally struct {
	Address        loop.Address
	Kind           string
	Action, Detail string
	Count          int
	First, Last    time.Time

	// Instances is the count of the group, if the resource stands for its like in all of them.
	Instances int
}

// Continue runs the trial on for a time. Tasks that are meant to end do so at once.
func (t *Trial) Continue(ctx context.Context, d time.Duration) (Timeline, error) {
	line := Timeline{From: t.now, Until: t.now.Add(d)}
	sampled, err := t.thin()
	if err != nil {
		return Timeline{}, err
	}
	tallies := map[[3]string]*Tally{}
	started := true // some task since the last were finished
	t.onEvent = func(e event.Event) {
		s, isAction := stepOf(e)
		started = started || e.Type == event.Started
		instances, followed := sampled.instances(e.Address)
		switch key := [3]string{string(s.Address), s.Action, s.Detail}; {
		case !followed:
		case e.Type == event.Rotation, e.Type == event.Failed, e.Type == event.Warning:
			if len(line.Milestones) == maxMilestones {
				line.Omitted++
			} else {
				line.Milestones = append(line.Milestones, Milestone{e.Time, e.Address, e.Why(), e.Record().Message})
			}
		case !isAction:
		case tallies[key] == nil:
			tallies[key] = &Tally{s.Address, kindOf(s.Address), s.Action, s.Detail, 1, e.Time, e.Time, instances}
		default:
			tallies[key].Count++
			tallies[key].Last = e.Time
		}
	}

	if len(sampled) > 0 {
		// The cut shortens lists of services, and what follows from that will not happen.
		if err := t.settle(ctx); err != nil {
			return Timeline{}, err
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
			return Timeline{}, fmt.Errorf("at %s: %w", t.now.UTC().Format(time.RFC3339), err)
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
	for _, tally := range tallies {
		line.Tallies = append(line.Tallies, *tally)
	}
	slices.SortFunc(line.Tallies, func(a, b Tally) int {
		return cmp.Or(loop.CompareAddresses(a.Address, b.Address), cmp.Compare(a.Action, b.Action), cmp.Compare(a.Detail, b.Detail))
	})
	return line, ctx.Err()
}
