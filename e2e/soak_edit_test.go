package e2e

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	bolt "go.etcd.io/bbolt"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// editSoak is a site whose job is edited at random, under one engine and one driver.
type editSoak struct {
	*site
	rng    *rand.Rand
	engine *run
	listen string
	groups []editedGroup

	// serial is in each new name. None is used twice, so that whatever is kept by name adds up.
	serial int

	paused                     sync.WaitGroup
	enginePauses, driverPauses int
}

type editedGroup struct {
	name  string
	count int
	tasks []editedTask // the first is a main task
}

type editedTask struct {
	name, lifecycle string
	env, text       int
}

const (
	asSidecar  = "lifecycle {\nhook = \"prestart\"\nsidecar = true\n}"
	asPoststop = `lifecycle { hook = "poststop" }`

	// steadyTask is in a group that no edit touches.
	steadyTask = "j/steady.0/t"
)

func TestSoakOfEdits(t *testing.T) {
	t.Parallel()
	rounds, editsPerRound := 2, 8
	if *soakInFull {
		rounds, editsPerRound = 8, 250
	}
	began, seed := time.Now(), rand.Uint64()
	t.Log("seed", seed)
	s := &editSoak{site: newSite(t), listen: servers.FreeAddress(t), rng: rand.New(rand.NewPCG(seed, 0))}
	t.Cleanup(s.paused.Wait)
	s.reset()
	s.engine = s.start("run", "job.hcl", "--listen", s.listen)
	steady, driver := s.converge()[steadyTask].PID, s.driverPID("raw_exec")

	var first, last editUsage
	for round := range rounds {
		for i := range editsPerRound {
			if i%50 == 3 {
				s.pause([]int{s.engine.cmd.Process.Pid, driver}[(round+i/50)%2], driver)
			}
			// Most edits land on the stops and starts of the last.
			if s.edit(); s.rng.IntN(10) == 0 {
				s.converge()
			}
		}
		s.converge()
		s.paused.Wait()
		s.reset()
		s.do("reload")
		must.Eq(t, steady, s.converge()[steadyTask].PID, must.Sprint("the task that no edit touched"))
		// The first round warms the heaps up.
		if last = s.measure(driver); round == 0 {
			first = last
		}
		t.Logf("after %d edits: %+v", (round+1)*editsPerRound, last)
		must.Eq(t, first.editCounts, last.editCounts)
	}
	must.LessEq(t, first.engine.fds+4, last.engine.fds, must.Sprint("the engine's descriptors, with room for calls under way"))
	must.LessEq(t, first.driver.fds+4, last.driver.fds, must.Sprint("the driver's descriptors"))
	if *soakInFull {
		must.LessEq(t, first.heapKiB+128, last.heapKiB, must.Sprint("the engine's heap"))
		must.LessEq(t, first.engine.kib*3/2, last.engine.kib, must.Sprint("the engine's memory"))
		must.LessEq(t, first.driver.kib*3/2, last.driver.kib, must.Sprint("the driver's memory"))
	}
	s.do("stop")
	must.Eq(t, 0, s.engine.wait())
	s.eventually("no process is left", func() bool { return len(s.processes()) == 0 })
	t.Logf("in %s: %d edits, %d starts, %d pauses of the engine, %d of the driver", time.Since(began).Round(time.Second),
		rounds*editsPerRound, s.engine.count("started "), s.enginePauses, s.driverPauses)
}

func (s *editSoak) name(prefix string) string {
	s.serial++
	return fmt.Sprint(prefix, s.serial)
}

// reset writes a job that is always of the same size.
func (s *editSoak) reset() {
	s.groups = []editedGroup{
		{"steady", 1, []editedTask{{name: "t"}}},
		{s.name("g"), 2, []editedTask{{name: s.name("t")}, {name: s.name("t"), lifecycle: asSidecar}, {name: s.name("t"), lifecycle: asPoststop}}},
	}
	s.writeJob()
}

