package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

const day = 24 * time.Hour

// first is the first task of a job made by oneGroup.
const first = "j/g.0/t"

func oneGroup(count int, inputs ...input) *job {
	return &job{signerTTL: 365 * day, groups: []group{{name: "g", count: count, inputs: inputs}}}
}

func leafOf(m mode, ttl time.Duration) input {
	return input{kind: certificate, name: "leaf", mode: m, ttl: ttl, signers: []string{"a"}}
}

// settled returns a world in which the job runs. The oracle's verdict is the test's too.
func settled(t *testing.T, j *job) *world {
	t.Helper()
	w := newWorld(1, j)
	if *tracing {
		w.trace = t.Output()
	}
	t.Cleanup(func() { must.NoError(t, w.broken) })
	w.settle()
	must.NoError(t, w.broken)
	w.actions = nil
	return w
}

func (w *world) actionsOn(task string) []action {
	return slices.DeleteFunc(slices.Clone(w.actions), func(a action) bool { return a.task != task })
}

// rotateThroughCrashes takes a settled world through one whole rotation, and starts
// an engine whenever there is none. It calls arm for each.
func rotateThroughCrashes(t *testing.T, w *world, arm func()) {
	t.Helper()
	old := w.roots[0]
	w.advance(240 * day)
	must.SliceLen(t, 1, w.roots)

	for end := old.NotAfter.Add(time.Minute); w.now.Before(end) && w.broken == nil; {
		must.Less(t, 1000, w.crashes, must.Sprint("the rotation makes no progress"))
		w.boot()
		arm()
		w.until(end.Sub(w.now), func() bool { return w.engine == nil })
		for address, s := range w.slots {
			must.True(t, slices.Contains(s.content.roots, old) || !w.now.Before(old.NotAfter), must.Sprint(address, " lost the old root early"))
		}
	}
	must.Zero(t, w.excusedOf(trustFirst))
	w.onCommit = nil
	w.settle()
	must.NoError(t, w.broken)

	must.SliceLen(t, 2, w.roots)
	for address, s := range w.slots {
		must.True(t, slices.Equal(w.roots[1:], s.content.roots), must.Sprint(address, " must trust the new root alone"))
		must.True(t, w.processOf(s.task).holds[address].leaves[0].root == w.roots[1], must.Sprint(address, " must use the new root"))
	}
}

func TestACrashAtEachStepOfARotationLeavesOneNewSigner(t *testing.T) {
	t.Parallel()
	w := settled(t, oneGroup(50, leafOf(hup, 200*day)))
	// The engine dies just before each step is stored and again just after, and also
	// every so often as it takes bundles and leaves round the tasks.
	var atSteps int
	w.onCommit = func(key string) {
		if strings.Contains(key, shared.Signers) {
			w.crashIn, w.crashLands = 1, atSteps%2 == 1
			atSteps++
		}
	}
	rotateThroughCrashes(t, w, func() { w.crashIn, w.crashLands = 31, w.crashes%2 == 0 })
	must.Eq(t, 2*4, atSteps, must.Sprint("the ring is written to create, confirm, switch and drop"))
	must.Greater(t, 20, w.crashes)
}

func TestACrashAtAnyWriteOrCallOfARotationLeavesOneNewSigner(t *testing.T) {
	t.Parallel()
	j := oneGroup(2, leafOf(hup, 200*day))
	for _, lands := range []bool{false, true} {
		n := 1
		for crashed := true; crashed; n++ {
			w := settled(t, j)
			rotateThroughCrashes(t, w, sync.OnceFunc(func() { w.crashIn, w.crashLands = n, lands }))
			crashed = w.crashes > 0
		}
		must.Greater(t, 20, n)
	}
}

