package sim

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

func reading(source string, m mode) input {
	return input{kind: template, name: source + "s", mode: m, reads: []string{source}}
}

// holding returns the text that a task's process has of an input.
func (w *world) holding(task string, in input) string {
	return w.processOf(task).holds[in.address(task)].plain
}

func (w *world) told(match func(event.Event) bool) bool { return slices.ContainsFunc(w.events, match) }

func TestTenTemplatesLoseNoChangeThroughTwoHundredRestarts(t *testing.T) {
	t.Parallel()
	var inputs []input
	for i := range 10 {
		inputs = append(inputs, reading(fmt.Sprint("f", i), []mode{hup, usr1, script}[i%3]))
	}
	w := newWorld(1, oneGroup(1, inputs...))
	for _, in := range inputs {
		w.set(in.reads[0], "0")
	}
	w.settle()
	pid := w.processOf(first).status.PID
	for i := range 200 {
		w.boot()
		w.crashIn, w.crashLands = 1+w.rng.IntN(6), w.rng.IntN(2) == 0
		w.set(pick(w.rng, inputs...).reads[0], fmt.Sprint(w.rng.IntN(3)))
		w.advance(time.Second)
		if w.kill(); i%10 == 9 {
			w.settle()
			must.NoError(t, w.broken)
			for _, in := range inputs {
				must.Eq(t, w.slot(in.address(first)).content.plain, w.holding(first, in))
			}
		}
	}
	must.GreaterEq(t, 200, w.crashes)
	must.Eq(t, pid, w.processOf(first).status.PID)
}

func TestAChangeAndItsUndoingAcrossACrashAreDelivered(t *testing.T) {
	in := reading(fromFile, hup)
	w := settled(t, oneGroup(1, in))
	w.crashIn, w.crashLands = 3, true // the record, the file, the signal
	w.set(fromFile, "B")
	w.drain()
	must.Nil(t, w.engine)
	must.StrContains(t, w.holding(first, in), "=B")

	w.set(fromFile, "0")
	w.settle()
	must.StrNotContains(t, w.holding(first, in), "=B")
}

func TestAChangeWhileStartIsHeldReachesTheSurvivingProcess(t *testing.T) {
	inEnv := reading(fromRemote, restart)
	inEnv.env = true
	for _, in := range []input{inEnv, reading(fromRemote, restart), reading(fromRemote, hup)} {
		for _, call := range []string{"start", "start reply"} {
			w := newWorld(1, oneGroup(1, in))
			w.hold = func(held string) {
				if held == call {
					w.hold = nil
					w.set(fromRemote, "newest")
					w.advance(5 * time.Second)
					must.StrContains(t, w.slot(in.address(first)).content.plain, "newest")
				}
			}
			w.boot()
			w.advance(time.Minute)
			must.NoError(t, w.broken)
			must.StrContains(t, w.holding(first, in), "newest")
		}
	}
}

func TestARenewalAtAnyStepOfARestartReachesTheSuccessor(t *testing.T) {
	leaf := leafOf(hup, day)
	for _, call := range []string{"stop", "stop reply", "forget", "start", "start reply"} {
		w := settled(t, oneGroup(1, leaf))
		old := w.processOf(first)
		w.hold = func(held string) {
			if held == call {
				w.hold = nil
				w.rotate(leaf.address(first), false)
				w.advance(5 * time.Second)
			}
		}
		w.restartByHand(first)
		w.advance(time.Minute)
		must.NoError(t, w.broken, must.Sprint(call))
		must.MapLen(t, 2, w.leaves, must.Sprint(call))
		successor := w.processOf(first)
		must.NotEq(t, old.id, successor.id)
		must.True(t, successor.holds[leaf.address(first)] == w.slot(leaf.address(first)).content, must.Sprint(call))
	}
}

func TestADenialFailsTheJobWithinTwoSeconds(t *testing.T) {
	key, err := filepath.Rel(sourceDir.Path, dataDir+"/key")
	must.NoError(t, err)
	w := newWorld(1, oneGroup(1, input{kind: template, name: "key", mode: noop, reads: []string{key}}))
	w.boot()
	w.advance(2 * time.Second)
	// The oracle objects to any job that fails, unless Vault has denied it.
	must.ErrorContains(t, w.broken, first+" cannot start: template.local/key: access denied")
	must.SliceEmpty(t, w.actions)
}

func TestOfTwentyTasksOnlyTheOneWhoseInputChangedIsActedOn(t *testing.T) {
	j := &job{}
	for i := range 20 {
		j.groups = append(j.groups, group{name: fmt.Sprint("g", i), count: 1, inputs: []input{reading(fmt.Sprint("f", i), restart)}})
	}
	w := newWorld(1, j)
	for _, g := range j.groups {
		w.set(g.inputs[0].reads[0], "0")
	}
	w.settle()
	w.kill()
	w.actions = nil
	w.set("f7", "1")
	w.settle()
	must.NoError(t, w.broken)
	must.SliceLen(t, 1, w.actions)
	must.Eq(t, "j/g7.0/t", w.actions[0].task)
}