func (s *editSoak) edit() {
	at := 1 + s.rng.IntN(len(s.groups)-1)
	g := &s.groups[at]
	i := s.rng.IntN(len(g.tasks))
	switch s.rng.IntN(7) {
	case 0:
		g.count = (g.count + 1 + s.rng.IntN(2)) % 3
	case 1:
		g.name = s.name("g")
	case 2:
		g.tasks[i].name = s.name("t")
	case 3:
		if i > 0 {
			g.tasks = slices.Delete(g.tasks, i, i+1)
		} else if added := (editedTask{name: s.name("t"), lifecycle: []string{"", asSidecar, asPoststop}[s.rng.IntN(3)]}); len(g.tasks) < 3 {
			g.tasks = append(g.tasks, added)
		} else {
			g.tasks[2] = added
		}
	case 4:
		if len(s.groups) > 2 {
			s.groups = slices.Delete(s.groups, at, at+1)
		} else {
			s.groups = append(s.groups, editedGroup{s.name("g"), 1, []editedTask{{name: s.name("t")}}})
		}
	case 5:
		g.tasks[i].text++
	case 6:
		g.tasks[i].env++
	}
	s.writeJob()
	s.do("reload")
}

func (s *editSoak) writeJob() {
	var job strings.Builder
	for _, g := range s.groups {
		fmt.Fprintf(&job, "group %q {\ncount = %d\nupdate { min_healthy_time = \"1ms\" }\nnetwork {\nport \"p\" {}\n}\n", g.name, g.count)
		for _, t := range g.tasks {
			// Each task reads a file in a folder of its own, which takes a watch.
			source, config := filepath.Join("sources", t.name, "value"), "command = \"sleep\"\nargs = [\"infinity\"]"
			if s.read(source) == "" {
				s.write(source, t.name)
			}
			if t.lifecycle == asPoststop {
				config = `command = "true"`
			}
			fmt.Fprintf(&job, `task %[1]q {
  driver         = "raw_exec"
  shutdown_delay = "10ms"
  %[2]s
  config {
    %[3]s
  }
  env { EDITED = "${NOMAD_GROUP_NAME}.${NOMAD_ALLOC_INDEX}/%[1]s@%[4]d" }
  service {
    name = %[1]q
    port = "p"
  }
  certificate "tls" {
    signer    = "ca"
    dns_names = ["localhost"]
  }
  template {
    destination = "local/value"
    change_mode = "restart"
    data        = %[5]q
  }
}
`, t.name, t.lifecycle, config, t.env, fmt.Sprintf("%d {{ file %q }}", t.text, s.path(source)))
		}
		job.WriteString("}\n")
	}
	s.write("job.hcl", "job \"j\" {\nsigner \"ca\" {}\n"+job.String()+"}\n")
}

// pause sends SIGSTOP, and SIGCONT a little later. The edits go on meanwhile.
func (s *editSoak) pause(pid, driver int) {
	s.paused.Wait()
	if pid == driver {
		s.driverPauses++
	} else {
		s.enginePauses++
	}
	longest := 800 * time.Millisecond
	if *soakInFull {
		longest = 12 * time.Second >> s.rng.IntN(5)
	}
	must.Positive(s.t, pid)
	must.NoError(s.t, syscall.Kill(pid, syscall.SIGSTOP))
	s.paused.Add(1)
	time.AfterFunc(longest/2+time.Duration(s.rng.Int64N(int64(longest/2))), func() {
		defer s.paused.Done()
		_ = syscall.Kill(pid, syscall.SIGCONT) // if it has died, the test finds out
	})
}

var editedVariable = regexp.MustCompile("\x00EDITED=([^\x00]*)")

