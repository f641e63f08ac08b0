package check

import (
	"time"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// Until a process first passes, the pause between probes is this share of its age.
// So readiness is seen soon after it comes, and a slow start costs few probes.
const (
	quickShare = 0.125
	minPause   = 25 * time.Millisecond
)

type verdict int

const (
	undecided verdict = iota
	passing
	failing
)

// tally is what the probes of one process add up to.
type tally struct {
	verdict verdict
	cause   string // of the last failure
	warning bool   // likewise
	passed  bool   // some probe has

	// These count probes in a row. strikes leaves out those within the grace time,
	// and those that failures_before_critical forgives.
	successes, failures, strikes int
	countedAt                    time.Time

	probedAt time.Time
	pause    time.Duration
	final    bool // no probe follows
}

// add counts the outcome of a probe of a process that started at born.
func (t *tally) add(o Outcome, c jobspec.Check, now, born time.Time) {
	t.probedAt, t.pause = now, c.Interval
	if o.Failure == "" && !o.Inconclusive {
		t.passed, t.failures, t.strikes, t.countedAt = true, 0, 0, time.Time{}
		if t.successes++; t.successes >= c.SuccessBeforePassing || o.Final {
			t.verdict, t.cause, t.final = passing, "", o.Final
		}
		return
	}

	quick := !t.passed
	if quick {
		t.pause = min(max(resource.Scale(now.Sub(born), quickShare), minPause), c.Interval)
	}
	if o.Inconclusive {
		return
	}
	t.successes, t.cause, t.warning = 0, o.Failure, o.Warning
	spared := o.Warning && c.IgnoreWarnings
	if spared {
		t.strikes = 0
	}
	// Quick probes must not fail a process any sooner than its interval would.
	if quick && (!resource.Elapsed(now, born, max(c.Interval, c.RestartGrace)) || !resource.Elapsed(now, t.countedAt, c.Interval)) {
		return
	}
	t.countedAt = now
	if t.failures++; t.failures >= c.FailuresBeforeCritical {
		t.verdict = failing
	}
	if !spared && t.verdict != passing && resource.Elapsed(now, born, c.RestartGrace) {
		t.strikes++
	}
	if t.exhausted(c) {
		t.verdict = failing
	}
}

// nextProbe returns the zero time if there is none.
func (t *tally) nextProbe() time.Time {
	if t.final {
		return time.Time{}
	}
	return t.probedAt.Add(t.pause)
}

// exhausted reports whether check_restart wants the process restarted.
func (t *tally) exhausted(c jobspec.Check) bool {
	return c.RestartLimit > 0 && t.strikes >= c.RestartLimit
}
