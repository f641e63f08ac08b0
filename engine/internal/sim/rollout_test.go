package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// rolloutPlan is a group whose config can be bad, and often a task with rerun that it follows.
type rolloutPlan struct {
	versions         []*job
	config, password string // sources

	// sealed says that the config's file holds a credential too, and so cannot always be reverted.
	sealed bool
}

func randomRollout(rng *rand.Rand) (plan rolloutPlan) {
	sources := []string{fromFile, fromRemote, fromVariable, fromKV}
	rng.Shuffle(len(sources), func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
	plan.config = sources[0]
	config := reading(plan.config, restart)
	config.env, config.splay = rng.IntN(3) == 0, pick(rng, 0, 0, 3*time.Second)
	app := group{name: "g", count: pick(rng, 1, 2, 3, 3), autoRevert: rng.IntN(3) > 0, delay: pick(rng, 0, 0, time.Second)}
	switch rng.IntN(6) {
	case 0:
		app.inputs = []input{{kind: identity, name: "id", mode: restart, ttl: 5 * time.Minute}}
	case 1:
		plan.sealed, config.reads = true, append(config.reads, fromLease)
	}
	app.inputs = append(app.inputs, config)
	j := &job{signerTTL: 40 * time.Minute, groups: []group{app}}
	if rng.IntN(3) > 0 {
		plan.password = sources[1]
		follower, set := reading(plan.password, pick(rng, restart, restart, hup, noop)), reading(plan.password, restart)
		follower.wait, set.wait, set.env = pick(rng, 0, 0, time.Second), pick(rng, 0, 0, 2*time.Second), true
		j.groups[0].inputs = append(j.groups[0].inputs, follower)
		setter := group{name: "db", count: 1, apart: true, part: batch, rerun: true, inputs: []input{set}}
		if rng.IntN(3) == 0 {
			setter.name, setter.count, setter.apart, setter.task, setter.part = app.name, app.count, false, "p", prestart
		} else {
			j.groups[0].after = "k/db/t"
		}
		j.groups = append(j.groups, setter)
	}
	plan.versions = []*job{j, j.edited(func(j *job) { j.groups[0].inputs[len(j.groups[0].inputs)-1].revision++ })}
	return plan
}

// rollout makes the random choices of a history of good and bad values.
type rollout struct {
	fate
	rolloutPlan
	written int
}

func liveRollout(seed uint64, plan rolloutPlan, prepare func(*world)) *world {
	w := newWorld(seed, plan.versions[0])
	w.rollouts = rollouts{password: plan.password, passwords: map[string]bool{}, lastRun: map[string]*process{}, lastBoot: map[string]int{}}
	prepare(w)
	w.logf("%s", lazy(w.job.hcl))
	for _, j := range plan.versions {
		if _, err := j.load(); err != nil {
			w.must(err)
			return w
		}
	}
	r := &rollout{fate: fate{world: w}, rolloutPlan: plan}
	w.settle()
	if w.job.groups[0].autoRevert && !plan.sealed && r.oneIn(2) {
		r.badValueAlone()
	}
	for range steps {
		r.step(r.change)
	}
	r.recover()
	w.checkRestartIsSilent()
	return w
}

// badValueAlone must end in a revert, whatever befalls the engine meanwhile.
func (r *rollout) badValueAlone() {
	r.advance(recovery)
	r.write(r.config, true)
	for range 4 {
		r.step(func() {})
	}
	r.endTrouble()
	r.advance(recovery)
	r.checked(reverts)
	r.await(r.unreverted)
}

func (r *rollout) step(change func()) {
	if r.broken != nil {
		return
	}
	r.hold = func(call string) {
		if r.oneIn(12) {
			r.logf("* held: %s", call)
			r.noteHold()
			change()
			r.advance(r.upTo(4 * time.Second))
			r.logf("* released: %s", call)
		}
	}
	if r.crashIn == 0 && r.oneIn(3) {
		r.crashIn, r.crashLands = 1+r.rng.IntN(1<<r.rng.IntN(6)), r.oneIn(2)
	}
	r.mend()
	if change(); r.oneIn(3) {
		r.upset()
	}
	r.advance(r.upTo(pick(r.rng, 10*time.Second, time.Minute, 5*time.Minute)))
}

// write gives a source a value that it has never had.
func (r *rollout) write(source string, isBad bool) {
	if r.written++; isBad {
		r.set(source, fmt.Sprint(bad, r.written))
	} else {
		r.set(source, fmt.Sprint(r.written))
	}
}

func (r *rollout) change() {
	t := pick(r.rng, r.job.tasks...)
	switch choice := r.rng.IntN(10); {
	case choice < 3 && r.password != "":
		r.write(r.password, r.oneIn(4))
	case choice < 6:
		r.write(r.config, r.oneIn(2))
	case choice < 8:
		r.crashTask(t.address)
	case choice == 8:
		r.restartByHand(t.address)
	default:
		r.edit(pick(r.rng, r.rolloutPlan.versions...))
	}
}

func (r *rollout) upset() {
	switch r.rng.IntN(8) {
	case 0:
		r.damage(r.anyInput(pick(r.rng, r.job.tasks...)), r.oneIn(2))
	case 1, 2:
		r.kill()
	case 3:
		r.setDriverDown(true)
	case 4:
		r.loseReply = r.oneIn(2)
		r.loseRequest = !r.loseReply
	case 5:
		r.fillDisk(true)
	case 6:
		r.reboot()
	case 7:
		r.pauseEngine(r.upTo(time.Minute), func() {})
	}
}

// recover mends the values that are bad. A task that crashed on a good one may have given
// up on it, or have been reverted, and is told to try again.
func (r *rollout) recover() {
	r.endTrouble()
	for _, source := range []string{r.config, r.password} {
		if strings.HasPrefix(r.values[source], bad) {
			r.write(source, false)
		}
	}
	r.advance(2 * retryCap)
	for _, t := range r.job.tasks {
		if r.broken != nil {
			return
		}
		switch err := r.view(t.address).Err; {
		case err == nil:
		case t.autoRevert && event.CauseOf(err).Reason == event.RollHalted:
			r.restartByHand(t.address)
		case t.part == batch && !r.lastRun[t.address].doomed:
			r.askedToStop(t.address)
			r.engine.Tasks.Ask(context.Background(), task.Request{Verb: task.Start}, loop.Address(t.address))
		}
	}
	r.settle()
	r.await(r.unapplied)
}

func TestRandomRollouts(t *testing.T) {
	t.Parallel()
	planOf := func(seed uint64) rolloutPlan { return randomRollout(rand.New(rand.NewPCG(seed/seedsPerFamily, 2))) }
	if *onlySeed != 0 {
		must.NoError(t, liveRollout(*onlySeed, planOf(*onlySeed), func(w *world) { w.trace = t.Output() }).broken)
		return
	}
	var plan rolloutPlan
	total, failures := newTally(), 0
	for seed := *firstSeed; seed < *firstSeed+sample(*histories, 300, 40) && failures < 20; seed++ {
		if plan.versions == nil || seed%seedsPerFamily == 0 {
			plan = planOf(seed)
		}
		w := liveRollout(seed, plan, func(*world) {})
		if total.add(w.tally); w.broken != nil {
			failures++
			t.Errorf("%v\nreplay: go test ./engine/internal/sim -run TestRandomRollouts -seed %d", w.broken, seed)
		}
	}
	for _, p := range []promise{badValueHalts, reverts, rerunsFirst} {
		t.Logf("%s: %d checks", p, total.checks[p])
		must.Positive(t, total.checks[p])
	}
}

// hurried has an engine wait for no other task.
type hurried struct{ resource.Patient }

func (hurried) Awaits() bool { return false }

func TestRolloutsCatchPlantedBugs(t *testing.T) {
	t.Parallel()
	hurry := func(w *world) { w.wrapEnv = func(env *resource.Env) { env.Pacing = hurried{} } }
	for breaks, plant := range map[promise]func(*world){
		badValueHalts: hurry,
		rerunsFirst:   hurry,
		reverts: func(w *world) { // the job asks for auto_revert, and the engine does not see that
			jobs, _ := w.job.load()
			jobs.List[0].Groups[0].Update.AutoRevert = false
		},
	} {
		caught := false
		for seed := uint64(1); seed <= 100 && !caught; seed++ {
			caught = errors.Is(liveRollout(seed, randomRollout(rand.New(rand.NewPCG(seed, 2))), plant).broken, breaks)
		}
		must.True(t, caught, must.Sprint(breaks))
	}
}