// converge waits until the job's tasks, and no others, have one current process each.
func (s *editSoak) converge() (status map[string]api.Resource) {
	tasks := map[string]editedTask{}
	var want []string
	for _, g := range s.groups {
		for index := range g.count {
			for _, t := range g.tasks {
				name := fmt.Sprintf("%s.%d/%s", g.name, index, t.name)
				if tasks["j/"+name] = t; t.lifecycle != asPoststop {
					want = append(want, fmt.Sprint(name, "@", t.env))
				}
			}
		}
	}
	slices.Sort(want)
	s.eventually(fmt.Sprint("the processes are ", want), func() bool {
		status = s.status()
		for address, r := range status {
			if _, wanted := tasks[address]; r.Kind == "task" && !wanted {
				return false
			}
		}
		for address, t := range tasks {
			r := status[address]
			if t.lifecycle != asPoststop && (r.State != api.Running || r.Troubled() || len(r.Owed) > 0 ||
				s.read(s.taskPath(address, "local/value")) != fmt.Sprint(t.text, " ", t.name)) {
				return false
			}
		}
		var have []string
		for _, pid := range s.processes() {
			environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // it may have just ended
			if match := editedVariable.FindStringSubmatch("\x00" + string(environ)); match != nil {
				have = append(have, match[1])
			}
		}
		slices.Sort(have)
		return slices.Equal(want, have)
	})
	return status
}

type editUsage struct {
	editCounts
	engine, driver soakUsage
	heapKiB        int
}

// editCounts is what must be exactly the same whenever the job is of the same size.
type editCounts struct{ Records, Files, Watches int }

// measure waits until two counts in a row agree, as the clearing up follows a task's end.
func (s *editSoak) measure(driver int) (u editUsage) {
	engine := s.engine.cmd.Process.Pid
	s.eventually("the counts stand still", func() bool {
		before := u.editCounts
		u.engine, u.driver = s.usage(engine), s.usage(driver)
		u.editCounts = editCounts{s.records(), s.files(), s.watches(engine) + s.watches(driver)}
		return u.editCounts == before
	})
	if *soakInFull {
		u.heapKiB = s.heap() >> 10
	}
	return u
}

// records counts those in a copy of the store, as the engine has the store locked.
func (s *editSoak) records() (n int) {
	var text string
	s.eventually("the store stands still", func() bool {
		before := text
		text = s.read(".reconcile/store.db")
		return text == before
	})
	s.write("copy.db", text)
	db, err := bolt.Open(s.path("copy.db"), 0o600, &bolt.Options{ReadOnly: true})
	must.NoError(s.t, err)
	defer db.Close()
	must.NoError(s.t, db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(_ []byte, b *bolt.Bucket) error { n += b.Stats().KeyN; return nil })
	}))
	return n
}

// files counts what is in the data directory. The logs and folders of tasks are left
// out, as they are the user's to delete, but not the secrets in them.
func (s *editSoak) files() (n int) {
	must.NoError(s.t, filepath.WalkDir(s.path(".reconcile"), func(path string, entry fs.DirEntry, _ error) error {
		if users := strings.Contains(path, "/.reconcile/alloc/") || strings.Contains(path, "/.reconcile/logs/"); !users || (!entry.IsDir() && strings.Contains(path, "/secrets/")) {
			n++
		}
		return nil
	}))
	return n
}

func (s *editSoak) watches(pid int) (n int) {
	infos, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	must.NoError(s.t, err)
	for _, path := range infos {
		info, _ := os.ReadFile(path) // it may have just been closed
		n += strings.Count(string(info), "inotify wd:")
	}
	return n
}

// heap returns the bytes of the engine's live heap, at rest. The engine collects a second after
// a burst of events, which reloads that change nothing supply.
func (s *editSoak) heap() int {
	metric := func(name string) (value float64) {
		_, rest, _ := strings.Cut(vaultGet("http://"+s.listen+"/metrics"), "\n"+name+" ")
		_, err := fmt.Sscan(rest, &value)
		must.NoError(s.t, err, must.Sprint(name))
		return value
	}
	growth := 1 + metric("go_gc_gogc_percent")/100
	s.eventually("the engine has collected at rest", func() bool {
		for range 100 {
			s.do("reload")
		}
		rest := time.Now().Add(500 * time.Millisecond)
		time.Sleep(3 * time.Second) // a scrape would stir the heap
		return metric("go_memstats_last_gc_time_seconds") > float64(rest.UnixMilli())/1000
	})
	// The collector's next goal follows from what it found alive, stacks and globals included.
	return int(metric("go_memstats_next_gc_bytes") / growth)
}
