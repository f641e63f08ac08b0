package awake

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

func TestTimerFiresOnTimeWhenNothingPauses(t *testing.T) {
	for _, d := range []time.Duration{0, time.Millisecond, 333 * time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx, cancel := WithTimeout(t.Context(), d)
			defer cancel()
			<-ctx.Done()
			must.Eq(t, d, time.Since(began))
			must.True(t, Expired(ctx))
		})
	}
}

func TestStepThatHoldsAPauseIsTakenAgain(t *testing.T) {
	for pausedStep := range steps {
		synctest.Test(t, func(t *testing.T) {
			began, fired, step := time.Now(), make(chan struct{}), 0
			timer := AfterFuncWith(func() {
				if step++; step-1 == pausedStep {
					time.Sleep(time.Hour)
				}
			}, steps*time.Second, func() { close(fired) })
			<-fired
			must.Eq(t, time.Hour+(steps+1)*time.Second, time.Since(began))
			must.True(t, timer.Stop())
		})
	}
}

func TestStopKnowsOfAPauseThatTheTimerHasYetToCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resumed := make(chan struct{})
		held := AfterFuncWith(func() { <-resumed }, time.Second, func() { t.Error("it fired") })
		running := AfterFunc(time.Hour, func() { t.Error("it fired") })
		time.Sleep(time.Minute)
		must.True(t, held.Stop())
		must.False(t, running.Stop())
		close(resumed)
		time.Sleep(2 * time.Hour)
	})
}

func TestCancellationIsNoExpiry(t *testing.T) {
	ctx, cancel := WithTimeout(t.Context(), time.Hour)
	cancel()
	must.ErrorIs(t, ctx.Err(), context.Canceled)
	must.False(t, Expired(ctx))
}
