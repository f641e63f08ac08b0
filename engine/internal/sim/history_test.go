package sim

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

var (
	histories = flag.Uint64("histories", defaultHistories, "how many random histories to run")
	firstSeed = flag.Uint64("first", 1, "the seed of the first history")
	tracing   = flag.Bool("trace", false, "print all that happens in the directed tests")
	onlySeed  = flag.Uint64("seed", 0, "replay the history with this seed, and print it")
)

const (
	steps = 12

	// Parsing costs more than a history does, so this many seeds in a row share their jobs.
	seedsPerFamily = 16
)

func TestRandomHistories(t *testing.T) {
	if *onlySeed != 0 {
		w := (&historian{}).live(*onlySeed, func(w *world) { w.trace = t.Output() })
		must.NoError(t, w.broken)
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var h historian
	var effects, crashes, actions, failures int
	for seed := *firstSeed; seed < *firstSeed+*histories && failures < 20; seed++ {
		w := h.live(seed, func(*world) {})
		effects, crashes, actions = effects+w.effects, crashes+w.crashes, actions+len(w.actions)
		if w.broken != nil {
			failures++
			t.Errorf("%v\nreplay: go test ./engine/internal/sim -run TestRandomHistories -seed %d", w.broken, seed)
		}
	}
	t.Logf("%d histories: %d writes and driver calls, %d kills of the engine, %d starts, signals and scripts", *histories, effects, crashes, actions)
}

// Each of these is past the seeds that run by default, and shows something rare.
func TestRareHistories(t *testing.T) {
	for seed, what := range map[uint64]string{
		13239: "a sleep past a signer's end, with a withdrawn next key in a process's bundle",
		26612: "a start is cut off, the environment changes, and the machine reboots",
		33182: "an identity leaves the job, its key is revoked, and it comes back",
		68419: "a sleep past a signer's end, when an older root ends later as the clock was set back",
		75181: "a revocation ends while the engine stops",
		88746: "a revocation is resumed before a leaf that is read without a signal has been restored",
	} {
		must.NoError(t, (&historian{}).live(seed, func(*world) {}).broken, must.Sprint(what))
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
	}
	w := newWorld(seed, h.versions[0])
	prepare(w)
	w.logf("%s", lazy(w.job.hcl))
	if _, err := w.job.load(); err != nil {
		w.must(err)
		return w
	}
	f := fate{w, h.versions}
	for range steps {
		if w.broken == nil {
			f.step()
		}
	}
	w.settle()
	f.checkRestartIsSilent()
	return w
}

// fate makes the random choices of a history.
type fate struct {
	*world
	versions []*job
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func (f fate) oneIn(n int) bool { return f.rng.IntN(n) == 0 }

// upTo returns a duration of which short ones are as likely as long ones.
func (f fate) upTo(d time.Duration) time.Duration {
	return time.Duration(f.rng.Int64N(int64(d >> f.rng.IntN(10))))
}

func (f fate) step() {
	f.hold = f.maybeHold
	if f.crashIn == 0 && f.oneIn(3) {
		f.crashIn, f.crashLands = 1+f.rng.IntN(1<<f.rng.IntN(6)), f.oneIn(2)
	}
	f.mend()
	for range 1 + f.rng.IntN(2) {
		if f.oneIn(4) {
			f.upset()
		} else {
			f.change()
		}
	}
	switch {
	case f.oneIn(12):
		f.settle()
	case f.healthy() && f.oneIn(3):
		f.advance(time.Duration(f.rng.Int64N(int64(5 * time.Minute))))
	default:
		f.advance(f.upTo(time.Minute))
	}
}

// mend ends each trouble sooner or later.
func (f fate) mend() {
	if f.full && f.oneIn(2) {
		f.fillDisk(false)
	}
	if f.driverDown && f.oneIn(2) {
		f.setDriverDown(false)
	}
	if f.outage && f.oneIn(3) {
		f.setOutage(false)
	}
	if !f.oneIn(5) {
		f.boot()
	}
	if f.oneIn(2) {
		f.land()
	}
}

// change is what can happen at any moment, even in the middle of a call.
func (f fate) change() {
	t := pick(f.rng, f.job.tasks...)
	in := pick(f.rng, t.inputs...)
	switch f.rng.IntN(14) {
	case 0, 1, 2, 3, 4:
		// With so few values, a source often goes back to an earlier one.
		f.set(pick(f.rng, fromFile, fromRemote, fromVariable), fmt.Sprint(f.rng.IntN(3)))
	case 5, 6:
		next := pick(f.rng, f.versions...)
		_, err := next.load()
		f.must(err)
		f.edit(next)
	case 7, 8:
		f.crashTask(t.address)
	case 9:
		f.restartByHand(t.address)
	case 10:
		f.rotate(in.address(t.address), false)
	case 11, 12:
		f.rotate(pick(f.rng, "signer.a", "signer.a", "signer.b", "issuer.ES256"), f.oneIn(3))
	case 13:
		f.setOutage(true)
	}
}

func (f fate) upset() {
	t := pick(f.rng, f.job.tasks...)
	switch f.rng.IntN(12) {
	case 0, 1:
		f.damage(pick(f.rng, t.inputs...).address(t.address), f.oneIn(2))
	case 2, 3:
		f.kill()
	case 4:
		f.setDriverDown(true)
	case 5:
		f.loseReply = f.oneIn(2)
		f.loseRequest = !f.loseReply
	case 6:
		f.fillDisk(true)
	case 7:
		f.reboot()
	case 8:
		f.stop()
	case 9, 10:
		f.jump(f.upTo(2 * time.Hour))
	case 11:
		f.jump(-f.upTo(time.Hour))
	}
}

func (f fate) maybeHold(call string) {
	if !f.oneIn(12) {
		return
	}
	f.logf("* held: %s", call)
	f.disturb()
	f.heldSince = cmp.Or(f.heldSince, f.disturbed)
	for range 1 + f.rng.IntN(2) {
		f.change()
		f.advance(f.upTo(4 * time.Second))
	}
	f.logf("* released: %s", call)
}

// checkRestartIsSilent kills an engine that has nothing to do, and starts another.
func (w *world) checkRestartIsSilent() {
	if !w.until(recovery, func() bool { return w.engine.next.Sub(w.now) > retryCap }) {
		return
	}
	writes, actions := w.writes, len(w.actions)
	w.kill()
	w.boot()
	if w.drain(); w.writes != writes || len(w.actions) != actions {
		w.violate(noNeedlessAction, "a restart with valid material made %d writes and took %d actions", w.writes-writes, len(w.actions)-actions)
	}
}

// randomJobs returns a job, and what some edits in a row make of it.
func randomJobs(rng *rand.Rand) []*job {
	j := &job{signerTTL: pick(rng, 12*time.Minute, 20*time.Minute, 40*time.Minute)}
	for i := range 1 + rng.IntN(2) {
		g := group{name: fmt.Sprint("g", i), count: pick(rng, 1, 1, 2)}
		if i > 0 && rng.IntN(3) == 0 {
			g.after = "g0"
		}
		for range 1 + rng.IntN(3) {
			addInput(rng, &g)
		}
		j.groups = append(j.groups, g)
	}
	versions := []*job{j}
	for range 4 {
		j = j.edited(func(j *job) { randomEdit(rng, &j.groups[rng.IntN(len(j.groups))]) })
		versions = append(versions, j)
	}
	return versions
}

func randomEdit(rng *rand.Rand, g *group) {
	in := &g.inputs[rng.IntN(len(g.inputs))]
	switch rng.IntN(8) {
	case 0:
		g.revision++
	case 1:
		g.count = g.count%3 + 1
	case 2:
		addInput(rng, g)
	case 3:
		// Nothing reads the last one.
		g.inputs = g.inputs[:max(1, len(g.inputs)-1)]
	case 4:
		randomMode(rng, in)
	case 5:
		randomLife(rng, in)
	default:
		in.revision++
	}
}

func addInput(rng *rand.Rand, g *group) {
	in := input{kind: pick(rng, identity, certificate, certificate, bundle, template, template, template)}
	in.name = fmt.Sprintf("%.2s%d", in.kind, len(g.inputs))
	if in.kind == template {
		in.env, in.wait = rng.IntN(4) == 0, pick(rng, 0, 0, 0, time.Second)
		readable := []string{fromFile, fromRemote, fromVariable}
		for _, other := range g.inputs {
			if other.kind == identity || !in.env {
				readable = append(readable, other.name)
			}
		}
		in.reads = slices.Compact([]string{pick(rng, readable...), pick(rng, readable...)})
	}
	randomLife(rng, &in)
	randomMode(rng, &in)
	g.inputs = append(g.inputs, in)
}

func randomMode(rng *rand.Rand, in *input) {
	in.mode, in.splay = pick(rng, noop, restart, script, hup, hup, usr1), pick(rng, 0, 0, 3*time.Second)
	if in.env {
		in.mode = restart
	}
}

func randomLife(rng *rand.Rand, in *input) {
	if in.kind == identity || in.kind == certificate {
		in.ttl = pick(rng, 5*time.Minute, 8*time.Minute, 15*time.Minute)
	}
	if in.kind == bundle || in.kind == certificate {
		in.signers = pick(rng, []string{"a"}, []string{"a"}, []string{"a"}, []string{"a", "b"}, []string{"b", "a"})
	}
}
