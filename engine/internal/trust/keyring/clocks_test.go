package keyring

import (
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

func TestHostWithAWrongClockChangesNoKeyAndSaysSo(t *testing.T) {
	for _, sane := range []int{1, 2, 7} {
		for offset, want := range map[time.Duration]string{
			day: "1440 minutes ahead of", 70 * day: "70 days ahead of", 4000 * day: "4000 days ahead of", -4000 * day: "4000 days behind",
		} {
			for _, jumps := range []bool{false, true} {
				inFleet(t, func(t *testing.T, f *fleet) {
					others := f.start(make([]time.Duration, sane)...)
					f.pass(time.Hour)
					wrong := f.boot("a", offset, nil)
					if jumps {
						wrong.offset = 0
						f.settle()
						wrong.offset = offset
					}
					f.hosts = append([]*host{wrong}, others...)
					f.settle()
					must.NoError(t, wrong.Rotate(false))
					f.pass(time.Hour)
					must.Eq(t, []string{"key1"}, ids(f.ring()))
					must.ErrorContains(t, wrong.result.Err, "clock is "+want+" that of node h0")
					must.ErrorContains(t, wrong.guard.Clocks.Check(), want)
					must.NoError(t, others[0].result.Err)

					// The others rotate on time, and keep the old key to its end.
					f.pass(61 * day)
					f.pass(time.Hour)
					must.Eq(t, []string{"key1", "key2"}, ids(f.ring()))
					must.True(t, f.ring().Active.ID == "key2" && f.ring().Active.validAt(others[0].Env.Now()))

					wrong.offset = 0
					f.settle()
					must.NoError(t, wrong.result.Err)
				})
			}
		}
	}
}

func TestHostThatIsAheadMakesNoFirstKey(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		hosts := f.start(400*day, 0)
		must.Eq(t, []string{"key1"}, ids(f.ring()))
		must.Less(t, time.Minute, hosts[1].Env.Now().Sub(f.ring().Active.CreatedAt).Abs())
	})
}

func TestHostThatIsAheadWaitsForOneThatDoesNotAnswer(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(0)
		f.hosts = nil // it is still live
		ahead := f.boot("ahead", 400*day, nil)
		f.pass(time.Minute)
		must.Eq(t, []string{"key1"}, ids(f.ring()))
		must.Eq(t, []string{ErrClockUnchecked.Error()}, ahead.result.Waiting)
	})
}

func TestFleetThatWasOffPastItsKeyRecovers(t *testing.T) {
	for _, returning := range []int{1, 2, 7} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.stop(f.start(0, 0)...)
			f.elapse = 400 * day
			for _, h := range f.start(make([]time.Duration, returning)...) {
				must.NoError(t, h.result.Err)
				must.Eq(t, "key2", h.ring.Active.ID)
			}
			f.start(0)
			f.pass(2 * time.Hour) // the life of a token
			must.Eq(t, []string{"key2"}, ids(f.ring()))
			must.False(t, f.ring().Active.Unconfirmed)
		})
	}
}

func TestFleetThatSleepsTogetherRecovers(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(0, 0, 0)
		f.elapse = 400 * day
		f.settle()
		f.pass(2 * time.Hour)
		must.Eq(t, []string{"key2"}, ids(f.ring()))
	})
}

func TestWhatAHostDidAloneByAWrongClockIsUndone(t *testing.T) {
	for _, offset := range []time.Duration{70 * day, 400 * day} {
		for _, wait := range []time.Duration{0, time.Hour} {
			inFleet(t, func(t *testing.T, f *fleet) {
				f.stop(f.start(0, 0)...)
				before := f.ring()
				ahead := f.start(offset)[0]
				f.pass(wait)
				must.Eq(t, []string{"key1", "key2"}, ids(f.ring()))

				must.NoError(t, f.start(0)[0].result.Err)
				must.Eq(t, before.Keys(), f.ring().Keys())
				must.ErrorContains(t, ahead.result.Err, "ahead of")
			})
		}
	}
}

func TestFirstKeyFromAWrongClockGivesWayToAMajority(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(400 * day)
		f.start(0)
		must.Eq(t, []string{"key1"}, ids(f.ring()))
		f.start(0)
		must.Eq(t, []string{"key2"}, ids(f.ring()))
	})
}

func TestHostsThatAllStartInThePastKeepTheirKey(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.stop(f.start(0, 0)...)
		f.start(-4000*day, -4000*day)
		must.Eq(t, []string{"key1"}, ids(f.ring()))
	})
}

func TestClocksThatAgreeAreNotWrittenAgain(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.start(make([]time.Duration, 8)...)
		stamps := f.store.List(shared.Clocks)
		f.pass(61 * day)
		f.pass(time.Hour)
		must.Eq(t, "key2", f.ring().Active.ID)
		must.True(t, slices.EqualFunc(stamps, f.store.List(shared.Clocks), func(a, b shared.Entry) bool { return a.Revision == b.Revision }))
	})
}
