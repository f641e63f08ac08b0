package graph

import (
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/plugins/driver"
)

func TestWhatTheOperatorGivesIsChecked(t *testing.T) {
	abs, err := filepath.Abs("a=b")
	must.NoError(t, err)
	h, err := NewHost(netip.MustParseAddr("127.0.0.1"), []string{"db=a=b"}, false)
	must.NoError(t, err)
	must.Eq(t, Host{Volumes: map[string]string{"db": abs}}, h)

	for want, volumes := range map[string][]string{"is not NAME=DIR": {"/srv/db"}, "given twice": {"a=/x", "a=/y"}} {
		_, err := NewHost(netip.Addr{}, volumes, false)
		must.ErrorContains(t, err, want)
	}
	_, err = NewHost(netip.IPv4Unspecified(), nil, false)
	must.ErrorContains(t, err, "cannot be advertised")
}

func TestOnlyWrittenAmountsAreLimits(t *testing.T) {
	for amounts, want := range map[string]driver.Limits{
		"":                             {},
		"cpu = 500":                    {CPUShares: 500},
		"memory = 64":                  {MemoryBytes: 64 << 20},
		"memory = 64\nmemory_max = 96": {MemoryBytes: 96 << 20, ReservedMemoryBytes: 64 << 20},
		"memory = 64\nmemory_max = -1": {ReservedMemoryBytes: 64 << 20},
		"cores = 9":                    {CPUs: []int{2, 3}},
	} {
		g, job := idleGraph(t), jobOf(taskOf("t", block("resources", amounts)))
		g.config.CPUs = []int{2, 3}
		must.Eq(t, want, apply(t, g, job)[0].Limits, must.Sprint(amounts))
		g.config.Host.NoLimits = true
		must.True(t, apply(t, g, job)[0].Limits.IsZero())
	}
}

func TestTasksAreSpreadOverTheCPUsAndKeepTheirs(t *testing.T) {
	g := idleGraph(t)
	g.config.CPUs = []int{0, 1, 2}
	cpus := func(groups ...string) map[string][]int {
		got := map[string][]int{}
		for _, def := range apply(t, g, jobOf(groups...)) {
			got[string(def.Task.Address)] = def.Limits.CPUs
		}
		return got
	}
	pinned := taskOf("t", block("resources", "cores = 1"))
	must.Eq(t, map[string][]int{"j/b.0/t": {0}, "j/b.1/t": {1}}, cpus(groupOf("b", 2, pinned)))
	must.Eq(t, map[string][]int{"j/a.0/t": {2}, "j/b.0/t": {0}, "j/b.1/t": {1}}, cpus(groupOf("a", 1, pinned), groupOf("b", 2, pinned)))
}

func TestAVolumeIsWhereTheOperatorSaysOrElseInTheDataDirectory(t *testing.T) {
	g := idleGraph(t)
	g.config.Host.Volumes = map[string]string{"db[0]": "/srv/db"}
	defs := apply(t, g, jobOf(groupOf("g", 2, block(`volume "v"`, `source = "db"`, "per_alloc = true"),
		taskOf("t", block("volume_mount", `volume = "v"`, `destination = "/v"`)))))
	must.Eq(t, map[string]task.Volume{"db[0]": {Path: "/srv/db"}}, defs[0].Volumes)
	must.Eq(t, map[string]task.Volume{"db[1]": {Path: filepath.FromSlash("/data/volumes/db[1]"), Ours: true}}, defs[1].Volumes)
}

func TestAnEditOfResourcesRestartsATaskAndNoLimitsDoesNot(t *testing.T) {
	job := func(amount string) string { return jobOf(groupOf("g", 1, taskOf("t", block("resources", amount)))) }
	w := newWorld(t, job("memory = 64"))
	w.crash()
	w.config.Host.NoLimits = true
	w.edit(job("memory = 64"))
	w.wait(time.Minute)
	must.SliceEmpty(t, w.log)

	w.mark()
	w.edit(job("memory = 128"))
	w.wait(time.Minute)
	must.Eq(t, []string{"0s stop j/g.0/t", "0s start j/g.0/t"}, w.log)
}
