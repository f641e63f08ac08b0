package jobspec

import (
	"cmp"
	"time"
)

// Restart is a restart block, with Nomad's defaults for what it leaves out.
type Restart struct {
	Attempts int
	Interval time.Duration
	Delay    time.Duration
	Fail     bool // mode = "fail": give up, rather than wait for the next interval

	// Limited says that attempts or mode is written. Without either, a task that would
	// restart for ever with no block does so with this Delay.
	Limited bool
}

var restartSchema = &blockSchema{args: "attempts:number delay:duration interval:duration mode:fail|delay ~render_templates:bool"}

func (l *loader) restart(typ Type, group, task *node) *Restart {
	if group == nil && task == nil {
		return nil
	}
	r := &Restart{Attempts: 2, Interval: 30 * time.Minute, Delay: 15 * time.Second, Fail: true}
	if typ == Batch {
		r.Attempts, r.Interval = 3, 24*time.Hour
	}
	for _, n := range []*node{group, task} {
		r.Attempts = l.between(n, "attempts", r.Attempts, 0, unbounded)
		r.Interval = l.atLeast(n, "interval", r.Interval, time.Millisecond)
		r.Limited = r.Limited || n.has("attempts") || n.has("mode")
		r.Delay = n.duration("delay", r.Delay)
		if mode := n.word("mode", ""); mode != "" {
			r.Fail = mode == "fail"
		}
	}
	if r.Limited && r.Fail && r.Attempts > 0 && r.Delay > r.Interval/time.Duration(r.Attempts) {
		l.warnf(cmp.Or(task, group).at("attempts"), ruleSettingHasNoEffect,
			"The task never gives up: %d attempts with a delay of %s do not fit in an interval of %s. Make the interval longer.", r.Attempts, r.Delay, r.Interval)
	}
	return r
}
