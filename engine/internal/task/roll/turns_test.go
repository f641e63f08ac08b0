package roll

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func newShared(t *testing.T) shared.Store {
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	s, err := shared.OpenEmbedded(local, func(...loop.Address) {})
	must.NoError(t, err)
	return s
}

func claim(instance int, task string, limit int) Claim {
	address := loop.InstanceAddress("j", "v1.2", instance).TaskNamed(task)
	return Claim{Group: address.Group(), Instance: instance, Task: address, Limit: limit}
}

func TestTasksOfAnInstanceShareATurnUntilTheLastGivesItBack(t *testing.T) {
	turns, ctx := New(newShared(t), "a"), t.Context()
	app, proxy, next := claim(0, "app", 1), claim(0, "proxy", 1), claim(1, "app", 1)
	must.True(t, turns.Take(ctx, app))
	must.True(t, turns.Take(ctx, proxy))
	must.NoError(t, turns.Release(ctx, app))
	must.False(t, turns.Take(ctx, next))
	must.NoError(t, turns.Release(ctx, proxy))
	must.True(t, turns.Take(ctx, next))
}

func TestLimitHoldsAcrossHosts(t *testing.T) {
	s, ctx := newShared(t), t.Context()
	a, b := New(s, "a"), New(s, "b")
	must.True(t, a.Take(ctx, claim(0, "app", 2)))
	must.True(t, b.Take(ctx, claim(0, "app", 2)))
	must.False(t, b.Take(ctx, claim(1, "app", 2)))
	must.NoError(t, a.Release(ctx, claim(0, "app", 2)))
	must.True(t, b.Take(ctx, claim(1, "app", 2)))
}

func TestSweepFreesOnlyTheSlotsThatThisHostNoLongerHolds(t *testing.T) {
	s, ctx := newShared(t), t.Context()
	kept, lost := claim(0, "app", 3), claim(1, "app", 3)
	before := New(s, "a")
	must.True(t, before.Take(ctx, kept) && before.Take(ctx, lost) && New(s, "b").Take(ctx, lost))

	after := New(s, "a")
	after.Resume(kept)
	must.NoError(t, after.Sweep(ctx))
	var owners []string
	for _, slot := range s.List(shared.Turns) {
		owners = append(owners, string(slot.Value))
	}
	must.SliceContainsAll(t, owners, []string{`"a j/v1.2.0"`, `"b j/v1.2.1"`})
}

func TestNothingIsKeptOfAGroupThatHoldsNoTurn(t *testing.T) {
	s, ctx := newShared(t), t.Context()
	a, b, c := New(s, "a"), New(s, "b"), claim(0, "app", 1)
	must.True(t, a.Take(ctx, c))
	must.False(t, b.Take(ctx, c))
	must.MapEmpty(t, b.holders)
	must.NoError(t, a.Release(ctx, c))
	must.MapEmpty(t, a.holders)
	must.MapEmpty(t, a.written)
}
