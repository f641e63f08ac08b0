package sim

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/kinds/confirm"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// A host has one service that others start, and an external task for it. It is a world of its
// own, as no promise about a process that the engine starts and stops holds for this one.

const (
	hostCertificate = "j/g.0/svc/certificate.site"

	hostConfigPath = "/etc/svc/config"
	hostLeafPath   = "/etc/svc/tls/tls.crt"
	hostRootsPath  = "/etc/svc/tls/ca.crt"

	hostTimeout = 20 * time.Second
)

// hostJob is what differs between the jobs of a host.
type hostJob struct {
	config, certificate, onFailure string
	revision                       int
}

func (j hostJob) mayRestart() bool {
	return slices.Contains([]string{j.config, j.certificate, j.onFailure}, "restart")
}

// hostJobs spares the histories the parsing.
var hostJobs = map[hostJob]graph.Jobs{}

func (j hostJob) load() (graph.Jobs, error) {
	if jobs, ok := hostJobs[j]; ok {
		return jobs, nil
	}
	change := func(mode string) string {
		if mode == "script" {
			return "change_mode {\nmode = \"script\"\ncommand = \"reload\"\n}"
		}
		return fmt.Sprintf("change_mode = %q", mode)
	}
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(fmt.Sprintf(`job "j" {
group "g" {
task "svc" {
driver = %q
env { revision = %d }
template {
  destination = "local/config"
  data = %q
  install { path = %q }
  %s
}
certificate "site" {
  ttl = "30m"
  install { path = %q }
  confirm {
    address = "127.0.0.1:443"
    timeout = %q
    on_failure = %q
  }
  %s
}
}
}
}`, driverName, j.revision, fmt.Sprintf("{{ file %q }}", sourceDir.Abs("value")), hostConfigPath, change(j.config),
		path.Dir(hostLeafPath), hostTimeout, j.onFailure, change(j.certificate)))})
	if diags.HasErrors() {
		return graph.Jobs{}, diags
	}
	info := graph.DriverInfo{}
	info.Capabilities.External = true
	hostJobs[j] = graph.Jobs{List: set.Jobs, Drivers: map[string]graph.DriverInfo{driverName: info}}
	return hostJobs[j], nil
}

// hostWorld is all that outlasts a host's engine.
type hostWorld struct {
	smallWorld
	job    hostJob
	boots  int
	engine *hostEngine // nil while none runs

	durable   store.Memory
	files     taskdir.FS
	installed map[string][]byte // by path
	value     string

	service hostService
	hostOracle

	// crashIn and crashLands are as in a [world]. loseReply has the next action's answer lost.
	crashIn               int
	crashLands, loseReply bool

	// These let a test put a bug between the engine and the host.
	wrapDriver func(hostEngineDriver) task.Driver
	wrapDialer func(confirm.Dialer) confirm.Dialer
}

// hostService keeps what it has really read.
type hostService struct {
	pid, lastPID int // pid is 0 while it is down
	startedAt    time.Time

	config   []byte
	leaf     *x509.Certificate
	previous *x509.Certificate

	deaf   bool          // it takes no new certificate but by a start
	slow   time.Duration // how long it takes to present one
	next   *x509.Certificate
	nextAt time.Time
}

func (w *hostWorld) startService() {
	s := &w.service
	s.lastPID++
	s.pid, s.startedAt, s.next = s.lastPID, w.now, nil
	s.config, s.leaf = w.installed[hostConfigPath], w.installedLeaf()
	w.noteServiceStart()
	w.tellEngine()
}

func (w *hostWorld) stopService() {
	w.service.pid, w.service.leaf, w.service.next = 0, nil, nil
	w.tellEngine()
}

// tellEngine has the driver report the service a second later, as the real one may.
func (w *hostWorld) tellEngine() {
	if e := w.engine; e != nil && e.reportAt.IsZero() {
		e.reportAt = w.now.Add(time.Second)
	}
}

func (w *hostWorld) reloadService() {
	s := &w.service
	if s.config = w.installed[hostConfigPath]; !s.deaf {
		s.next, s.nextAt = w.installedLeaf(), w.now.Add(s.slow)
	}
}

