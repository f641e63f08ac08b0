package graph

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

const runsBriefly = `env { RUNS = "1s" }`

var bystander = groupOf("stays", 1, taskOf("t", templateOf("local/f", "x")))

// webGroup has a main task with every kind of input, a sidecar, and a poststop task.
func webGroup(count int) string {
	return groupOf("web", count, block("network", `port "p" {}`),
		taskOf("main", `shutdown_delay = "10s"`, templateOf("local/f", "x"),
			block(`identity "id"`, `file = true`, `ttl = "1h"`, `change_mode = "noop"`),
			block(`certificate "tls"`, `dns_names = ["web.test"]`, `change_mode = "noop"`),
			block("service", `name = "web"`, `port = "p"`, `provider = "nomad"`)),
		taskOf("side", hook("prestart", true)),
		taskOf("post", hook("poststop", false), runsBriefly, templateOf("local/f", "x")))
}

func webStops(index int) []string {
	return strings.Split(fmt.Sprintf("10s stop %[1]s/main,10s stop %[1]s/side,10s start %[1]s/post,11s exit %[1]s/post", fmt.Sprint("j/web.", index)), ",")
}

func (w *world) mustHaveForgotten(part string) {
	w.t.Helper()
	must.SliceEmpty(w.t, w.traces(part))
	must.SliceEmpty(w.t, w.traces(leavingPrefix))
	must.Len(w.t, 1, w.traces(jobFilePrefix))
	must.SliceEmpty(w.t, w.told(event.Failed))
	must.MapEmpty(w.t, w.removals)
}

func TestRemovedInstanceStopsInOrderAndIsForgotten(t *testing.T) {
	after := jobOf(bystander)
	for name, meanwhile := range map[string]func(*world){
		"undisturbed":     func(*world) {},
		"through reloads": func(w *world) { w.edit(after + "# " + w.Time.String() + "\n") },
		"through crashes": func(w *world) { w.crash(); w.edit(after) },
	} {
		for _, down := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, edited while down: %t", name, down), func(t *testing.T) {
				w := newWorld(t, jobOf(bystander, webGroup(1)))
				if down {
					w.crash()
				}
				w.edit(after)
				w.onStop = func(string) { must.MapContainsKey(t, w.Disk.Files, "/data/alloc/j/web.0/main/local/f") }
				w.onStart = func(string) { must.MapContainsKey(t, w.Disk.Files, "/data/alloc/j/web.0/post/local/f") }
				for range 40 {
					w.wait(500 * time.Millisecond)
					meanwhile(w)
				}
				w.wait(time.Second)
				must.Eq(t, webStops(0), w.log)
				w.mustHaveForgotten("web")
				must.SliceEmpty(t, w.traces("node signer"))
				must.SliceContainsAll(t, []loop.Address{"j/web.0/main", "j/web.0/post", "j/web.0/side"}, w.forgotten)
				must.SliceEmpty(t, w.told(event.Created))
				must.SliceEmpty(t, w.told(event.Renewed))
			})
		}
	}
}

// failing is a store's backend that takes only so many more commits.
type failing struct {
	store.Backend
	left int
}

func (f *failing) Commit(changes []store.Change) error {
	if f.left--; f.left < 0 {
		return errors.New("the engine has been killed")
	}
	return f.Backend.Commit(changes)
}

func TestPoststopOfARemovedInstanceRunsOnceWhicheverWriteIsTheLast(t *testing.T) {
	for writes, cut := 0, true; cut; writes++ {
		backend := &failing{new(store.Memory), 1 << 30}
		w := newWorldOn(t, backend, jobOf(bystander, webGroup(1)))
		backend.left = writes
		_ = w.try(jobOf(bystander), false) // its write may be the one that is lost
		w.wait(20 * time.Second)
		cut, backend.left = backend.left < 0, 1<<30
		w.crash()
		w.Events = nil
		w.edit(jobOf(bystander))
		w.wait(time.Minute)
		var order []string
		for _, line := range w.log {
			order = append(order, line[strings.Index(line, " ")+1:])
		}
		must.Eq(t, []string{"stop j/web.0/main", "stop j/web.0/side", "start j/web.0/post", "exit j/web.0/post"}, order, must.Sprintf("after %d writes", writes))
		must.SliceEmpty(t, w.traces("j/web.0/main/local"))
		must.SliceEmpty(t, w.traces("task/j/web"))
		must.SliceEmpty(t, w.traces(leavingPrefix))
	}
}

