package graph

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	batch       = `type = "batch"`
	hourly      = `periodic { cron = "@hourly" }`
	noOverlap   = "periodic {\ncron = \"@hourly\"\nprohibit_overlap = true\n}"
	onRequest   = "parameterized {}"
	anotherJob  = "job \"other\" {\ntask \"t\" { driver = \"d\" }\n}\n"
	launchedFor = 10 * time.Minute
)

func runsFor(d time.Duration) string { return fmt.Sprintf("env { RUNS = %q }", d) }

// newWorldOnTheHour is a world whose last mark is a full hour, at which it got its jobs.
func newWorldOnTheHour(t *testing.T, src string) *world {
	t.Helper()
	w := newWorld(t, jobOf(batch, onRequest, taskOf("t")))
	w.wait(w.Time.Truncate(time.Hour).Add(time.Hour).Sub(w.Time))
	w.mark()
	w.edit(src)
	return w
}

// starts lists when tasks have started since the mark.
func (w *world) starts() (times []string) {
	for _, line := range w.log {
		if at, _, ok := strings.Cut(line, " start j@"); ok {
			times = append(times, at)
		}
	}
	return times
}

func (w *world) outcomes() (all []launches.Outcome) {
	for _, v := range w.Graph.Loop.Views() {
		if s, ok := v.Output.(*launches.State); ok {
			for _, r := range s.Launches {
				all = append(all, r.Outcome)
			}
		}
	}
	return all
}

func (w *world) dispatch() string {
	w.t.Helper()
	name, _, err := w.Dispatch("j", jobspec.Launch{})
	must.NoError(w.t, err)
	w.wait(time.Second)
	return name
}

func TestLongSleepOrDowntimeGivesOneCatchUp(t *testing.T) {
	src := jobOf(batch, hourly, taskOf("t", runsFor(launchedFor)))
	for name, crash := range map[string]bool{"sleep": false, "downtime": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorldOnTheHour(t, src)
			w.wait(90 * time.Minute)
			if w.Time = w.Time.Add(9 * time.Hour); crash {
				w.crash()
				w.edit(src)
			}
			w.wait(time.Hour)
			must.Eq(t, []string{"1h0m0s", "10h30m0s", "11h0m0s"}, w.starts())
		})
	}
}

func TestReloadsAndCrashesAroundATickNeitherDoubleNorSkipIt(t *testing.T) {
	src := jobOf(batch, hourly, taskOf("t", runsFor(launchedFor)))
	w := newWorldOnTheHour(t, src)
	for _, d := range []time.Duration{time.Hour - 1, 1, 0, launchedFor, 0, time.Hour - launchedFor, 0} {
		w.wait(d)
		w.edit(src)
		w.crash()
		w.edit(src)
	}
	w.wait(30 * time.Minute)
	must.Eq(t, []string{"1h0m0s", "2h0m0s"}, w.starts())
	must.Eq(t, []launches.Outcome{launches.Completed, launches.Completed}, w.outcomes())
}

func TestCatchUpUnderProhibitOverlapWaitsToSeeWhetherTheLastLaunchRuns(t *testing.T) {
	src := jobOf(batch, noOverlap, taskOf("t"))
	for name, want := range map[string][]string{"still runs": {"1h0m0s"}, "has ended": {"1h0m0s", "4h30m0s"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorldOnTheHour(t, src)
			w.wait(90 * time.Minute)
			if w.crash(); name == "has ended" {
				w.exit(w.processes[0].task, 0)
			}
			w.Time = w.Time.Add(3 * time.Hour)
			w.edit(src)
			w.wait(time.Hour)
			must.Eq(t, want, w.starts())
		})
	}
}

func TestLaunchesThatWouldShareAStaticPortDoNotOverlap(t *testing.T) {
	w := newWorld(t, jobOf(batch, onRequest, groupOf("g", 1, block("network", `port "http" { static = 8080 }`), taskOf("t", runsFor(launchedFor)))))
	first := w.dispatch()
	_, _, err := w.Dispatch("j", jobspec.Launch{})
	must.ErrorContains(t, err, first+" still runs, and holds a static port")
	w.wait(launchedFor)
	w.dispatch()
	must.Len(t, 2, w.starts())
}

