package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestServicesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"service port", inGroup(app + httpPort() + block("service", `port = "htp" # here`)), `error: no port "htp" in a network block. Did you mean "http"?`},
		{"service task", inGroup(app + block("service", `task = "ap" # here`)), `error: no task "ap". Did you mean "app"?`},
		{"task of a task's service", inTask(block("service", `task = "other" # here`)), "warning: belongs to that task"},
	})
}

func TestGroupServicesFallToTasks(t *testing.T) {
	tasks := mustLoad(t, inGroup(`
network {
  port "http" {}
}
service {
  name = "${TASKGROUP}-api"
  port = "http"
  check_restart {
    limit           = 3
    ignore_warnings = true
  }
  check {
    type = "http"
    path = "health/${NOMAD_ALLOC_INDEX}"
    header { Accept = ["a"] }
  }
  check { type = "http" }
  check {
    type    = "script"
    task    = "side"
    command = "true"
  }
}
service { task = "b" }
`+taskBlock("a", "")+taskBlock("b", "")+taskBlock("side", `lifecycle { hook = "prestart" }`)), Options{}).Groups[0].Tasks

	var got [][]string
	for _, task := range tasks {
		var all []string
		for _, s := range mustResolve(t, task, testInstance).Services {
			all = append(all, s.Name)
			for _, c := range s.Checks {
				all = append(all, "check "+c.Name)
			}
		}
		got = append(got, all)
	}
	must.Eq(t, [][]string{{"web-api", "check http", "check http-2"}, {"web-api", "check http", "check http-2", "shop-web"}, {"web-api", "check script"}}, got)
	must.Eq(t, Check{
		Name: "http", Type: CheckHTTP, Port: "http", Interval: 10 * time.Second, Timeout: 2 * time.Second, Protocol: "http", Method: "GET",
		Path: "/health/2", Header: map[string][]string{"Accept": {"a"}}, RestartLimit: 3, RestartGrace: time.Second, IgnoreWarnings: true,
	}, mustResolve(t, tasks[0], testInstance).Services[0].Checks[0], withoutRanges)
}

func TestOnlyAServiceThatSpeaksOfConsulGetsANoteAboutIt(t *testing.T) {
	for body, want := range map[string]string{
		`tags = ["a"]`:                         "",
		`provider = "nomad"`:                   "",
		`provider = "consul"`:                  "only under `run --consul-register`. Without it these have no effect: service.provider.",
		`meta { a = 1 }`:                       "Without it these have no effect: service.meta.",
		"provider = \"nomad\"\nmeta { a = 1 }": "have no effect here: service.meta.",
		`provider = "etcd"`:                    `provider must be "consul" or "nomad".`,
	} {
		_, diags := loadText(inTask(block("service", body)), Options{})
		if want == "" {
			must.SliceEmpty(t, diags)
			continue
		}
		must.Len(t, 1, diags)
		must.StrContains(t, diags[0].Detail, want)
	}
}