func TestPoststopThatHangsOnItsWayOutCanBeSignalledAndStopped(t *testing.T) {
	w := newWorld(t, jobOf(bystander, groupOf("web", 1, taskOf("main"), taskOf("post", hook("poststop", false)))))
	w.edit(jobOf(bystander))
	w.wait(time.Hour)
	w.mark()
	answer := w.Tasks.Ask(t.Context(), task.Request{Verb: task.Signal, Signal: "SIGUSR1"}, "j/web.0/post")[0]
	w.wait(time.Second)
	must.NoError(t, <-answer)
	must.NoError(t, w.Tasks.SetStopped(task.Selector{Job: "j", Group: "web", Task: "post"}, true))
	w.wait(time.Second)
	must.Eq(t, []string{"0s signal j/web.0/post", "1s stop j/web.0/post"}, w.log)
	w.mustHaveForgotten("j/web.0")
}

func TestLeavingTaskKeepsItsRenewals(t *testing.T) {
	w := newWorld(t, jobOf(bystander, `signer "own" {}`, groupOf("g", 1, taskOf("t", `shutdown_delay = "3h"`,
		block(`identity "id"`, `file = true`, `ttl = "1h"`), block(`certificate "tls"`, `signer = "own"`, `dns_names = ["a.test"]`, `ttl = "1h"`)))))
	w.crash()
	w.edit(jobOf(bystander))
	w.wait(2 * time.Hour)
	must.SliceContainsSubset(t, w.told(event.Renewed), []string{"j/g.0/t/identity.id", "j/g.0/t/certificate.tls"})
	w.wait(2 * time.Hour)
	must.Eq(t, []string{"3h0m0s stop j/g.0/t"}, w.log)
	w.mustHaveForgotten("j/g.0")
}

func TestLettingGoWakesNoOtherTask(t *testing.T) {
	w := newWorld(t, jobOf(bystander, webGroup(2)))
	w.edit(jobOf(bystander, webGroup(1)))
	w.wait(time.Second)
	before := maps.Clone(w.passes)
	w.wait(time.Minute)
	must.Eq(t, webStops(1), w.log)
	for _, address := range []loop.Address{"j/stays.0/t", "j/stays.0/t/template.local/f", "j/web.0/side", "j/web.0/main/template.local/f"} {
		must.Eq(t, before[address], w.passes[address], must.Sprint(address))
	}
	w.mustHaveForgotten("web.1")
}

func TestInstancesLeaveEachAsItLastWas(t *testing.T) {
	job := func(count int, delay string) string {
		return jobOf(bystander, groupOf("g", count, taskOf("t", fmt.Sprintf("shutdown_delay = %q", delay))))
	}
	w := newWorld(t, job(2, "20s"))
	w.edit(job(1, "5s"))
	w.wait(time.Second)
	w.edit(jobOf(bystander))
	w.wait(10 * time.Second)
	must.SliceEmpty(t, w.traces("g.0"))
	w.crash()
	w.edit(jobOf(bystander))
	w.wait(time.Minute)
	must.Eq(t, []string{"6s stop j/g.0/t", "20s stop j/g.1/t"}, w.log)
	w.mustHaveForgotten("j/g.")
}

func TestInstanceThatComesBackKeepsItsIDAndWhatStillRuns(t *testing.T) {
	w := newWorld(t, jobOf(bystander, webGroup(1)))
	env := w.process("j/web.0/main").env
	w.edit(jobOf(bystander, webGroup(0)))
	w.wait(time.Second)
	w.edit(jobOf(bystander, webGroup(1)))
	w.wait(time.Minute)
	must.Eq(t, []string{"10s stop j/web.0/main", "10s start j/web.0/main"}, w.log)
	must.Eq(t, env, w.process("j/web.0/main").env)
	must.SliceEmpty(t, w.told(event.Removed))
	must.SliceEmpty(t, w.forgotten)
	w.mustHaveForgotten("removal")
}

func TestTaskRemovedAloneRunsNoPoststopAndLeavesItsGroupsService(t *testing.T) {
	job := func(tasks ...string) string {
		return jobOf(groupOf("reader", 1, taskOf("t", templateOf("local/f", `{{ len (nomadService "s") }}`, `change_mode = "noop"`))),
			groupOf("g", 1, append(tasks, taskOf("a"), taskOf("post", hook("poststop", false)), block("service", `name = "s"`, `provider = "nomad"`))...))
	}
	w := newWorld(t, job(taskOf("b", `shutdown_delay = "5s"`)))
	w.edit(job())
	w.wait(time.Minute)
	must.Eq(t, []string{"5s stop j/g.0/b"}, w.log)
	must.Eq(t, "1", w.Disk.Files["/data/alloc/j/reader.0/t/local/f"])
	w.mustHaveForgotten("g.0/b")
}

