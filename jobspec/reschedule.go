package jobspec

import (
	"cmp"
	"time"
)

// Reschedule is a reschedule block, with Nomad's defaults for what it leaves out. There
// is no other host to move to, so a task that has used up its restarts begins again in place.
type Reschedule struct {
	// Attempts is how often it may in each Interval, unless that is Unlimited.
	Attempts  int
	Interval  time.Duration
	Unlimited bool

	Delay, MaxDelay time.Duration
	Growth          Growth
}

// Growth is how the delay grows from one attempt to the next.
type Growth string

// The values of delay_function.
const (
	Constant    Growth = "constant"
	Exponential Growth = "exponential"
	Fibonacci   Growth = "fibonacci"
)

var rescheduleSchema = &blockSchema{
	args: "attempts:number delay:duration delay_function:constant|exponential|fibonacci interval:duration max_delay:duration unlimited:bool",
}

// DelayAfter returns the delay that follows so many earlier attempts.
func (r Reschedule) DelayAfter(attempts int) time.Duration {
	limit := max(r.MaxDelay, r.Delay)
	previous, delay := time.Duration(0), r.Delay
	for i := 0; i < attempts && delay < limit && r.Growth != Constant; i++ {
		if r.Growth == Exponential {
			previous = delay
		}
		previous, delay = delay, delay+previous
	}
	return min(delay, limit)
}

// reschedule decodes a group's block over its job's. With neither it returns nil.
func (l *loader) reschedule(typ Type, job, group *node) *Reschedule {
	if job == nil && group == nil {
		return nil
	}
	r := &Reschedule{Interval: 24 * time.Hour, Delay: 30 * time.Second, MaxDelay: time.Hour, Growth: Exponential}
	if typ == Batch {
		r.Attempts, r.Delay, r.Growth = 1, 5*time.Second, Constant
	}
	r.Unlimited = typ != Batch && !job.has("attempts") && !group.has("attempts")
	for _, n := range []*node{job, group} {
		r.Attempts = l.between(n, "attempts", r.Attempts, 0, unbounded)
		r.Interval = n.duration("interval", r.Interval)
		r.Unlimited = n.flag("unlimited", r.Unlimited)
		r.Delay = n.duration("delay", r.Delay)
		r.MaxDelay = n.duration("max_delay", r.MaxDelay)
		r.Growth = Growth(n.word("delay_function", string(r.Growth)))
	}
	for _, n := range []*node{job, group} {
		if n.has("attempts") && n.flag("unlimited", false) && r.Unlimited && r.Attempts > 0 {
			l.warnf(n.at("attempts"), ruleSettingHasNoEffect, "attempts sets no limit, as unlimited is true.")
		}
		if n.has("max_delay") && r.Growth != Constant && r.MaxDelay > 0 && r.MaxDelay < r.Delay {
			l.warnf(n.at("max_delay"), ruleSettingHasNoEffect, "max_delay is shorter than the first delay of %s, so every wait is as long as that one.", r.Delay)
		}
	}
	// Either as zero would restart a failing task without pause, or without end.
	r.Delay, r.Interval = max(r.Delay, 100*time.Millisecond), cmp.Or(r.Interval, 24*time.Hour)
	return r
}
