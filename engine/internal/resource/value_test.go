package resource

import (
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

func TestMergedValueTrustsOnlyWhatBothDoAndUsesWhatEitherDoes(t *testing.T) {
	old, next, key := Mark{"ca", Trusts, "old"}, Mark{"ca", Trusts, "next"}, Mark{"ca", Uses, "old"}
	must.Eq(t, []Mark{old, key}, MergeMarks([]Mark{old, next}, []Mark{old, key}))
	must.Eq(t, []Mark{next, key}, MergeMarks([]Mark{next}, []Mark{key}))
	disjoint := MergeMarks([]Mark{old}, []Mark{next})
	must.True(t, lacks(disjoint, old) && lacks(disjoint, next))
}

func TestHolderThatHasNotSaidMayHoldAnything(t *testing.T) {
	holds := func(marks ...Mark) *TaskState { return &TaskState{HoldsKnown: true, Holds: marks} }
	h := Holders{
		{Address: "behind", Value: holds(Mark{"ca", Trusts, "old"}, Mark{"ca", Uses, "old"})},
		{Address: "current", Value: holds(Mark{"ca", Trusts, "next"})},
		{Address: "stranger", Value: holds()},
		{Address: "unknown", Value: &TaskState{}},
		{Address: "unrun"},
	}
	want := []loop.Address{"behind", "unknown", "unrun"}
	must.Eq(t, want, h.Lacking("ca", "next"))
	must.Eq(t, want, h.Using("ca", "old"))
}

func TestWaitsEndBeforeTheCredentialDoes(t *testing.T) {
	now := time.Unix(1e9, 0)
	must.Eq(t, time.Minute, Patience(time.Minute, now, time.Time{}))
	must.Eq(t, 10*time.Second, Patience(time.Minute, now, now.Add(40*time.Second)))
	must.Eq(t, 0, Patience(time.Minute, now, now.Add(-time.Second)))
	must.Eq(t, time.Minute, SettleTime(time.Minute, now, now.Add(-time.Second)))

	must.False(t, Elapsed(now, now, time.Minute))
	must.True(t, Elapsed(now.Add(time.Minute), now, time.Minute))
	must.True(t, Elapsed(now.Add(-time.Hour), now, time.Minute)) // the clock was set back
}

func TestInputsIssuedTogetherRenewTogetherAndAtMostATenthEarly(t *testing.T) {
	now, due := time.Unix(1e9, 0), map[time.Time]bool{}
	for i := range 20 {
		task := &Task{Spec: &jobspec.Task{Name: "t"}, Instance: jobspec.Instance{AllocID: strconv.Itoa(i)}}
		first := task.RenewAt(task.PeriodStart(now, time.Hour), time.Hour)
		must.Eq(t, first, task.RenewAt(task.PeriodStart(now.Add(time.Second), time.Hour), time.Hour))
		must.Between(t, 54*time.Minute, first.Sub(now), time.Hour)
		due[first] = true
	}
	must.MapLen(t, 20, due)
}

func TestAProcessBetweenTwoValuesMayUseWhatCameBetweenThem(t *testing.T) {
	marks := Between(
		[]Mark{{"db", Uses, "first"}, {"ca", Uses, "key"}},
		[]Mark{{"db", Uses, "third"}, {"ca", Uses, "key"}})
	must.True(t, MayUse(marks, "db", "second"))
	must.True(t, MayUse(marks, "ca", "key"))
	must.False(t, MayUse(marks, "ca", "older"))
}