func TestStayingTaskTakesOverTheFileOfALeavingOne(t *testing.T) {
	job := func(name string) string {
		return jobOf(groupOf("g", 1, taskOf(name, `shutdown_delay = "5s"`, templateOf("../alloc/f", name), templateOf("local/f", name))))
	}
	w := newWorld(t, job("old"))
	w.edit(job("new"))
	w.wait(time.Second)
	must.MapContainsKey(t, w.Disk.Files, "/data/alloc/j/g.0/old/local/f")
	w.Graph.Loop.Poke("j/g.0/old/template.../alloc/f")
	w.wait(time.Minute)
	must.Eq(t, "new", w.Disk.Files["/data/alloc/j/g.0/alloc/f"])
	must.SliceEmpty(t, w.told(event.Repaired))
	w.mustHaveForgotten("old")
}

func TestPrunedJobGoesOnLeavingWithoutTheFlagOrItsDriverInTheFiles(t *testing.T) {
	other := block(`job "k"`, bystander)
	w := newWorld(t, other+strings.ReplaceAll(jobOf(groupOf("g", 1, taskOf("t", `shutdown_delay = "10s"`, `config { other = "x" }`))), `driver = "d"`, `driver = "other"`))
	must.ErrorContains(t, w.try(other, false), "pass --prune")
	must.NoError(t, w.try(other, true))
	w.wait(time.Second)
	w.edit(other)
	w.crash()
	w.edit(other)
	w.wait(time.Minute)
	must.Eq(t, []string{"10s stop j/g.0/t"}, w.log)
	w.mustHaveForgotten("j/g.0")
}

func TestJobThatIsLeftAloneKeepsItsFile(t *testing.T) {
	other := block(`job "k"`, bystander)
	w := newWorld(t, jobOf(`type = "batch"`, groupOf("g", 1, taskOf("t", runsBriefly))))
	w.edit(other)
	must.Len(t, 2, w.traces(jobFilePrefix))
	must.NoError(t, w.try(other, true))
	w.wait(time.Second)
	w.mustHaveForgotten("j/g.0")
}

func TestEngineIsNotIdleUntilItsLastTasksAreForgotten(t *testing.T) {
	for _, stop := range []bool{false, true} {
		w := newWorld(t, jobOf(webGroup(1)))
		w.edit(jobOf(webGroup(0)))
		if stop {
			w.Tasks.Advance(task.Stopping)
		}
		w.config.OnPass = func(loop.Address) {
			if w.idle() {
				must.SliceEmpty(t, w.traces("file /data"))
				must.SliceEmpty(t, w.traces("record "+task.RecordPrefix))
			}
		}
		w.wait(time.Minute)
		must.Eq(t, webStops(0), w.log)
		must.True(t, w.idle())
	}
}

func TestInstanceThatHasEndedIsRetiredWithNothingIssued(t *testing.T) {
	w := newWorld(t, jobOf(bystander, webGroup(1)))
	w.Tasks.Advance(task.Stopping)
	w.wait(time.Minute)
	_, err := w.Finish()
	must.NoError(t, err)
	w.Time = w.Time.Add(1000 * time.Hour)
	w.crash()
	w.mark()
	w.edit(jobOf(bystander))
	w.wait(time.Minute)
	must.Eq(t, []string{"0s start j/stays.0/t"}, w.log)
	must.SliceEmpty(t, w.told(event.Renewed))
	w.mustHaveForgotten("web")
}

func TestStoreWithoutJobFiles(t *testing.T) {
	for name, c := range map[string]struct {
		after string
		want  []string
	}{
		"a lower count": {jobOf(bystander, webGroup(0)), webStops(0)},
		"a removal":     {jobOf(bystander), []string{"0s stop j/web.0/main", "0s stop j/web.0/side"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, jobOf(bystander, webGroup(1)))
			keys, err := w.Env.Store.Keys(jobFilePrefix)
			must.NoError(t, err)
			must.NoError(t, w.Env.Store.Apply(store.Write{Key: appliedKey}, store.Write{Key: keys[0]}))
			w.crash()
			w.edit(c.after)
			w.wait(time.Minute)
			must.Eq(t, c.want, w.log)
			w.mustHaveForgotten("web")
		})
	}
}

