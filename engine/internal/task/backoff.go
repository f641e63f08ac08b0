package task

import (
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// With no restart block the delay doubles from minDelay to maxDelay, and starts
// over after a process that lived as long as that.
const (
	minDelay = time.Second
	maxDelay = 30 * time.Second

	// minEndlessDelay keeps a block with no delay from restarting a task without pause.
	minEndlessDelay = 100 * time.Millisecond

	jitterShare = 0.25
)

// backoff is the count of a task's failures, and the delay after the last.
type backoff struct {
	Attempts int       `json:"attempts,omitempty"`
	Since    time.Time `json:"since,omitzero"` // the start of a restart block's interval

	At     time.Time     `json:"at,omitzero"`
	Delay  time.Duration `json:"delay_ns,omitempty"`
	Why    string        `json:"why,omitempty"`
	Reason event.Reason  `json:"reason,omitempty"`

	// Streak counts the failures in a row, and Lived is the longest life among them.
	Streak int           `json:"streak,omitempty"`
	Lived  time.Duration `json:"lived_ns,omitempty"`

	// Reschedules counts the times that the restart policy was begun afresh, since RescheduledAt.
	Reschedules   int       `json:"reschedules,omitempty"`
	RescheduledAt time.Time `json:"rescheduled_at,omitzero"`
}

// provenAt returns the age at which a process shows that a crash loop is over.
func (b backoff) provenAt() time.Duration { return 2*b.Lived + 5*time.Second }

type policy struct {
	restart    *jobspec.Restart
	reschedule *jobspec.Reschedule
	jobType    jobspec.Type
	lifecycle  jobspec.Lifecycle
}

func (d *Definition) policy() policy {
	t := d.Task
	return policy{t.Spec.Restart, t.Group.Reschedule, t.Job.Type, t.Spec.Lifecycle}
}

// MayGiveUp reports whether a task that keeps failing comes to an end.
func (d *Definition) MayGiveUp() bool {
	switch p := d.policy(); {
	case p.reschedule != nil && p.reschedule.Unlimited:
		return false
	case p.restart != nil && p.restart.Limited:
		return p.restart.Fail
	default:
		return !p.endless()
	}
}

// endless reports whether the task restarts for ever unless its block sets a limit.
func (p policy) endless() bool {
	return p.lifecycle.Sidecar || (p.jobType == jobspec.Service && p.lifecycle.Hook != jobspec.Poststop)
}

// after returns the state after one more failure, and whether to start again.
func (b backoff) after(p policy, now time.Time, lived time.Duration, random float64) (_ backoff, again bool) {
	// A task that runs for minutes between failures has trouble, but is in no loop.
	if (b.Streak > 1 && lived >= b.provenAt()) || lived >= 2*maxDelay {
		b.Streak, b.Lived = 0, 0
	}
	if b.At = now; lived < 2*maxDelay {
		b.Streak, b.Lived = b.Streak+1, max(b.Lived, lived)
	}
	if b, again = b.restart(p, now, lived, random); again || p.reschedule == nil {
		return b, again
	}
	return b.reschedule(*p.reschedule, now, lived)
}

func (b backoff) restart(p policy, now time.Time, lived time.Duration, random float64) (backoff, bool) {
	jittered := func(d time.Duration) time.Duration { return resource.Scale(d, 1+jitterShare*random) }
	if p.restart == nil {
		if lived >= maxDelay {
			b.Attempts = 0
		}
		// The cap leaves room for the jitter, so that tasks at the cap still spread out.
		b.Delay = jittered(min(minDelay<<min(b.Attempts, 8), resource.Scale(maxDelay, 1/(1+jitterShare))))
		b.Attempts++
		return b, p.endless()
	}

	if resource.Elapsed(now, b.Since, p.restart.Interval) {
		b.Attempts, b.Since = 0, now
	}
	if b.Attempts++; b.Attempts <= p.restart.Attempts {
		b.Delay = jittered(p.restart.Delay)
		return b, true
	}
	if p.endless() && !p.restart.Limited {
		b.Delay = jittered(max(p.restart.Delay, minEndlessDelay))
		return b, true
	}
	b.Delay = max(b.Since.Add(p.restart.Interval).Sub(now), p.restart.Delay)
	return b, !p.restart.Fail
}

// reschedule gives a task that has used up its restarts a fresh set, in the same place.
func (b backoff) reschedule(r jobspec.Reschedule, now time.Time, lived time.Duration) (backoff, bool) {
	if (r.Unlimited && lived >= r.MaxDelay) || (!r.Unlimited && resource.Elapsed(now, b.RescheduledAt, r.Interval)) {
		b.Reschedules, b.RescheduledAt = 0, now
	}
	if !r.Unlimited && b.Reschedules >= r.Attempts {
		return b, false
	}
	b.Delay = r.DelayAfter(b.Reschedules)
	b.Reschedules, b.Attempts, b.Since = b.Reschedules+1, 0, time.Time{}
	return b, true
}
