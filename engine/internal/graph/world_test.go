package graph

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/zclconf/go-cty/cty"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// world runs a real graph on a model driver, with a clock that only the test moves.
type world struct {
	*resourcetest.World
	*Graph
	t *testing.T

	processes []*process
	watches   map[loop.Address]bool
	passes    map[loop.Address]int
	forgotten []loop.Address

	// log has each start and stop since mark, with the time since then.
	log    []string
	marked time.Time

	// onStart and onStop, if set, are called in the middle of those calls to the driver.
	onStart, onStop func(task string)

	// startErr, if set, is the driver's answer to each start.
	startErr error
}

// process is one of the model driver's. With RUNS in its environment, it ends well after so long.
type process struct {
	id, task string
	env      []string
	status   driver.Status
	endsAt   time.Time
}

type modelDisk struct{ *resourcetest.Disk }

func (modelDisk) Admit(taskdir.Dir, taskdir.Process, []taskdir.Files) error { return nil }
func (modelDisk) DropSecrets(taskdir.Dir) error                             { return nil }
func (modelDisk) Stage(taskdir.Dir, taskdir.File) (string, func(), error) {
	return "", func() {}, nil
}

func newWorld(t *testing.T, src string) *world {
	t.Helper()
	return newWorldOn(t, new(store.Memory), src)
}

func newWorldOn(t *testing.T, backend store.Backend, src string) *world {
	t.Helper()
	w := &world{World: resourcetest.New(t), t: t}
	var err error
	w.Env.Store, err = store.Open(backend, store.Key{})
	must.NoError(t, err)
	w.Env.Files, w.Env.IssuerURL = modelDisk{w.Disk}, "https://issuer.test"
	w.Env.Watch = func(address loop.Address, paths ...string) {
		if w.watches[address] = true; len(paths) == 0 {
			delete(w.watches, address)
		}
	}
	w.crash()
	w.edit(src)
	w.wait(time.Minute)
	w.mark()
	return w
}

// crash replaces the engine by one that has yet to be given its jobs.
func (w *world) crash() {
	w.t.Helper()
	w.watches, w.passes = map[loop.Address]bool{}, map[loop.Address]int{}
	w.Graph = New(w.Env, Config{
		DataDir: "/data", BootID: "boot", IssuerKeyTTL: 24 * time.Hour, Driver: func(string) task.Driver { return modelDriver{w} },
		Prober: modelDriver{w},
		OnPass: func(address loop.Address) {
			w.passes[address]++
			must.Less(w.t, 5000, w.passes[address], must.Sprintf("%s spins", address))
		},
		OnForget: func(task loop.Address) { w.forgotten = append(w.forgotten, task) },
	})
	var err error
	w.Env.Shared, err = shared.OpenEmbedded(w.Env.Store, w.Graph.Loop.Poke)
	must.NoError(w.t, err)
	must.NoError(w.t, w.Restore(w.t.Context()))
}

func (w *world) try(src string, prune bool) error {
	w.t.Helper()
	jobs := loadJobs(w.t, src)
	jobs.Drivers = map[string]DriverInfo{}
	for _, name := range []string{"d", "other"} {
		if strings.Contains(src, fmt.Sprintf("driver = %q", name)) {
			jobs.Drivers[name] = DriverInfo{Schema: jobspec.Schema{Type: cty.ObjectWithOptionalAttrs(map[string]cty.Type{name: cty.String}, []string{name})}}
		}
	}
	return w.Apply(jobs, prune, nil)
}

func (w *world) edit(src string) {
	w.t.Helper()
	must.NoError(w.t, w.try(src, false))
}

func (w *world) mark() { w.log, w.marked, w.Events = nil, w.Time, nil }

func (w *world) note(verb, task string) {
	w.log = append(w.log, fmt.Sprintf("%s %s %s", w.Time.Sub(w.marked).Round(time.Second), verb, task))
}

// wait lets time pass.
func (w *world) wait(d time.Duration) {
	for end := w.Time.Add(d); ; {
		next := w.Graph.Loop.Drain(w.t.Context())
		if !w.Time.Before(end) {
			return
		}
		if next.IsZero() || next.After(end) {
			next = end
		}
		for _, p := range w.processes {
			if p.status.Exit == nil && !p.endsAt.IsZero() && p.endsAt.Before(next) {
				next = p.endsAt
			}
		}
		w.Time = next
		for _, p := range w.processes {
			if p.status.Exit == nil && p.endsAt.Equal(next) {
				w.exit(p.task, 0)
			}
		}
	}
}