func TestLostJobFileRefusesNoEdit(t *testing.T) {
	w := newWorld(t, jobOf(bystander, webGroup(1)))
	keys, err := w.Env.Store.Keys(jobFilePrefix)
	must.NoError(t, err)
	must.NoError(t, w.Env.Store.Delete(keys[0]))
	w.edit(jobOf(bystander))
	w.wait(time.Second)
	must.Eq(t, []string{"j/web.0"}, w.told(event.Warning))
	w.mustHaveForgotten("web")
}

func TestUnchangedJobsAreNotStoredAgain(t *testing.T) {
	backend := &failing{new(store.Memory), 1 << 30}
	w := newWorldOn(t, backend, jobOf(bystander))
	w.crash()
	backend.left = 0
	w.edit(jobOf(bystander))
}

func TestFilesOutlastAStartThatIsUnderWay(t *testing.T) {
	with := jobOf(bystander, groupOf("g", 1, taskOf("t", templateOf("local/f", "x"), `env { A = "1" }`)))
	for name, without := range map[string]string{"its task goes": jobOf(bystander), "it goes": jobOf(bystander, groupOf("g", 1, taskOf("t")))} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, jobOf(bystander))
			present := func(string) { must.MapContainsKey(t, w.Disk.Files, "/data/alloc/j/g.0/t/local/f") }
			w.onStart = func(task string) {
				w.onStart, w.onStop = nil, present
				w.edit(without)
				w.wait(0)
				present(task)
			}
			w.edit(with)
			w.wait(time.Minute)
			must.SliceContains(t, w.log, "0s stop j/g.0/t")
			w.mustHaveForgotten("g.0/t/template")
			must.SliceEmpty(t, w.traces("g.0/t/local"))
		})
	}
}

func TestOrderThatAnEditTurnsRoundHoldsUpNoStop(t *testing.T) {
	w := newWorld(t, jobOf(bystander, groupOf("a", 2, taskOf("t", `depends_on = ["b.t"]`)), groupOf("b", 1, taskOf("t"))))
	w.edit(jobOf(bystander, groupOf("a", 1, taskOf("t")), groupOf("b", 1, taskOf("t", `depends_on = ["a.t"]`))))
	w.edit(jobOf(bystander))
	w.wait(time.Minute)
	w.mustHaveForgotten("j/a.")
	w.mustHaveForgotten("j/b.")
}

func staticPort(number string) string {
	return block("network", block(`port "p"`, "static = "+number))
}

func TestSuccessorWaitsForAStaticPort(t *testing.T) {
	job := func(name string) string {
		return jobOf(groupOf(name, 1, staticPort("8080"), taskOf("t", `shutdown_delay = "5s"`)))
	}
	w := newWorld(t, job("old"))
	w.edit(job("new"))
	w.wait(time.Minute)
	must.Eq(t, []string{"5s stop j/old.0/t", "5s start j/new.0/t"}, w.log)
}

func TestRenamedTaskWaitsForThePortsOfItsOldSelf(t *testing.T) {
	job := func(name string) string {
		return jobOf(groupOf("g", 1, staticPort("8080"), taskOf(name, `shutdown_delay = "5s"`)))
	}
	// Either may have its pass first.
	for _, name := range []string{"a", "z"} {
		w := newWorld(t, job("old"))
		w.edit(job(name))
		w.wait(time.Minute)
		must.Eq(t, []string{"5s stop j/g.0/old", "5s start j/g.0/" + name}, w.log)
	}
}

func TestDynamicPortGivesWayToAStaticOne(t *testing.T) {
	dynamic := groupOf("a", 1, block("network", `port "p" {}`), taskOf("t", `shutdown_delay = "5s"`))
	w := newWorld(t, jobOf(dynamic))
	port := w.process("j/a.0/t").getenv("NOMAD_PORT_p")
	w.edit(jobOf(dynamic, groupOf("b", 0, staticPort(port), taskOf("t"))))
	w.wait(time.Minute)
	must.SliceEmpty(t, w.log)

	w.mark()
	w.edit(jobOf(dynamic, groupOf("b", 1, staticPort(port), taskOf("t"))))
	w.wait(time.Minute)
	must.SliceContainsAll(t, []string{"5s stop j/a.0/t", "5s start j/a.0/t", "5s start j/b.0/t"}, w.log)
	must.NotEq(t, port, w.process("j/a.0/t").getenv("NOMAD_PORT_p"))
}
