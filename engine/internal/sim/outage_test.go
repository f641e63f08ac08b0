package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func outsideLeaf(signer string, ttl time.Duration) input {
	in := leafOf(hup, ttl)
	in.signers = []string{signer}
	return in
}

// rateLimits are Let's Encrypt's. Each allows a burst, and then one more in each period.
var rateLimits = map[string]struct {
	burst  float64
	period time.Duration
	counts func(caCall) bool
}{
	"new orders":                  {300, 36 * time.Second, func(c caCall) bool { return c.placed || c.failed }},
	"certificates for the names":  {5, 34 * time.Hour, func(c caCall) bool { return c.issued }},
	"failed validations":          {5, 12 * time.Minute, func(c caCall) bool { return c.refused }},
	"failed validations in a row": {1152, day, func(c caCall) bool { return c.refused }},
}

func checkRateLimits(t *testing.T, calls []caCall) {
	t.Helper()
	for name, limit := range rateLimits {
		left, last := limit.burst, epoch
		for _, c := range calls {
			if limit.counts(c) {
				left, last = min(limit.burst, left+float64(c.at.Sub(last))/float64(limit.period))-1, c.at
				must.GreaterEq(t, 0, left, must.Sprintf("too many %s after %s", name, c.at.Sub(epoch)))
			}
		}
	}
}

func TestThreeMonthsOfTroubleAtTheCAStayWithinItsLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes several seconds")
	}
	for m, most := range map[mood]int{caDown: 25, caRefuses: 5, caLimits: 9, caGarbles: 5} { // attempts a day
		t.Run(string(m), func(t *testing.T) {
			in := outsideLeaf(publicSigner, 90*day)
			j := oneGroup(1, in)
			w := newWorld(1, j)
			w.ca.adviceGap, w.ca.retryAfter = day, 3*time.Hour
			w.settle()
			had, process := w.onDisk(first, in), w.processOf(first)
			w.advance(56 * day)
			w.setMood(m)

			for range 30 {
				w.advance(3 * day)
				for range 2 { // as in a crash loop
					w.kill()
					w.boot()
					w.advance(time.Second)
				}
				w.edit(j)
				w.drain()
				must.NoError(t, w.broken)
				must.True(t, w.onDisk(first, in) == had && w.processOf(first) == process)
				if w.now.After(epoch.Add(61 * day)) { // when the renewal is due
					v := w.view(in.address(first))
					must.ErrorContains(t, v.Err, map[bool]string{false: string(m), true: "lacks the name"}[m == caGarbles])
					must.Between(t, 0, v.NextAt.Sub(w.now), 7*time.Hour)
				}
			}
			failed := len(slices.DeleteFunc(slices.Clone(w.ca.calls), func(c caCall) bool { return !c.failed }))
			t.Logf("%d attempts failed", failed)
			must.Between(t, 3*86, failed, 90*most)

			w.setMood("")
			must.True(t, w.until(7*time.Hour, func() bool { return !w.onDisk(first, in).expired(w.now) }))
			w.settle()
			must.NoError(t, w.broken)
			checkRateLimits(t, w.ca.calls)
		})
	}
}

func TestACAThatRevokesEveryLeafIsNotAskedForMoreThanItAllows(t *testing.T) {
	in := outsideLeaf(publicSigner, 90*day)
	w := newWorld(1, oneGroup(1, in))
	w.ca.adviceGap = time.Hour
	w.settle()
	for range 14 * 24 {
		w.revokeAtCA(w.orderOf(w.onDisk(first, in).leaves[0].Certificate))
		w.advance(time.Hour)
	}
	must.NoError(t, w.broken)
	must.Greater(t, 10, len(w.ca.orders))
	checkRateLimits(t, w.ca.calls)
}

func TestASlowOrderOutlastsACrashAtEachStep(t *testing.T) {
	in := outsideLeaf(publicSigner, 90*day)
	for step, crashed := 2, true; crashed; step++ {
		w := newWorld(1, oneGroup(2, in))
		w.ca.delay, w.ca.longest = 15*time.Second, 6*day
		w.crashIn, w.crashLands = step/2, step%2 == 0
		w.boot()
		w.advance(20 * time.Second)
		crashed = w.crashes > 0
		w.settle()
		must.NoError(t, w.broken)
		must.SliceLen(t, 1, w.subjectFor(in).leaves)
		must.Between(t, 3*day+18*time.Hour, w.view(in.address(first)).NextAt.Sub(epoch), 4*day+time.Minute)
	}
}

func TestASecondNewRootDoesNotWaitOutTheGraceTimeOfTheFirst(t *testing.T) {
	in, roots := outsideLeaf(privateSigner, 5*time.Minute), rootsOf(hup)
	roots.signers = in.signers
	w := settled(t, twoGroups([]input{in}, []input{roots}))
	w.newRoot(privateSigner)
	w.advance(secretRefresh + time.Second)
	last := w.newRoot(privateSigner)
	w.advance(10 * time.Minute)
	must.True(t, w.inProcess(first, in).leaves[0].root.Equal(last.Certificate))
	must.Zero(t, w.excusedOf(trustFirst))
}
