package graph

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
)

func TestEveryCauseOfAStopGivesEveryRoleTheSameOrder(t *testing.T) {
	// Each waits for those before it, and then for its own shutdown_delay of 2s.
	roles := []struct{ name, settings, ends string }{
		{"leader", "leader = true\nrestart { attempts = 0 }", "2s"},
		{"dependent", `depends_on = ["main"]`, "4s"},
		{"poststart", hook("poststart", false), "4s"},
		{"main", "", "6s"},
		{"prestart-sidecar", hook("prestart", true), "8s"},
		{"poststart-sidecar", hook("poststart", true), "8s"},
	}
	job := func(name string, count int, meta string) string {
		tasks := []string{block("meta", "v = "+meta), taskOf("poststop", hook("poststop", false), runsBriefly)}
		for _, role := range roles {
			tasks = append(tasks, taskOf(role.name, role.settings, `shutdown_delay = "2s"`))
		}
		return jobOf(bystander, groupOf(name, count, tasks...))
	}
	restart := func(verb task.Verb) func(*world) {
		return func(w *world) {
			var tasks []loop.Address
			for _, role := range roles {
				tasks = append(tasks, loop.Address("j/g.0/"+role.name))
			}
			w.Tasks.Ask(w.t.Context(), task.Request{Verb: verb}, tasks...)
		}
	}
	for name, cause := range map[string]struct {
		do       func(*world)
		restarts bool
	}{
		"the engine stops": {do: func(w *world) { w.Tasks.Advance(task.Stopping) }},
		"stop of the group": {do: func(w *world) {
			must.NoError(w.t, w.Tasks.SetStopped(task.Selector{Job: "j", Group: "g", Index: task.AnyIndex}, true))
		}},
		"restart of the group":      {restart(task.Roll), true},
		"restart of the instance":   {restart(task.Restart), true},
		"an edit that restarts all": {func(w *world) { w.edit(job("g", 1, "2")) }, true},
		"that edit while down":      {func(w *world) { w.crash(); w.edit(job("g", 1, "2")) }, true},
		"a scale-down":              {do: func(w *world) { w.edit(job("g", 0, "1")) }},
		"a removal":                 {do: func(w *world) { w.edit(jobOf(bystander)) }},
		"a removal while down":      {do: func(w *world) { w.crash(); w.edit(jobOf(bystander)) }},
		"a prune":                   {do: func(w *world) { must.NoError(w.t, w.try(block(`job "k"`, bystander), true)) }},
		"a rename":                  {do: func(w *world) { w.edit(job("h", 1, "1")) }},
		"the leader ends": {do: func(w *world) {
			w.wait(2 * time.Second)
			w.exit("j/g.0/leader", 1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, job("g", 1, "1"))
			cause.do(w)
			w.wait(time.Minute)

			var want, got, starts []string
			for _, role := range roles {
				want = append(want, role.ends+" "+role.name)
			}
			for _, line := range w.log {
				words := strings.Fields(line)
				switch role, ours := strings.CutPrefix(words[2], "j/g.0/"); {
				case !ours:
				case words[1] == "start":
					starts = append(starts, words[0]+" "+role)
				case role != "poststop":
					got = append(got, words[0]+" "+role)
				}
			}
			must.SliceContainsAll(t, want, got, must.Sprint(w.log))
			if !cause.restarts {
				must.Eq(t, []string{"8s poststop"}, starts)
				must.Greater(t, max(slices.Index(w.log, "8s stop j/g.0/prestart-sidecar"), slices.Index(w.log, "8s stop j/g.0/poststart-sidecar")), slices.Index(w.log, "8s start j/g.0/poststop"))
				return
			}
			// They come back once each, in the order of a first start, and poststop does not run.
			must.Len(t, len(roles), starts, must.Sprint(w.log))
			for _, pair := range [][2]string{
				{"prestart-sidecar", "leader"}, {"prestart-sidecar", "main"}, {"main", "dependent"}, {"dependent", "poststart"}, {"dependent", "poststart-sidecar"},
			} {
				first, second := slices.Index(starts, "8s "+pair[0]), slices.Index(starts, "8s "+pair[1])
				must.True(t, 0 <= first && first < second, must.Sprintf("%s: %q", pair, w.log))
			}
		})
	}
}

