package check

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

// follow probes a process for a minute, whenever the tally asks, and returns its age
// when done first holds, or -1.
func follow(c jobspec.Check, healthy func(age time.Duration) bool, done func(*tally) bool) (age time.Duration, probes int) {
	var t tally
	for born := time.Unix(1e9, 0); age < time.Minute; age += t.pause {
		var o Outcome
		if probes++; !healthy(age) {
			o.Failure = "down"
		}
		if t.add(o, c, born.Add(age), born); done(&t) {
			return age, probes
		}
	}
	return -1, probes
}

func is(v verdict) func(*tally) bool { return func(t *tally) bool { return t.verdict == v } }

func TestFirstPassIsSeenSoonWhateverTheInterval(t *testing.T) {
	for _, up := range []time.Duration{200 * time.Millisecond, 3 * time.Second, 40 * time.Second} {
		age, probes := follow(jobspec.Check{Interval: 10 * time.Second}, func(age time.Duration) bool { return age >= up }, is(passing))
		must.Between(t, up, age, up+up/8+minPause)
		must.Less(t, 60, probes)
	}
}

func TestQuickProbesFailNoProcessSoonerThanItsInterval(t *testing.T) {
	c := jobspec.Check{Interval: 5 * time.Second, RestartLimit: 3, RestartGrace: 10 * time.Second}
	never := func(time.Duration) bool { return false }
	age, _ := follow(c, never, is(failing))
	must.Between(t, 10*time.Second, age, 12*time.Second)
	age, _ = follow(c, never, func(t *tally) bool { return t.exhausted(c) })
	must.Between(t, 20*time.Second, age, 26*time.Second)
}

func TestThresholdsCountProbesInARow(t *testing.T) {
	c := jobspec.Check{Interval: time.Second, SuccessBeforePassing: 3, FailuresBeforeCritical: 2, RestartLimit: 2}
	age, _ := follow(c, func(time.Duration) bool { return true }, is(passing))
	must.Eq(t, 2*time.Second, age)
	age, _ = follow(c, func(age time.Duration) bool { return age < 10*time.Second }, is(failing))
	must.Eq(t, 11*time.Second, age)

	flapping := func(age time.Duration) bool { return age/time.Second%2 == 0 }
	age, _ = follow(c, flapping, func(t *tally) bool { return t.verdict != undecided || t.exhausted(c) })
	must.Eq(t, -1, age)
}

func TestInconclusiveProbeChangesNoVerdict(t *testing.T) {
	c, born := jobspec.Check{Interval: time.Second, RestartLimit: 1}, time.Unix(1e9, 0)
	var sum tally
	sum.add(Outcome{Inconclusive: true}, c, born, born)
	must.Eq(t, undecided, sum.verdict)
	sum.add(Outcome{}, c, born.Add(time.Second), born)
	sum.add(Outcome{Failure: "down", Inconclusive: true}, c, born.Add(time.Hour), born)
	must.Eq(t, passing, sum.verdict)
	must.False(t, sum.exhausted(c))
}

func TestWhatCountsTowardsARestart(t *testing.T) {
	outcomes := map[rune]Outcome{'.': {}, 'w': {Failure: "busy", Warning: true}, 'x': {Failure: "down"}}
	for _, c := range []struct {
		check   jobspec.Check
		probes  string
		restart bool
	}{
		{jobspec.Check{}, ".ww", true},
		{jobspec.Check{IgnoreWarnings: true}, ".wwww", false},
		{jobspec.Check{IgnoreWarnings: true}, "wwww", false},
		{jobspec.Check{IgnoreWarnings: true}, ".xwx", false},
		{jobspec.Check{IgnoreWarnings: true}, ".wxx", true},
		{jobspec.Check{FailuresBeforeCritical: 3}, ".xxx", false},
		{jobspec.Check{FailuresBeforeCritical: 3}, ".xxxx", true},
		{jobspec.Check{FailuresBeforeCritical: 3}, "xx", true},
	} {
		c.check.Interval, c.check.RestartLimit = time.Second, 2
		var sum tally
		born := time.Unix(1e9, 0)
		for i, probe := range c.probes {
			sum.add(outcomes[probe], c.check, born.Add(time.Duration(i+1)*time.Second), born)
		}
		must.Eq(t, c.restart, sum.exhausted(c.check), must.Sprintf("%+v", c))
		must.Eq(t, failing, sum.verdict)
	}
}

func TestFinalPassNeedsNoOtherProbe(t *testing.T) {
	var counted tally
	counted.add(Outcome{Final: true}, jobspec.Check{Interval: time.Second, SuccessBeforePassing: 3}, time.Now(), time.Now())
	must.Eq(t, passing, counted.verdict)
	must.True(t, counted.nextProbe().IsZero())
}
