package graph

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// idleGraph returns a restored graph whose loop is never driven, so no node runs.
func idleGraph(t testing.TB) *Graph {
	t.Helper()
	g := New(resourcetest.New(t).Env, Config{DataDir: "/data", IssuerKeyTTL: 24 * time.Hour})
	must.NoError(t, g.Restore(t.Context()))
	return g
}

func loadJobs(t testing.TB, src string) Jobs {
	t.Helper()
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(src)})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	return Jobs{List: set.Jobs, Files: set.Files}
}

func readTestdata(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	must.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func apply(t testing.TB, g *Graph, src string) (tasks []*task.Definition) {
	t.Helper()
	must.NoError(t, g.Apply(loadJobs(t, src), true, func(all []*task.Definition) { tasks = all }))
	return tasks
}

// Stores hold these names and digests. If one changes, a plan shows an edit that nobody made.
func TestStoredSummariesKeepTheirNamesAndDigests(t *testing.T) {
	g := idleGraph(t)
	apply(t, g, readTestdata(t, "every.hcl"))
	set, err := summary.Load(g.env.Store)
	must.NoError(t, err)
	var got strings.Builder
	for _, owner := range slices.Sorted(maps.Keys(set)) {
		for _, ending := range slices.Sorted(maps.Keys(set[owner].Resources)) {
			fmt.Fprintf(&got, "%s%s\n", owner, ending)
			fields := set[owner].Resources[ending]
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				fmt.Fprintf(&got, "  %s %s = %s\n", fields[name].Digest, name, fields[name].Shown)
			}
		}
	}
	must.Eq(t, readTestdata(t, "every.summary"), got.String())
}

func TestEachInstanceIsSummarisedUnderItsOwnNames(t *testing.T) {
	g := idleGraph(t)
	apply(t, g, strings.Replace(readTestdata(t, "every.hcl"), `group "g" {`, "group \"g\" {\ncount = 2", 1))
	set, err := summary.Load(g.env.Store)
	must.NoError(t, err)
	must.MapContainsKey(t, set["j/g.0/t"].Resources, "/template.local/0.conf")
	must.MapContainsKey(t, set["j/g.1/t"].Resources, "/template.local/1.conf")
	must.MapNotContainsKey(t, set["j/g.1/t"].Resources, "/template.local/0.conf")
}

func TestEachInstanceHasItsOwnValueOfARunTimeVariableInItsConfig(t *testing.T) {
	const src = `job "j" {
  group "g" {
    count = 2
    task "t" {
      driver = "raw_exec"
      config {
        command = "run-${NOMAD_ALLOC_INDEX}"
      }
    }
  }
}`
	tasks := apply(t, idleGraph(t), src)
	must.Len(t, 2, tasks)
	for i, def := range tasks {
		must.StrContains(t, string(def.Config), fmt.Sprintf(`"run-%d"`, i))
	}
}

func TestInputsOfEveryKind(t *testing.T) {
	def := apply(t, idleGraph(t), readTestdata(t, "every.hcl"))[0]
	var got []string
	for _, in := range def.Inputs {
		var needs []string
		for _, address := range in.Inputs {
			needs = append(needs, def.Task.Shorten(address))
		}
		needs = slices.Compact(slices.Sorted(slices.Values(needs)))
		got = append(got, fmt.Sprintf("%s %s mode=%s files=%d env=%t:%s needs=%s", in.Kind, def.Task.Shorten(in.Address), in.Change.Mode, len(in.Paths), in.InEnv, in.EnvName, needs))
	}
	must.Eq(t, []string{
		"identity identity.api mode=restart files=1 env=true:NOMAD_TOKEN_api needs=[issuer.ES256]",
		"identity identity.vault_default mode= files=0 env=false: needs=[issuer.RS256]",
		"certificate certificate.tls mode=signal files=6 env=false: needs=[signer.ca signer.default]",
		"ca_bundle ca_bundle.roots mode= files=1 env=false: needs=[signer.ca]",
		"vault vault mode= files=0 env=false: needs=[identity.vault_default]", // the task never sees it, so its restart is dropped
		"registry_auth registry_auth.hub mode= files=1 env=false: needs=[identity.api]",
		"template template.local/0.conf mode=script files=1 env=false: needs=[]",
		"template template.secrets/env mode= files=1 env=true: needs=[]",
	}, got)
	must.Len(t, 1, def.Checks)
}

func portsJob(count int, ports string) string {
	return fmt.Sprintf("job \"j\" {\ngroup \"g\" {\ncount = %d\nnetwork {\n%s\n}\ntask \"t\" { driver = \"d\" }\n}\n}", count, ports)
}

func TestInstancesKeepTheirIDsAndPortsThroughAnEdit(t *testing.T) {
	g := idleGraph(t)
	before := apply(t, g, portsJob(2, `port "a" {}`))
	after := apply(t, g, portsJob(3, "port \"b\" {}\nport \"a\" {}"))
	ports := map[int]bool{}
	for i, def := range after {
		now := def.Task.Instance
		ports[now.Ports["a"]], ports[now.Ports["b"]] = true, true
		if i < len(before) {
			must.Eq(t, before[i].Task.Instance.AllocID, now.AllocID)
			must.Eq(t, before[i].Task.Instance.Ports["a"], now.Ports["a"])
		}
	}
	must.MapLen(t, 6, ports)
}

func TestRefusedJobStoresNothing(t *testing.T) {
	g := idleGraph(t)
	g.env.PortIsFree = func(int) bool { return false }
	must.ErrorContains(t, g.Apply(loadJobs(t, portsJob(1, `port "a" {}`)), true, nil), `no port is free from 20000 to 31999 for "a"`)
	keys, err := g.env.Store.Keys("")
	must.NoError(t, err)
	must.SliceNotContains(t, keys, runKey)
	must.SliceNotContains(t, keys, allocPrefix+"j/g.0")
}

func BenchmarkCompile(b *testing.B) {
	jobs := loadJobs(b, `job "j" {
  group "g" {
    count = 1000
    task "t" {
      driver = "d"
      identity "api" { file = true }
      certificate "tls" { dns_names = ["web.test"] }
      template {
        data        = "x"
        destination = "local/conf"
      }
    }
  }
}`)
	g := idleGraph(b)
	for b.Loop() {
		c, err := g.newCompiler(jobs, true)
		must.NoError(b, err)
		must.NoError(b, c.compile())
	}
}