func TestGroupThatIsStartedByHandKeepsTheOrderOfStarts(t *testing.T) {
	w := newWorld(t, jobOf(groupOf("g", 1, taskOf("a", hook("poststart", true)), taskOf("b"), taskOf("c", hook("prestart", false), runsBriefly))))
	for _, stopped := range []bool{true, false} {
		w.mark()
		must.NoError(t, w.Tasks.SetStopped(task.Selector{Job: "j", Index: task.AnyIndex}, stopped))
		w.wait(time.Minute)
	}
	must.Eq(t, []string{"0s start j/g.0/c", "1s exit j/g.0/c", "1s start j/g.0/b", "1s start j/g.0/a"}, w.log)
}

var wholeJob = task.Selector{Job: "j", Index: task.AnyIndex}

func TestSidecarDoesNotWaitForAMainTaskThatIsStartedAlone(t *testing.T) {
	w := newWorld(t, jobOf(groupOf("g", 1, taskOf("leader", "leader = true", `shutdown_delay = "2s"`), taskOf("main"), taskOf("side", hook("prestart", true)))))
	must.NoError(t, w.Tasks.SetStopped(wholeJob, true))
	w.wait(time.Second)
	must.NoError(t, w.Tasks.SetStopped(task.Selector{Job: "j", Group: "g", Index: task.AnyIndex, Task: "main"}, false))
	w.wait(time.Minute)
	must.Eq(t, []string{"2s stop j/g.0/leader", "2s stop j/g.0/side"}, w.log)
}

func TestTaskThatFailsDuringAStopIsRetriedIfTheRunGoesOn(t *testing.T) {
	job := jobOf(groupOf("g", 1, taskOf("prepare", hook("prestart", false)), taskOf("main")))
	w := newWorld(t, job)
	w.Tasks.Advance(task.Stopping)
	w.exit("j/g.0/prepare", 1)
	w.wait(time.Minute)
	must.Nil(t, w.process("j/g.0/prepare"))
	w.crash()
	w.edit(job)
	w.wait(time.Minute)
	must.NotNil(t, w.process("j/g.0/prepare"))
}

func TestTaskThatIsRemovedAsItStartsAgainKeepsItsDelay(t *testing.T) {
	w := newWorld(t, jobOf(bystander, groupOf("g", 1, taskOf("t", `shutdown_delay = "2s"`))))
	must.NoError(t, w.Tasks.SetStopped(wholeJob, true))
	w.wait(time.Minute)
	w.mark()
	w.onStart = func(task string) {
		if task == "j/g.0/t" {
			w.edit(jobOf(bystander))
		}
	}
	must.NoError(t, w.Tasks.SetStopped(wholeJob, false))
	w.wait(time.Minute)
	must.SliceContains(t, w.log, "2s stop j/g.0/t")
}

func TestPoststopWhoseStartWasLostDoesNotRunBesideItsMainTask(t *testing.T) {
	w := newWorld(t, jobOf(groupOf("g", 1, taskOf("main"), taskOf("cleanup", hook("poststop", false), runsBriefly))))
	w.startErr = errors.New("the driver does not answer")
	must.NoError(t, w.Tasks.SetStopped(wholeJob, true))
	w.wait(time.Minute)
	w.mark()
	w.startErr = nil
	must.NoError(t, w.Tasks.SetStopped(wholeJob, false))
	w.wait(time.Minute)
	must.Eq(t, []string{"0s start j/g.0/main"}, w.log)
}

func TestPoststopFollowsAMainTaskThatIsRenamedDuringItsStop(t *testing.T) {
	job := func(main string) string {
		return jobOf(groupOf("g", 1, taskOf(main, `shutdown_delay = "2s"`), taskOf("cleanup", hook("poststop", false), runsBriefly)))
	}
	w := newWorld(t, job("old"))
	must.NoError(t, w.Tasks.SetStopped(wholeJob, true))
	w.wait(time.Second)
	w.edit(job("new"))
	w.wait(time.Minute)
	must.Eq(t, []string{"2s stop j/g.0/old", "2s start j/g.0/cleanup", "3s exit j/g.0/cleanup"}, w.log)
}

func TestMainTaskWaitsForAPoststopTaskThatIsRestarted(t *testing.T) {
	w := newWorld(t, jobOf(groupOf("g", 1, taskOf("main"), taskOf("cleanup", hook("poststop", false), runsBriefly))))
	must.NoError(t, w.Tasks.SetStopped(wholeJob, true))
	w.wait(0)
	w.mark()
	must.NoError(t, w.Tasks.SetStopped(wholeJob, false))
	w.Tasks.Ask(t.Context(), task.Request{Verb: task.Restart}, "j/g.0/cleanup")
	w.wait(time.Minute)
	must.Eq(t, []string{"0s stop j/g.0/cleanup", "0s start j/g.0/cleanup", "1s exit j/g.0/cleanup", "1s start j/g.0/main"}, w.log)
}