func TestAWaitBlockGathersChangesUpToItsMaximum(t *testing.T) {
	in := reading(fromFile, hup)
	in.wait = 5 * time.Second
	w := settled(t, oneGroup(1, in))
	for i := range 5 {
		w.set(fromFile, fmt.Sprint("burst", i))
		w.advance(2 * time.Second)
	}
	w.advance(time.Minute)
	must.SliceLen(t, 1, w.actions)
	must.StrContains(t, w.holding(first, in), "burst4")

	since := w.now
	w.actions = nil
	for i := range 100 {
		w.set(fromFile, fmt.Sprint("constant", i))
		w.advance(time.Second)
	}
	must.Between(t, 4, len(w.actions), 5)
	for _, a := range w.actions {
		must.Between(t, 4*in.wait, a.at.Sub(since), 4*in.wait+1100*time.Millisecond)
		since = a.at
	}
}

func TestATaskThatExitsAtOnceGetsGrowingJitteredCappedDelays(t *testing.T) {
	w := newWorld(1, oneGroup(1))
	w.exitAtOnce = true
	w.boot()
	w.advance(20 * time.Minute)
	must.NoError(t, w.broken)

	var delays []time.Duration
	for i := 1; i < len(w.actions); i++ {
		delays = append(delays, w.actions[i].at.Sub(w.actions[i-1].at).Truncate(time.Millisecond))
	}
	must.Greater(t, 40, len(delays))
	for i, d := range delays[:5] {
		must.Between(t, time.Second<<i, d, time.Second<<i*5/4)
	}
	capped := slices.Sorted(slices.Values(delays[5:]))
	must.Between(t, 20*time.Second, capped[0], 26*time.Second)
	must.Between(t, 28*time.Second, capped[len(capped)-1], 30*time.Second)
}

func TestAnySequenceOfStartStopAndRestartLeavesOneInstance(t *testing.T) {
	t.Parallel()
	j := &job{groups: []group{{name: "g", count: 1, after: "db.t"}, {name: "db", count: 1, inputs: []input{reading(fromRemote, noop)}}}}
	moves := []func(*world){
		(*world).boot,
		(*world).stop,
		func(w *world) { w.restartByHand(first) },
		func(w *world) { w.restartByHand("j/db.0/t") },
		func(w *world) { w.crashTask(first); w.setOutage(false) },
	}
	// Each number spells one sequence of four moves. The outage has both tasks wait at first.
	for sequence := range 5 * 5 * 5 * 5 {
		w := newWorld(1, j)
		w.setOutage(true)
		w.boot()
		for n, i := sequence, 0; i < 4; n, i = n/5, i+1 {
			w.advance(time.Duration(w.rng.IntN(2)) * time.Second)
			moves[n%5](w)
		}
		w.settle()
		must.NoError(t, w.broken, must.Sprint("sequence ", sequence))
		must.SliceLen(t, 2, w.running())
	}
}

func TestATruncatedTaskRecordIsNamedAndStartsNoDuplicate(t *testing.T) {
	in := reading(fromFile, hup)
	w := settled(t, oneGroup(3, in))
	before := w.running()
	w.kill()
	const damaged = "j/g.1/t"
	sealed, err := w.durable.Get(task.RecordPrefix + damaged)
	must.NoError(t, err)
	must.NoError(t, w.durable.Commit([]store.Change{{Key: task.RecordPrefix + damaged, Value: sealed[:len(sealed)/2]}}))
	// No one can know any more what its process was given.
	w.slot(in.address(damaged)).unsure = true

	w.settle()
	must.True(t, slices.Equal(before, w.running()))
	must.True(t, w.told(func(e event.Event) bool { return e.Why() == event.RecordDamaged && e.Address == damaged }))
	must.SliceLen(t, 1, w.actions)
	must.Eq(t, damaged, w.actions[0].task)
}

func TestRenewingATokenThatTheTaskNeverSeesCausesNoAction(t *testing.T) {
	w := settled(t, oneGroup(1, input{kind: identity, name: "id", mode: restart, ttl: time.Hour, unseen: true}))
	w.advance(day)
	must.True(t, w.told(func(e event.Event) bool { return e.Type == event.Renewed && e.Address == first+"/identity.id" }))
	must.SliceEmpty(t, w.actions)
}

func TestARestartThatAFullDiskHoldsUpComesWhenThereIsRoom(t *testing.T) {
	in := reading(fromFile, restart)
	in.splay = time.Minute
	w := settled(t, oneGroup(2, in))
	w.set(fromFile, "1")
	w.drain()
	w.fillDisk(true)
	w.advance(10 * time.Minute)
	must.SliceEmpty(t, w.actions)
	must.SliceLen(t, 2, w.running())
	w.settle()
	must.SliceLen(t, 2, w.actions)
}

func TestAnOldFailureDoesNotHaltALaterRoll(t *testing.T) {
	w := settled(t, oneGroup(2, reading(fromFile, restart)))
	w.crashTask(first)
	w.advance(time.Hour)
	w.set(fromFile, "1")
	w.settle()
	must.SliceLen(t, 2, w.actionsOn(first))
	must.False(t, w.told(func(e event.Event) bool { return e.Why() == event.RollHalted }))
}

func TestALateStartIsNotTakenForANewOneAfterTheClockIsSetBack(t *testing.T) {
	in := reading(fromFile, hup)
	w := newWorld(1, oneGroup(1, in))
	w.hold = func(call string) {
		if call == "start" {
			w.kill()
		}
	}
	w.boot()
	w.drain()
	w.hold = nil
	w.boot() // it asks the driver, which has not heard of the process
	w.land()
	w.jump(-time.Minute)
	w.set(fromFile, "since")
	w.settle()
	must.NoError(t, w.broken)
	must.StrContains(t, w.holding(first, in), "since")
}