func TestLongSleepsEndWithEverythingValidAndOneActionPerTask(t *testing.T) {
	inputs := func(m mode) []input {
		return []input{
			leafOf(m, day),
			{kind: identity, name: "id", mode: m, ttl: time.Hour},
			{kind: bundle, name: "roots", mode: m, signers: []string{"a", "b"}},
			{kind: template, name: "all", mode: m, reads: []string{"leaf", "id", "roots"}},
		}
	}
	j := &job{signerTTL: 365 * day, groups: []group{
		{name: "signalled", count: 2, inputs: inputs(hup)},
		{name: "scripted", count: 1, inputs: inputs(script)},
		{name: "restarted", count: 3, inputs: inputs(restart)},
	}}
	for days := 300; days <= 2400; days += 300 {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d days, engine killed %t", days, killed), func(t *testing.T) {
				w := settled(t, j)
				if killed {
					w.kill()
				}
				w.jump(time.Duration(days) * day)
				w.settle()
				w.advance(20 * time.Minute) // past the grace time of a rotation
				for _, task := range j.tasks {
					must.SliceLen(t, 1, w.actionsOn(task.address), must.Sprint(task.address))
					for address, held := range w.processOf(task.address).holds {
						must.False(t, held.expired(w.now) || held.early(w.now), must.Sprint(address))
					}
				}
			})
		}
	}
}

func TestWhatExpiredInASleepIsRenewedAndDeliveredWithinFiveSeconds(t *testing.T) {
	inputs := []input{leafOf(hup, day), {kind: identity, name: "id", mode: hup, ttl: time.Hour}}
	w := settled(t, oneGroup(1, inputs...))
	w.jump(2 * day)
	w.advance(5 * time.Second)
	for _, in := range inputs {
		must.False(t, w.processOf(first).holds[in.address(first)].expired(w.now), must.Sprint(in.name))
	}
	must.SliceLen(t, 1, w.actions)
}

func TestALeafCutShortByItsSignerIsNotRenewedInALoop(t *testing.T) {
	in := leafOf(hup, 60*day)
	j := oneGroup(1, in)
	j.signerTTL = 30*day + 30*time.Second
	w := settled(t, j)
	must.Eq(t, w.roots[0].NotAfter, w.slot(in.address(first)).content.leaves[0].NotAfter)

	w.advance(15 * day)
	must.MapLen(t, 1, w.leaves)
	w.advance(85 * day)
	must.SliceLen(t, 5, w.roots)
	must.Between(t, 5, len(w.leaves), 10)
}

func TestATokenKeyIsPublishedBeforeUseAndKeptUntilItsLastTokenExpires(t *testing.T) {
	in := input{kind: identity, name: "id", mode: hup, ttl: time.Hour}
	j := oneGroup(1, in)
	j.signerTTL = 6 * time.Hour // the issuer's too
	w := settled(t, j)

	published, lastExpiry := map[string]time.Time{}, map[string]time.Time{}
	var dropped int
	w.until(day, func() bool {
		for id := range w.jwks() {
			if published[id].IsZero() {
				published[id] = w.now
			}
		}
		token := w.slot(in.address(first)).content.tokens[0]
		if len(lastExpiry) > 0 && lastExpiry[token.keyID].IsZero() {
			must.GreaterEq(t, 10*time.Minute, w.now.Sub(published[token.keyID]))
		}
		lastExpiry[token.keyID], dropped = token.Expiry.Time(), 0
		for id, expiry := range lastExpiry {
			if _, kept := w.jwks()[id]; !kept {
				must.True(t, w.now.After(expiry))
				dropped++
			}
		}
		return false
	})
	must.GreaterEq(t, 4, dropped)
}

func TestASwitchThatCanWaitNoLongerNamesWhoLags(t *testing.T) {
	w := settled(t, oneGroup(1, leafOf(hup, 200*day)))
	w.advance(243 * day)
	w.kill()
	w.jump(day)
	w.driverDown = true
	w.boot()
	w.drain()
	w.jump(100 * day)
	w.drain()
	must.True(t, w.told(func(e event.Event) bool {
		return e.Why() == event.TrustLagging && e.Type == event.Warning && e.Detail == first
	}))
	w.settle()
}
