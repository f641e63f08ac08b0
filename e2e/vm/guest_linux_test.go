package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const (
	jobFile  = "/etc/reconcile/jobs/job.hcl"
	unitFile = "/etc/systemd/system/reconcile.service"
)

// guest is a machine in the hands of one test.
type guest struct {
	*machine
	t *testing.T
}

// shared is the machine that the tests with systemd use in turn, as a boot is slow.
var shared *machine

var buildRelease = sync.OnceValues(func() (string, error) {
	return servers.BuildRelease(filepath.Join(work, "release"), forGuest...)
})

func dropShared() {
	if shared != nil {
		shared.discard()
		shared = nil
	}
}

// newGuest returns a guest that runs systemd, and has the example unit but no job and no
// data directory. Only the test that follows a failure gets a new machine.
func newGuest(t *testing.T) *guest {
	t.Helper()
	if shared == nil {
		m := newMachine(t)
		released, err := buildRelease()
		must.NoError(t, err)
		m.add(t, released, "/opt/released")
		m.add(t, filepath.Join(work, "reconcile"), "/opt/reconcile")
		m.boot(t, withSystemd)
		shared = m
	}
	g := &guest{shared, t}
	t.Cleanup(func() {
		if !t.Failed() {
			_, err := g.try(`systemctl stop reconcile nginx
				rm -rf /var/lib/reconcile /run/reconcile /etc/reconcile /etc/nginx/tls /etc/systemd/system/{,*.wants/}reconcile*`)
			if err == nil {
				return
			}
			t.Error(err)
		}
		output, _ := g.try("reconcile status || true; journalctl --no-hostname --lines 80 -t systemd -t reconcile -t nginx")
		t.Log(output, "\n", g.console())
		dropShared()
	})
	g.installUnit()
	return g
}

func (g *guest) installUnit() {
	g.t.Helper()
	for _, name := range []string{"reconcile.service", "reconcile-tasks.service"} {
		unit, err := os.ReadFile("../../examples/systemd/" + name)
		must.NoError(g.t, err)
		g.write(filepath.Join(filepath.Dir(unitFile), name), string(unit))
	}
}

// overrideUnit adds settings to the unit's Service section, before [guest.start].
func (g *guest) overrideUnit(settings string) {
	g.t.Helper()
	g.write(unitFile+".d/test.conf", "[Service]\n"+settings+"\n")
}

// try runs a script as root, and returns its output without the white space around it.
func (g *guest) try(script string) (string, error) { return g.run(Script{Text: script}) }

// sh runs a script that must succeed.
func (g *guest) sh(script string) string {
	g.t.Helper()
	output, err := g.try(script)
	must.NoError(g.t, err)
	return output
}

// refused runs a script that must fail, saying why.
func (g *guest) refused(script, why string) {
	g.t.Helper()
	output, err := g.try("exec 2>&1\n" + script)
	must.Error(g.t, err, must.Sprint(script))
	must.StrContains(g.t, output, why)
}

func writing(path, text string) Script {
	return Script{Text: fmt.Sprintf("mkdir -p %s; cat >%s", filepath.Dir(path), path), Stdin: text}
}

func (g *guest) write(path, text string) {
	g.t.Helper()
	_, err := g.run(writing(path, text))
	must.NoError(g.t, err)
}

// eventually waits until check returns no error.
func (g *guest) eventually(check func() error) {
	g.t.Helper()
	for deadline := time.Now().Add(patience / 2); ; time.Sleep(time.Second) {
		err := check()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			g.t.Fatal("gave up waiting: ", err)
		}
	}
}

// until waits until a script succeeds, and prints what is wanted.
func (g *guest) until(script, want string) {
	g.t.Helper()
	g.eventually(func() error {
		got, err := g.try(script)
		if err == nil && got != want {
			err = fmt.Errorf("%s\nprints %q, not %q", script, got, want)
		}
		return err
	})
}

// status is the state of each resource, by address.
type status map[string]api.Resource

// await waits until the engine's status meets a condition.
func (g *guest) await(what string, condition func(status) bool) (s status) {
	g.t.Helper()
	g.eventually(func() error {
		output, err := g.try("reconcile status --json")
		if err != nil {
			return err
		}
		var all api.Status
		must.NoError(g.t, json.Unmarshal([]byte(output), &all))
		s = status{}
		for _, r := range all.Resources {
			s[r.Address] = r
		}
		if !condition(s) {
			return fmt.Errorf("until %s:\n%s", what, output)
		}
		return nil
	})
	return s
}

// settle waits until nothing is pending, owed or in trouble.
func (g *guest) settle() status {
	g.t.Helper()
	return g.await("all has settled", func(s status) bool {
		for _, r := range s {
			if r.Troubled() || r.State == api.Pending || r.Stopping || len(r.Owed) > 0 {
				return false
			}
		}
		return len(s) > 0
	})
}

// pids returns the process of each task that runs.
func (s status) pids() map[string]int {
	pids := map[string]int{}
	for address, r := range s {
		if r.State == api.Running {
			pids[address] = r.PID
		}
	}
	return pids
}

// launch runs a job under the example unit, with the variable that [value] reads.
func (g *guest) launch(job string) {
	g.t.Helper()
	g.write(jobFile, job)
	g.sh("reconcile var put app value=one; systemctl enable --now --quiet reconcile")
}

// start launches a job, and waits until it has settled.
func (g *guest) start(job string) status {
	g.t.Helper()
	g.launch(job)
	return g.settle()
}

func (g *guest) property(unit, name string) string {
	g.t.Helper()
	return g.sh("systemctl show --value --property " + name + " " + unit)
}

// group returns a job with one group, whose tasks have the addresses j/g.0/NAME.
func group(body ...string) string {
	return "job \"j\" {\ngroup \"g\" {\n" + strings.Join(body, "\n") + "\n}\n}\n"
}

// witness returns a task that runs testdata/witness. A task with a hook but no sidecar
// should pass it "once".
func witness(name, driver, body string, args ...string) string {
	config := `command = "/usr/local/bin/witness"`
	if driver == "docker" {
		config += "\nimage = \"" + dockerImage + `"`
	}
	list, _ := json.Marshal(append([]string{}, args...)) // strings always encode
	return fmt.Sprintf("task %q {\ndriver = %q\nkill_timeout = \"30s\"\nconfig {\n%s\nargs = %s\n}\n%s\n}", name, driver, config, list, body)
}

// value is a template whose content a witness notes when it is signalled.
const value = `
template {
  data        = "{{ with nomadVar \"app\" }}{{ .value }}{{ end }}"
  destination = "local/value"
  change_mode = "signal"
}
`

const (
	sidecar = "lifecycle {\nhook = \"prestart\"\nsidecar = true\n}\n"
	journal = "/var/lib/reconcile/alloc/j/g.0/alloc/notes/journal"
)

// noted waits until the witnesses have noted exactly these lines since the last call, in
// any order. It returns them in the order in which they came.
func (g *guest) noted(want ...string) (got []string) {
	g.t.Helper()
	g.eventually(func() error {
		text, err := g.try("cat " + journal)
		if got = strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }); err == nil && len(got) < len(want) {
			err = fmt.Errorf("the tasks have noted %q, not %q", got, want)
		}
		return err
	})
	must.Eq(g.t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
	g.sh("truncate --size 0 " + journal)
	return got
}

// notedInOrder is [guest.noted] for lines whose order matters.
func (g *guest) notedInOrder(want ...string) {
	g.t.Helper()
	must.Eq(g.t, want, g.noted(want...))
}
