package order

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

var (
	noon       = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	errRefused = errors.New("the CA refuses")
	errDown    = fmt.Errorf("%w: the CA is down", fault.ErrUnreachable)
)

// waits returns the waits that follow the same failure, made again as each ends.
func waits(f failure, count int) (all []time.Duration) {
	var h hold
	for f.now = noon; len(all) < count; f.now = h.Until {
		h = h.after(f)
		all = append(all, h.Until.Sub(f.now))
	}
	return all
}

func TestWaitsGrowToTheirLimit(t *testing.T) {
	must.Eq(t, "[10s 1m0s 6m0s 36m0s 3h36m0s 6h0m0s 6h0m0s]", fmt.Sprint(waits(failure{err: errRefused}, 7)))
	down := waits(failure{err: errDown}, 100)
	must.Eq(t, "[2s 4s 8s]", fmt.Sprint(down[:3]))
	must.Eq(t, time.Hour, down[99])
}

func TestJitterAddsUpToATenth(t *testing.T) {
	must.Eq(t, []time.Duration{11 * time.Second}, waits(failure{err: errRefused, luck: 1}, 1))
}

func TestAnOutageIsTriedAgainBeforeTheLeafExpires(t *testing.T) {
	expires := noon.Add(10 * time.Minute)
	h := hold{Outages: 50}.after(failure{err: errDown, now: noon, expires: expires})
	must.True(t, h.Until.After(noon) && h.Until.Before(expires))
}

func TestATimeThatTheCANamedHoldsForEveryone(t *testing.T) {
	h := hold{}.after(failure{err: errRefused, now: noon, settings: "old", until: noon.Add(3 * time.Hour)})
	must.True(t, h.lifted().holds(noon.Add(2*time.Hour), "new"))
	must.False(t, h.holds(noon.Add(3*time.Hour), "old"))

	for named, want := range map[time.Duration]time.Duration{-time.Hour: time.Second, 365 * 24 * time.Hour: 8 * 24 * time.Hour} {
		must.Eq(t, noon.Add(want), hold{}.after(failure{err: errRefused, now: noon, until: noon.Add(named)}).Until)
	}
}

func TestOurOwnWaitGivesWay(t *testing.T) {
	h, soon := hold{}.after(failure{err: errRefused, now: noon, settings: "old"}), noon.Add(time.Second)
	must.True(t, h.holds(soon, "old"))
	must.False(t, h.holds(soon, "new"))
	must.False(t, h.lifted().holds(soon, "old"))
	must.False(t, h.holds(noon.Add(-2*time.Hour), "old"))

	// Going back to settings that have failed earns no attempt.
	must.True(t, h.after(failure{err: errRefused, now: soon, settings: "new"}).holds(soon, "old"))
}
