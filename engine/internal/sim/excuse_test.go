package sim

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// running is settled, for a test that expects the oracle to object.
func running(t *testing.T, j *job) *world {
	t.Helper()
	w := newWorld(1, j)
	w.settle()
	must.NoError(t, w.broken)
	return w
}

// renewUnasked has the engine renew something, as if by a bug.
func (w *world) renewUnasked(address string) {
	w.engine.Loop.Do(context.Background(), loop.Address(address), loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(false) }})
	w.drain()
}

func TestAPermitToIssueIsGoodOnceAndExpires(t *testing.T) {
	leaf := leafOf(hup, 200*day)
	for _, address := range []string{leaf.address(first), "signer.a"} {
		w := running(t, oneGroup(1, leaf))
		w.rotated(address, false)
		w.renewUnasked(address)
		must.NoError(t, w.broken)
		w.advance(time.Hour)
		w.rotated(address, false) // and the engine never hears of it
		w.advance(recovery)
		w.renewUnasked(address)
		must.ErrorIs(t, w.broken, noNeedlessAction)
	}

	w := running(t, oneGroup(1, leaf))
	w.rotate(leaf.address(first), false)
	w.drain()
	w.renewUnasked(leaf.address(first))
	must.ErrorIs(t, w.broken, noNeedlessAction)
}

func TestTrustIsCheckedAfterTheClockIsSetBack(t *testing.T) {
	leaf := leafOf(hup, day)
	w := running(t, oneGroup(2, leaf))
	w.advance(time.Hour)
	w.jump(-time.Minute)
	w.drain()
	must.NoError(t, w.broken)

	stranger := *w.roots[0]
	w.processOf(first).holds[leaf.address(first)] = &content{roots: []*root{&stranger}}
	w.checkTrust()
	must.ErrorIs(t, w.broken, trustFirst)
}

func TestAnExcuseForBrokenTrustEndsWhenTheEngineHasHadTimeToRecover(t *testing.T) {
	leaf, roots := leafOf(noop, 15*time.Minute), rootsOf(hup)
	w := running(t, twoGroups([]input{leaf}, []input{roots}))
	stale := w.inProcess(second, roots)
	w.jump(-20 * time.Minute)
	w.advance(5 * time.Second)
	must.False(t, slices.Equal(stale.roots, w.inProcess(second, roots).roots))

	w.processOf(second).holds[roots.address(second)] = stale
	w.advance(recovery - 10*time.Second)
	must.NoError(t, w.broken)
	w.advance(10 * time.Second)
	must.ErrorIs(t, w.broken, trustFirst)
}

func TestTheManualListsEachPromiseAndExcuse(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reliability.md")
	must.NoError(t, err)
	for _, p := range promises {
		must.StrContainsFold(t, string(page), "| "+string(p)+" |")
	}
	for _, e := range excuses {
		must.StrContainsFold(t, string(page), "| "+e.name+" |")
	}
}