// process returns a task's running process, or nil.
func (w *world) process(task string) *process {
	if i := slices.IndexFunc(w.processes, func(p *process) bool { return p.task == task && p.status.Exit == nil }); i >= 0 {
		return w.processes[i]
	}
	return nil
}

func (w *world) exit(task string, code int) {
	p := w.process(task)
	p.status.Exit = &driver.Exit{Code: code, At: w.Time}
	w.note("exit", task)
	w.Tasks.Changed("d", p.id)
}

func (w *world) idle() bool {
	select {
	case <-w.Tasks.Idle():
		return true
	default:
		return false
	}
}

func (w *world) told(typ event.Type) (addresses []string) {
	for _, e := range w.Events {
		if e.Type == typ {
			addresses = append(addresses, string(e.Address))
		}
	}
	return addresses
}

// traces lists all that the engine keeps whose name has part in it.
func (w *world) traces(part string) (found []string) {
	w.t.Helper()
	keys, err := w.Env.Store.Keys("")
	must.NoError(w.t, err)
	add := func(where, name string) {
		if strings.Contains(name, part) {
			found = append(found, where+" "+name)
		}
	}
	for _, key := range keys {
		add("record", key)
	}
	for _, v := range w.Graph.Loop.Views() {
		add("node", string(v.Address))
	}
	for path := range w.Disk.Files {
		add("file", path)
	}
	for address := range w.watches {
		add("watch", string(address))
	}
	for _, p := range w.processes {
		add("process", p.task)
	}
	for _, address := range w.Tasks.Known() {
		add("task", string(address))
	}
	return found
}

type modelDriver struct{ w *world }

func (d modelDriver) find(id string) *process {
	if i := slices.IndexFunc(d.w.processes, func(p *process) bool { return p.id == id }); i >= 0 {
		return d.w.processes[i]
	}
	return nil
}

func (d modelDriver) Start(_ context.Context, t driver.Task) (driver.Status, error) {
	if d.w.startErr != nil {
		return driver.Status{}, d.w.startErr
	}
	w := d.w
	if w.onStart != nil {
		w.onStart(t.Name)
	}
	must.Nil(w.t, w.process(t.Name), must.Sprintf("two copies of %s", t.Name))
	p := &process{id: t.ID, task: t.Name, env: t.Env, status: driver.Status{PID: 1, StartedAt: w.Time}}
	if runs, err := time.ParseDuration(p.getenv("RUNS")); err == nil {
		p.endsAt = w.Time.Add(runs)
	}
	w.processes = append(w.processes, p)
	w.note("start", t.Name)
	return p.status, nil
}

func (p *process) getenv(name string) string {
	for _, pair := range p.env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (d modelDriver) Recover(_ context.Context, id string, _ []byte) (driver.Status, error) {
	if p := d.find(id); p != nil {
		return p.status, nil
	}
	return driver.Status{}, driver.ErrGone
}

func (d modelDriver) Stop(_ context.Context, id, signal string, _ time.Duration) error {
	if p := d.find(id); p.status.Exit == nil {
		if d.w.onStop != nil {
			d.w.onStop(p.task)
		}
		p.status.Exit = &driver.Exit{Code: -1, Signal: signal, At: d.w.Time}
		d.w.note("stop", p.task)
	}
	return nil
}

func (d modelDriver) Forget(_ context.Context, id string) error {
	d.w.processes = slices.DeleteFunc(d.w.processes, func(p *process) bool { return p.id == id })
	return nil
}

func (d modelDriver) Signal(_ context.Context, id, _ string) error {
	d.w.note("signal", d.find(id).task)
	return nil
}

func (modelDriver) Script(context.Context, string, []string, time.Duration) (driver.ScriptResult, error) {
	return driver.ScriptResult{}, nil
}

func block(header string, lines ...string) string {
	return header + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

func jobOf(groups ...string) string { return block(`job "j"`, groups...) }

func groupOf(name string, count int, lines ...string) string {
	return block(fmt.Sprintf("group %q", name), append(lines, fmt.Sprintf("count = %d", count))...)
}

func taskOf(name string, lines ...string) string {
	return block(fmt.Sprintf("task %q", name), append(lines, `driver = "d"`)...)
}

func hook(name string, sidecar bool) string {
	return block("lifecycle", fmt.Sprintf("hook = %q\nsidecar = %t", name, sidecar))
}

func templateOf(destination, text string, lines ...string) string {
	return block("template", append(lines, fmt.Sprintf("destination = %q\ndata = %q", destination, text))...)
}