// served returns what the port presents, or nil.
func (w *hostWorld) served() *x509.Certificate {
	if s := &w.service; s.next != nil && !w.now.Before(s.nextAt) {
		if !s.next.Equal(s.leaf) {
			s.previous = s.leaf
		}
		s.leaf, s.next = s.next, nil
	}
	return w.service.leaf
}

func (w *hostWorld) setValue(value string) {
	w.value = value
	_, err := w.files.Put(sourceDir, taskdir.Files{List: []taskdir.File{{Path: "value", Data: []byte(value)}}})
	w.must(err)
	w.touched(sourceDir.Abs("value"))
}

func (w *hostWorld) touched(file string) {
	if e := w.engine; e != nil {
		for _, v := range e.Loop.Views() {
			if slices.Contains(e.watches[v.Address], file) {
				e.Loop.Poke(v.Address)
			}
		}
	}
}

// hostEngine is one life of the engine's process, and of its driver.
type hostEngine struct {
	*graph.Graph
	w       *hostWorld
	ctx     context.Context
	cancel  context.CancelFunc
	watches map[loop.Address][]string
	holds   map[string]*driver.Exit // by ID

	readings int
	reportAt time.Time
}

func (w *hostWorld) boot() {
	if w.engine != nil {
		return
	}
	w.logf("* the engine starts")
	e := &hostEngine{w: w, watches: map[loop.Address][]string{}, holds: map[string]*driver.Exit{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	w.engine, w.calmSince = e, w.now
	if err := e.open(); !errors.Is(err, errCrashed) {
		w.must(err)
	}
}

func (e *hostEngine) open() (err error) {
	w := e.w
	env := w.newEnv(e.ctx, &e.readings, func() { w.violate(converges, "the loop spins") }, nil)
	env.Files, env.Installer, env.AllowRead = hostFiles{w.files, e}, e, []string{sourceDir.Path}
	env.Watch = func(address loop.Address, paths ...string) { e.watches[address] = paths }
	if env.Store, err = store.Open(hostBackend{&w.durable, e}, store.Key{}); err != nil {
		return err
	}
	e.Graph = graph.New(env, graph.Config{
		DataDir: dataDir, BootID: fmt.Sprint(w.boots), IssuerKeyTTL: time.Hour, Dialer: w.wrapDialer(e),
		Driver: func(string) task.Driver { return w.wrapDriver(hostEngineDriver{e}) },
	})
	if env.Shared, err = shared.OpenEmbedded(env.Store, e.Loop.Poke); err != nil {
		return err
	}
	if err := e.Restore(e.ctx); err != nil {
		return err
	}
	return e.apply()
}

func (e *hostEngine) apply() error {
	jobs, err := e.w.job.load()
	if err != nil {
		return err
	}
	return e.Apply(jobs, false, func([]*task.Definition) {})
}

func (w *hostWorld) kill() {
	if w.engine != nil {
		w.logf("* the engine is gone")
		w.engine.cancel()
		w.engine, w.crashIn = nil, 0
	}
}

// effect is the gate for all that an engine does to the host.
func (e *hostEngine) effect(do func()) error {
	w := e.w
	if e.ctx.Err() != nil {
		return errCrashed
	}
	w.now = w.now.Add(time.Microsecond)
	if w.crashIn--; w.crashIn != 0 {
		do()
		return nil
	}
	if w.crashLands {
		do()
	}
	w.doubt()
	w.kill()
	return errCrashed
}

func (w *hostWorld) advance(d time.Duration) {
	for end := w.now.Add(d); w.broken == nil; {
		next := end
		if e := w.engine; e != nil {
			if !e.reportAt.IsZero() && !w.now.Before(e.reportAt) {
				e.reportAt = time.Time{}
				e.Tasks.Changed(driverName, "")
			}
			e.readings = 0
			next = resource.Earliest(resource.Earliest(end, e.Loop.Drain(e.ctx)), e.reportAt)
			w.checkAtRest()
		}
		if !w.now.Before(end) {
			return
		}
		w.now = latest(w.now, next)
	}
}

type hostBackend struct {
	*store.Memory
	e *hostEngine
}

func (b hostBackend) Commit(changes []store.Change) error {
	return b.e.effect(func() { b.e.w.must(b.Memory.Commit(changes)) })
}

// hostFiles keeps a dead engine from writing in the task's directory.
type hostFiles struct {
	taskdir.FS
	e *hostEngine
}

func (f hostFiles) Put(d taskdir.Dir, files taskdir.Files) (bool, error) {
	if f.e.ctx.Err() != nil {
		return false, errCrashed
	}
	return f.FS.Put(d, files)
}

func (e *hostEngine) Look(abs string) (*taskdir.File, error) {
	if data, ok := e.w.installed[abs]; ok {
		return &taskdir.File{Path: abs, Data: data, Mode: 0o600, Owner: taskdir.Engine}, nil
	}
	return nil, nil
}

func (e *hostEngine) BackUp(string) (string, error) { return "", nil }

func (e *hostEngine) Install(files taskdir.Files) (bool, error) {
	w := e.w
	if !slices.ContainsFunc(files.List, func(f taskdir.File) bool { return !bytes.Equal(w.installed[f.Path], f.Data) }) {
		return false, nil
	}
	return true, e.effect(func() {
		w.logf("install: %s", path.Dir(files.List[0].Path))
		for _, f := range files.List {
			w.installed[f.Path] = f.Data
		}
		w.noteInstall(files.Folder != "")
	})
}

func (e *hostEngine) Leaf(context.Context, confirm.Target) (*x509.Certificate, error) {
	if leaf := e.w.served(); leaf != nil {
		return leaf, nil
	}
	return nil, errors.New("connection refused")
}

// hostEngineDriver is the external driver, which remembers nothing from one engine to the next.
type hostEngineDriver struct{ *hostEngine }

func (d hostEngineDriver) status(id string) driver.Status {
	s := d.w.service
	if s.pid == 0 {
		return driver.Status{Handle: []byte(id), Exit: d.holds[id], Down: "it is inactive"}
	}
	return driver.Status{Handle: []byte(id), Exit: d.holds[id], PID: s.pid, StartedAt: s.startedAt}
}

func (d hostEngineDriver) Start(_ context.Context, t driver.Task) (driver.Status, error) {
	err := d.effect(func() { d.holds[t.ID] = nil })
	return d.status(t.ID), err
}

func (d hostEngineDriver) Recover(_ context.Context, id string, handle []byte) (driver.Status, error) {
	if _, held := d.holds[id]; !held && len(handle) == 0 {
		return driver.Status{}, driver.ErrGone
	}
	return d.status(id), nil
}

func (d hostEngineDriver) Stop(_ context.Context, id, _ string, _ time.Duration) error {
	return d.effect(func() { d.holds[id] = &driver.Exit{At: d.w.now} })
}

func (d hostEngineDriver) Forget(_ context.Context, id string) error {
	return d.effect(func() { delete(d.holds, id) })
}

func (d hostEngineDriver) Signal(context.Context, string, string) error { return d.act("signal") }
func (d hostEngineDriver) Reload(context.Context, string) error         { return d.act("reload") }
func (d hostEngineDriver) Restart(context.Context, string) error        { return d.act("restart") }

func (d hostEngineDriver) Script(context.Context, string, []string, time.Duration) (driver.ScriptResult, error) {
	return driver.ScriptResult{}, d.act("script")
}

func (d hostEngineDriver) act(mode string) error {
	w := d.w
	if w.service.pid == 0 && mode != "restart" {
		w.tellEngine()
		return driver.ErrGone
	}
	err := d.effect(func() {
		w.logf("%s", mode)
		if w.checkAction(mode); mode == "restart" {
			w.startService()
		} else {
			w.reloadService()
		}
	})
	if err == nil && w.loseReply {
		w.loseReply = false
		w.doubt()
		return errUnreachable
	}
	return err
}
