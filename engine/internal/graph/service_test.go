package graph

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/kinds/check"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// Probe passes a process from its third second on, unless it has BROKEN in its environment.
func (d modelDriver) Probe(_ context.Context, probe check.Probe) check.Outcome {
	if p := d.find(probe.Process); p == nil || d.w.Time.Sub(p.status.StartedAt) < 3*time.Second || p.getenv("BROKEN") != "" {
		return check.Outcome{Failure: "not listening"}
	}
	return check.Outcome{}
}

func serviceOf(name string, checked bool) string {
	lines := []string{fmt.Sprintf("name = %q", name), `port = "p"`, `provider = "nomad"`}
	if checked {
		lines = append(lines, block("check", `type = "tcp"`, `interval = "1s"`))
	}
	return block("service", lines...)
}

func listOf(service, mode string) string {
	lines := []string{fmt.Sprintf("change_mode = %q", mode)}
	if mode == "signal" {
		lines = append(lines, `change_signal = "SIGHUP"`)
	}
	return templateOf("local/list", fmt.Sprintf(`{{ range nomadService %q }}{{ .Port }} {{ end }}`, service), lines...)
}

var dynamicPort = block("network", `port "p" {}`)

func (w *world) listed(task string) int {
	return len(strings.Fields(w.Disk.Files["/data/alloc/"+task+"/local/list"]))
}

func TestTasksThatRestartForServiceListsComeToRest(t *testing.T) {
	for _, checked := range []bool{false, true} {
		peers := func(name string, count int, reads string) string {
			return groupOf(name, count, dynamicPort, taskOf("t", `shutdown_delay = "1s"`, serviceOf(name, checked), listOf(reads, "restart")))
		}
		for name, job := range map[string]string{
			"their own":    jobOf(peers("a", 3, "a")),
			"each other's": jobOf(peers("a", 3, "b"), peers("b", 3, "a")),
			"their group's": jobOf(groupOf("a", 3, dynamicPort, serviceOf("a", false),
				taskOf("t", listOf("a", "restart")), taskOf("u", serviceOf("u", checked), listOf("a", "restart")))),
		} {
			t.Run(fmt.Sprintf("%s, checked: %t", name, checked), func(t *testing.T) {
				w := newWorld(t, job)
				w.wait(time.Minute)
				must.SliceEmpty(t, w.log)
				must.Eq(t, 3, w.listed("j/a.0/t"))

				// A restart disturbs no one else, even if the engine dies in the middle.
				w.mark()
				w.Tasks.Ask(t.Context(), task.Request{Verb: task.Restart}, "j/a.1/t")
				for range 10 {
					w.wait(time.Second)
					w.crash()
					w.edit(job)
				}
				w.wait(time.Minute)
				must.Len(t, 2, w.log, must.Sprint(w.log))

				w.exit("j/a.1/t", 1)
				w.wait(2 * time.Minute)
				w.mark()
				w.wait(time.Minute)
				must.SliceEmpty(t, w.log)
				must.Eq(t, 3, w.listed("j/a.0/t"))
			})
		}
	}
}

func readersOf(web string) string {
	return jobOf(web, groupOf("proxy", 1, taskOf("t", listOf("web", "signal"))), groupOf("client", 1, taskOf("t", listOf("web", "restart"))))
}

func TestProxyLosesAnInstanceBeforeItStopsForAnyCause(t *testing.T) {
	job := func(count int) string {
		return readersOf(groupOf("web", count, dynamicPort, taskOf("t", `shutdown_delay = "2s"`, serviceOf("web", true))))
	}
	w := newWorld(t, job(2))
	w.Tasks.Ask(t.Context(), task.Request{Verb: task.Restart}, loop.Address("j/web.1/t"))
	w.wait(time.Minute)
	must.Eq(t, []string{"0s signal j/proxy.0/t", "2s stop j/web.1/t", "2s start j/web.1/t", "5s signal j/proxy.0/t"}, w.log)

	w.mark()
	w.edit(job(1))
	w.wait(time.Minute)
	must.SliceContainsAll(t, []string{"0s signal j/proxy.0/t", "0s stop j/client.0/t", "0s start j/client.0/t", "2s stop j/web.1/t"}, w.log)
	must.Eq(t, [2]int{1, 1}, [2]int{w.listed("j/proxy.0/t"), w.listed("j/client.0/t")})
}

func TestInstanceThatDoesNotComeBackFromARestartLeavesEveryList(t *testing.T) {
	job := func(env string) string {
		return readersOf(groupOf("web", 1, dynamicPort, `update { healthy_deadline = "1m" }`, taskOf("t", env, serviceOf("web", true))))
	}
	w := newWorld(t, job(""))
	w.edit(job(`env { BROKEN = "yes" }`))
	w.wait(time.Minute)
	must.Eq(t, [2]int{0, 1}, [2]int{w.listed("j/proxy.0/t"), w.listed("j/client.0/t")})
	announced := w.Env.Shared.List(shared.Services)
	must.Len(t, 1, announced)
	must.RegexMatch(t, regexp.MustCompile(`^\{"format":2,.*"restarting":true\}$`), string(announced[0].Value))
	w.wait(10 * time.Second)
	must.SliceEmpty(t, w.Env.Shared.List(shared.Services))
	must.Zero(t, w.listed("j/client.0/t"))
}