func TestJobWithASlashIsDispatchedByEitherSpelling(t *testing.T) {
	w := newWorld(t, jobOf(batch, onRequest, `id = "team/j"`, taskOf("t")))
	for _, job := range []string{"team/j", "team%2Fj"} {
		name, _, err := w.Dispatch(job, jobspec.Launch{})
		must.NoError(t, err)
		must.StrHasPrefix(t, "team%2Fj@dispatch-", name)
	}
}

func TestOnlySoManyLaunchesRunAtOnce(t *testing.T) {
	w := newWorld(t, jobOf(batch, onRequest, taskOf("t")))
	for range maxRunning {
		w.dispatch()
	}
	_, _, err := w.Dispatch("j", jobspec.Launch{})
	must.ErrorContains(t, err, "100 launches still run")
}

func TestFinishedLaunchLeavesNothingInTheEngine(t *testing.T) {
	w := newWorld(t, jobOf(batch, onRequest, groupOf("g", 2,
		block("network", `port "http" {}`), block("service", `name = "worker"`, `port = "http"`, `provider = "nomad"`),
		taskOf("t", runsFor(launchedFor), block("identity", "file = true"), `certificate "c" { dns_names = ["a.test"] }`,
			templateOf("local/peers", `{{ len (nomadService "worker") }}`, `change_mode = "noop"`)),
		taskOf("after", hook("poststop", false), runsFor(time.Second)),
	)))
	w.dispatch()
	_, stopped := loop.SplitLaunchName(w.dispatch())
	must.SliceContainsFunc(t, w.traces("j@"), "service.worker", strings.Contains)
	must.NoError(t, w.Tasks.SetStopped(task.Selector{Job: "j", Launch: stopped, Index: task.AnyIndex}, true))
	w.wait(time.Hour)

	must.Eq(t, []launches.Outcome{launches.Stopped, launches.Completed}, w.outcomes())
	must.Len(t, 8, w.starts())
	must.SliceEmpty(t, w.traces("j@"))
	var rules []task.Selector
	_, err := w.Env.Store.Get("stopped", &rules)
	must.NoError(t, err)
	must.SliceEmpty(t, rules)
	must.False(t, w.idle())
}

func TestScheduleIsNotDroppedByLeavingItsFileOut(t *testing.T) {
	w := newWorldOnTheHour(t, jobOf(batch, hourly, taskOf("t"))+anotherJob)
	must.ErrorContains(t, w.try(anotherJob, false), "pass --prune")
	w.wait(90 * time.Minute)
	w.mark()
	must.NoError(t, w.try(anotherJob, true))
	w.wait(3 * time.Hour)
	must.Len(t, 1, w.log)
	must.RegexMatch(t, regexp.MustCompile(`^0s stop j@periodic-\d+/t.0/t$`), w.log[0])
	must.SliceEmpty(t, slices.Concat(w.traces("j@"), w.traces("launches")))
}

func TestJobCanGainAndLoseItsSchedule(t *testing.T) {
	plain, periodic := jobOf(batch, taskOf("t")), jobOf(batch, hourly, taskOf("t", runsFor(launchedFor)))
	w := newWorldOnTheHour(t, plain)
	w.wait(time.Minute)
	w.edit(periodic)
	w.wait(time.Hour)
	w.edit(plain)
	w.wait(3 * time.Hour)
	launch := fmt.Sprintf("j@periodic-%d/t.0/t", w.marked.Add(time.Hour).Unix())
	must.Eq(t, []string{"0s start j/t.0/t", "1m0s stop j/t.0/t", "1h0m0s start " + launch, "1h1m0s start j/t.0/t", "1h10m0s exit " + launch}, w.log)
	must.SliceEmpty(t, slices.Concat(w.traces("j@"), w.traces("launches")))
}

func TestClockThatIsSetBackRepeatsNoTick(t *testing.T) {
	w := newWorldOnTheHour(t, jobOf(batch, hourly, taskOf("t", runsFor(launchedFor))))
	w.wait(150 * time.Minute)
	w.Time = w.Time.Add(-2 * time.Hour)
	w.wait(3 * time.Hour)
	must.Eq(t, []string{"1h0m0s", "2h0m0s", "3h0m0s"}, w.starts())

	w.Time = w.Time.AddDate(-1, 0, 0)
	w.mark()
	w.Graph.Loop.Poke(loop.LaunchesAddress("j"))
	w.wait(time.Hour)
	must.Eq(t, []string{"30m0s"}, w.starts())
	must.Eq(t, []string{"j/launches"}, w.told(event.Warning))
}
