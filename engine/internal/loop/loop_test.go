package loop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

type nodeFunc func(*Pass) Result

func (f nodeFunc) Reconcile(_ context.Context, p *Pass) Result { return f(p) }

func spec(address Address, f nodeFunc, inputs ...Address) Spec {
	return Spec{Address: address, Kind: "test", Node: f, Inputs: inputs}
}

// rig is a loop on a clock that the test moves.
type rig struct {
	*Loop
	t     *testing.T
	clock time.Time
}

func newRig(t *testing.T, specs ...Spec) *rig {
	r := &rig{t: t, clock: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	r.Loop = New(func() time.Time { return r.clock }, func(_, _ View) {})
	r.Apply(specs)
	return r
}

func (r *rig) drain() time.Time { return r.Drain(r.t.Context()) }

// running runs a loop in a synctest bubble until the test ends.
func running(t *testing.T, now func() time.Time, specs ...Spec) *Loop {
	l := New(now, func(_, _ View) {})
	l.Apply(specs)
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { l.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		group.Wait()
	})
	synctest.Wait()
	return l
}

func TestAChangeRunsOnlyWhatDependsOnIt(t *testing.T) {
	value, runs := new(int), map[Address]int{}
	reader := func(name, input Address) Spec {
		return spec(name, func(p *Pass) Result {
			runs[name]++
			Read[int](p, input)
			return Result{}
		})
	}
	r := newRig(t, spec("a", func(*Pass) Result { return Result{Output: value} }), spec("b", func(*Pass) Result { return Result{} }),
		reader("reads a", "a"), reader("reads b", "b"))
	r.drain()
	clear(runs)

	r.Poke("a")
	r.drain()
	must.MapEmpty(t, runs)

	value = new(int)
	r.Poke("a")
	r.drain()
	must.Eq(t, map[Address]int{"reads a": 1}, runs)
}

func TestReaderIsWokenWhenItsInputAppearsAndGoes(t *testing.T) {
	var seen []bool
	reader := spec("reader", func(p *Pass) Result {
		seen = append(seen, Read[int](p, "late").Value != nil)
		return Result{}
	})
	r := newRig(t, reader)
	r.drain()
	must.False(t, seen[len(seen)-1])
	r.Apply([]Spec{reader, spec("late", func(*Pass) Result { return Result{Output: new(int)} })})
	r.drain()
	must.True(t, seen[len(seen)-1])
	r.Apply([]Spec{reader})
	r.drain()
	must.False(t, seen[len(seen)-1])
}

type dropCounter struct{ drops *int }

func (dropCounter) Reconcile(context.Context, *Pass) Result { return Result{} }
func (d dropCounter) Drop(context.Context)                  { *d.drops++ }

func TestNodeOnDemandIsSharedAndGoesWithItsLastReader(t *testing.T) {
	var made, drops int
	wants := map[Address]bool{"x": true, "y": true}
	reader := func(name Address) Spec {
		return spec(name, func(p *Pass) Result {
			if wants[name] {
				Need[int](p, Demand{Address: "source", New: func() Node { made++; return dropCounter{&drops} }})
			}
			return Result{}
		})
	}
	r := newRig(t, reader("x"), reader("y"))
	for _, step := range []struct {
		reader      Address
		want        bool
		made, drops int
	}{{"x", true, 1, 0}, {"x", false, 1, 0}, {"y", false, 1, 1}, {"x", true, 2, 1}} {
		wants[step.reader] = step.want
		r.Poke(step.reader)
		r.drain()
		must.Eq(t, [2]int{step.made, step.drops}, [2]int{made, drops})
	}
}

func TestCycleIsAnErrorThatListsItsSteps(t *testing.T) {
	reads := func(input Address) nodeFunc {
		return func(p *Pass) Result { return Result{Err: Read[int](p, input).Err, Passive: true} }
	}
	r := newRig(t, spec("a", reads("b")), spec("b", reads("c")), spec("c", reads("a")))
	r.drain()
	for _, v := range r.Views() {
		must.EqError(t, v.Err, "dependency cycle: c needs a needs b needs c")
	}
}

func TestErrorsAreRetriedForEverWithCappedBackOff(t *testing.T) {
	r := newRig(t, spec("a", func(*Pass) Result { return Result{Err: errors.New("down")} }))
	var delays []time.Duration
	for range 100 {
		next := r.drain()
		delays, r.clock = append(delays, next.Sub(r.clock)), next
	}
	must.Eq(t, []time.Duration{250 * time.Millisecond, 500 * time.Millisecond, time.Second}, delays[:3])
	must.Eq(t, maxBackoff, delays[99])
}

func TestJumpOfTheWallClockIsNoticedWithinFiveSeconds(t *testing.T) {
	for _, jump := range []time.Duration{48 * time.Hour, -48 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var offset, runs atomic.Int64
			now := func() time.Time { return time.Now().Round(0).Add(time.Duration(offset.Load())) }
			running(t, now, spec("a", func(*Pass) Result {
				runs.Add(1)
				return Result{WakeAt: now().Add(24 * time.Hour)}
			}))
			time.Sleep(time.Minute)
			must.Eq(t, 1, runs.Load())
			offset.Store(int64(jump))
			time.Sleep(5 * time.Second)
			must.Eq(t, 2, runs.Load())
		})
	}
}

