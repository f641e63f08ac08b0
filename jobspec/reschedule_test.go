package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestRescheduleDelayGrowsAsItsFunctionSays(t *testing.T) {
	for growth, want := range map[Growth][]time.Duration{
		Constant:    {5, 5, 5, 5, 5, 5},
		Exponential: {5, 10, 20, 30, 30, 30},
		Fibonacci:   {5, 5, 10, 15, 25, 30},
	} {
		for attempts, delay := range want {
			must.Eq(t, delay, Reschedule{Delay: 5, MaxDelay: 30, Growth: growth}.DelayAfter(attempts), must.Sprint(growth, attempts))
		}
	}
}
