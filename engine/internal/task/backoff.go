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
}

type policy struct {
	block     *jobspec.Restart
	jobType   jobspec.Type
	lifecycle jobspec.Lifecycle
}

// after returns the state after one more failure, and whether to start again.
func (b backoff) after(p policy, now time.Time, lived time.Duration, random float64) (backoff, bool) {
	jittered := func(d time.Duration) time.Duration { return resource.Scale(d, 1+jitterShare*random) }
	b.At = now
	if p.block == nil {
		if lived >= maxDelay {
			b.Attempts = 0
		}
		// The cap leaves room for the jitter, so that tasks at the cap still spread out.
		b.Delay = jittered(min(minDelay<<min(b.Attempts, 8), resource.Scale(maxDelay, 1/(1+jitterShare))))
		b.Attempts++
		return b, p.lifecycle.Sidecar || (p.jobType == jobspec.Service && p.lifecycle.Hook != jobspec.Poststop)
	}

	if resource.Elapsed(now, b.Since, p.block.Interval) {
		b.Attempts, b.Since = 0, now
	}
	if b.Attempts++; b.Attempts <= p.block.Attempts {
		b.Delay = jittered(p.block.Delay)
		return b, true
	}
	b.Delay = max(b.Since.Add(p.block.Interval).Sub(now), p.block.Delay)
	return b, !p.block.Fail
}
