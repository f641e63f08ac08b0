package sim

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

var (
	histories = flag.Uint64("histories", 0, "how many random histories to run; by default 1,000, or 300 of rollouts")
	firstSeed = flag.Uint64("first", 1, "the seed of the first history")
	tracing   = flag.Bool("trace", false, "print all that happens in the directed tests")
	onlySeed  = flag.Uint64("seed", 0, "replay the history with this seed, and print it")
)

const (
	steps = 12

	// Parsing costs more than a history does, so this many seeds in a row share their jobs.
	seedsPerFamily = 16
)

// sample returns how many histories to run, where a flag that is zero asks for the usual number.
func sample(asked, usual, short uint64) uint64 {
	if testing.Short() {
		usual = short
	}
	return cmp.Or(asked, usual)
}

func TestRandomHistories(t *testing.T) {
	if *onlySeed != 0 {
		w := (&historian{}).live(*onlySeed, func(w *world) { w.trace = t.Output() })
		must.NoError(t, w.broken)
		return
	}
	count := sample(*histories, 1000, 100)
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var h historian
	total := newTally()
	var effects, crashes, actions, failures int
	for seed := *firstSeed; seed < *firstSeed+count && failures < 20; seed++ {
		w := h.live(seed, func(*world) {})
		effects, crashes, actions = effects+w.effects, crashes+w.crashes, actions+len(w.actions)
		if total.add(w.tally); w.broken != nil {
			failures++
			t.Errorf("%v\nreplay: go test ./engine/internal/sim -run TestRandomHistories -seed %d", w.broken, seed)
		}
	}
	t.Logf("%d histories: %d writes and driver calls, %d kills of the engine, %d starts, signals and scripts", count, effects, crashes, actions)
	t.Logf("\n%s", total)
	// In a smaller sample, a few long outages decide the share.
	if count >= 1000 {
		must.Less(t, total.checks[trustFirst], 100*total.excusedOf(trustFirst), must.Sprint("under 1% of the trust checks may be excused"))
	}
}

func TestASeedReplaysItsHistory(t *testing.T) {
	trace := func(seed uint64) string {
		var lines strings.Builder
		(&historian{}).live(seed, func(w *world) { w.trace = &lines })
		return lines.String()
	}
	for seed := uint64(1); seed < 200; seed += 20 {
		first := trace(seed)
		must.StrContains(t, first, "start: ")
		must.Eq(t, first, trace(seed))
	}
}

// historian makes histories from seeds.
type historian struct {
	family   uint64
	versions []*job
}

// live runs one history to its end or its first violation.
func (h *historian) live(seed uint64, prepare func(*world)) *world {
	if family := seed / seedsPerFamily; h.versions == nil || h.family != family {
		h.family, h.versions = family, randomJobs(rand.New(rand.NewPCG(family, 1)))
		if family%5 == 4 {
			moveOutside(rand.New(rand.NewPCG(family, 2)), h.versions)
		}
	}
	w := newWorld(seed, h.versions[0])
	prepare(w)
	w.logf("%s", lazy(w.job.hcl))
	if _, err := w.job.load(); err != nil {
		w.must(err)
		return w
	}
	f := fate{w, h.versions}
	if f.oneIn(6) {
		f.deny(pick(f.rng, f.job.tasks...).role()) // before any task has started
	}
	for range steps {
		if w.broken == nil {
			f.step()
		}
	}
	w.settle()
	w.checkRestartIsSilent()
	if w.broken == nil && len(w.vault.leases) > 0 {
		w.stop() // which must revoke them all
	}
	return w
}
