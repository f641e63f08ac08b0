package launches

import (
	"fmt"
	"time"

	"github.com/reconcile/reconcile/jobspec"
)

const (
	// maxLateness is how late a tick may be and still count for itself. Beyond that the
	// engine was paused or the machine slept.
	maxLateness = 3 * time.Second

	// maxSetBack is how far the clock may be set back and the schedule wait for it, so as
	// to repeat nothing. A larger step is taken to correct a clock that was wrong.
	maxSetBack = 3 * time.Hour
)

// Following returns the history as it stands under a job's schedule, which may be nil. A
// new schedule begins now, and has nothing to catch up on.
func (h History) Following(p *jobspec.Periodic, now time.Time) (_ History, changed bool) {
	var schedule string
	if p != nil && p.Enabled && !h.Stopped {
		schedule = fmt.Sprintf("%q %s", p.Crons, p.Zone)
	}
	if changed = schedule != h.Schedule; changed && now.After(h.Through) {
		h.Through = now
	}
	h.Schedule = schedule
	return h, changed
}

// SetBack reports whether the clock is so far behind that the schedule should begin again.
func (h History) SetBack(now time.Time) bool { return h.Through.Sub(now) > maxSetBack }

// Next returns the first tick that has not been dealt with, or zero.
func (h History) Next(p *jobspec.Periodic) time.Time {
	if h.Schedule == "" {
		return time.Time{}
	}
	return p.Next(h.Through)
}

// Tick is a time at which a job is due.
type Tick struct {
	At time.Time

	// Missed says that it stands for all the ticks of a time in which no engine looked.
	Missed bool
}

// ID returns that of the tick's launch.
func (t Tick) ID() string { return fmt.Sprintf("periodic-%d", t.At.Unix()) }

// Due returns the tick to deal with now, if there is one. The engine began at upSince.
func (h History) Due(p *jobspec.Periodic, upSince, now time.Time) (Tick, bool) {
	first := h.Next(p)
	if first.IsZero() || first.After(now) {
		return Tick{}, false
	}
	missedUntil := now
	if now.Sub(first) <= maxLateness {
		if missedUntil = upSince; !first.Before(upSince) || upSince.After(now) {
			return Tick{At: first}, true
		}
	}
	return Tick{At: latest(p, first, missedUntil), Missed: true}, true
}

// latest returns the last tick that is not after end. It searches by halves from a tick
// that is known, as there may be millions.
func latest(p *jobspec.Periodic, known, end time.Time) time.Time {
	for known.Before(end) {
		middle := known.Add(end.Sub(known) / 2)
		if next := p.Next(middle); !next.IsZero() && !next.After(end) {
			known = next
		} else {
			end = middle
		}
	}
	return known
}