func TestNodeNeverRunsTwiceAtOnceAndMissesNoPoke(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inside, runs atomic.Int64
		l := running(t, time.Now, spec("a", func(*Pass) Result {
			must.Eq(t, 1, inside.Add(1))
			runs.Add(1)
			time.Sleep(time.Second)
			inside.Add(-1)
			return Result{}
		}))
		for range 10 {
			l.Poke("a")
		}
		time.Sleep(time.Minute)
		must.Eq(t, 2, runs.Load())
	})
}

func TestBlockedNodesHoldNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		var specs []Spec
		for i := range 10 * workers {
			specs = append(specs, spec(Address(fmt.Sprint(i)), func(p *Pass) Result {
				p.Blocking(func() { <-release })
				return Result{}
			}))
		}
		var ran atomic.Bool
		running(t, time.Now, append(specs, spec("last", func(*Pass) Result { ran.Store(true); return Result{} }))...)
		must.True(t, ran.Load())
	})
}

func TestBriefCallsTakeTurnsUnlessNoneReturns(t *testing.T) {
	for name, c := range map[string]struct {
		takes time.Duration
		most  int32
	}{"quick": {briefCall / 2, workers}, "stalled": {time.Hour, 10 * workers}} {
		synctest.Test(t, func(t *testing.T) {
			var inCall atomic.Int32
			var specs []Spec
			for i := range 10 * workers {
				specs = append(specs, spec(Address(fmt.Sprint(i)), func(p *Pass) Result {
					p.Briefly(func() {
						inCall.Add(1)
						time.Sleep(c.takes)
						inCall.Add(-1)
					})
					return Result{}
				}))
			}
			running(t, time.Now, specs...)
			time.Sleep(briefCall * 5 / 4)
			must.Eq(t, c.most, inCall.Load(), must.Sprint(name))
			time.Sleep(10 * c.takes)
		})
	}
}

func TestReaderIsUnsettledUntilAllUpstreamIsAtRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		var settled atomic.Bool
		running(t, time.Now,
			spec("far", func(*Pass) Result { <-release; return Result{} }),
			spec("near", func(*Pass) Result { return Result{} }, "far"),
			spec("task", func(p *Pass) Result { settled.Store(p.Settled()); return Result{} }, "near"))
		must.False(t, settled.Load())
		close(release)
		synctest.Wait()
		must.True(t, settled.Load())
	})
}

func TestDownstreamHidesWhatAReplacedNodeSaidUntilItsHeirHasRun(t *testing.T) {
	var seen []*int
	asker := spec("asker", func(p *Pass) Result {
		seen = append(seen, Downstream[int](p, "test")[0].Value)
		return Result{}
	})
	holder := func(value *int) Spec {
		return spec("holder", func(*Pass) Result { return Result{Output: value} }, "asker")
	}
	before, after := new(1), new(2)
	r := newRig(t, asker, holder(before))
	r.drain()

	seen = nil
	r.Apply([]Spec{asker, holder(after)})
	r.drain()
	must.Eq(t, []*int{nil, after}, seen)
}

func TestANodeThatIsGoneKeepsNothingThatItRead(t *testing.T) {
	source := Demand{Address: "source", New: func() Node { return nodeFunc(func(*Pass) Result { return Result{} }) }}
	r := newRig(t, spec("leaving", func(p *Pass) Result {
		Observe[int](p, "undefined")
		Need[int](p, source)
		return Result{Gone: true}
	}))
	r.drain()
	must.MapEmpty(t, r.entries)
}

func TestANewReaderDoesNotGetTheOutputOfAnAbandonedPass(t *testing.T) {
	var during func()
	source := Demand{Address: "source", New: func() Node {
		return nodeFunc(func(*Pass) Result {
			if during != nil {
				during()
			}
			return Result{Output: new(int)}
		})
	}}
	var seen *int
	reader := spec("reader", func(p *Pass) Result {
		seen = Need[int](p, source).Value
		return Result{}
	})
	r := newRig(t, reader)
	r.drain()
	during = func() {
		during = nil
		r.Apply(nil)
		r.drain()
		r.Apply([]Spec{reader})
		r.drain()
		must.Nil(t, seen)
	}
	r.Poke("source")
	r.drain()
	must.NotNil(t, seen)
}

func TestBusyWakesWhenThePassHasEnded(t *testing.T) {
	var r *rig
	var seen []bool
	r = newRig(t, spec("slow", func(*Pass) Result {
		r.drain()
		return Result{}
	}), spec("waiter", func(p *Pass) Result {
		seen = append(seen, p.Busy("slow"))
		return Result{}
	}))
	r.drain()
	must.Eq(t, []bool{true, false}, seen)
}
