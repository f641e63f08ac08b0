package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// A stream world has two tasks on the Workload API and one on files, under one signer. Its keys
// are short-lived, so that the grace time alone is too short for a client that is away.

const streamKeyTTL = 30 * time.Minute

var streamTasks = []loop.Address{"j/g.0/a", "j/g.0/b"}

var streamJobs = sync.OnceValues(func() (graph.Jobs, error) {
	text := fmt.Sprintf("job \"j\" {\nsigner \"default\" { ttl = %q }\ngroup \"g\" {\n", streamKeyTTL)
	for _, t := range [][2]string{{"a", `spiffe { ttl = "6m" }`}, {"b", `spiffe { ttl = "9m" }`}, {"c", `certificate "c" { ttl = "7m" }`}} {
		text += fmt.Sprintf("task %q {\ndriver = %q\n%s\n}\n", t[0], driverName, t[1])
	}
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(text + "}\n}\n")})
	if diags.HasErrors() {
		return graph.Jobs{}, diags
	}
	return graph.Jobs{List: set.Jobs, Drivers: map[string]graph.DriverInfo{driverName: {}}}, nil
})

// streamWorld is all that outlasts an engine.
type streamWorld struct {
	smallWorld
	engine *streamEngine // nil while none runs
	broken error

	durable   store.Memory
	files     taskdir.FS
	processes map[string]driver.Status

	clients []*streamClient
	lastPID int
	tokens  []svidToken

	// filesClient is the task on files, as of when they held filesText.
	filesClient *streamClient
	filesText   string

	streamCounts

	// crashIn and crashLands are as in a [world], and count writes to the store.
	crashIn    int
	crashLands bool

	// These are bugs that a test can plant.
	sentIsRead, closedIsGone bool
}

func (w *streamWorld) violate(p promise, format string, args ...any) {
	if w.broken == nil {
		w.broken = fmt.Errorf("%w: %s, at %s", p, fmt.Sprintf(format, args...), w.now.Sub(epoch))
		w.kill()
	}
}

func (w *streamWorld) must(err error) {
	if err != nil && !errors.Is(err, errCrashed) {
		w.violate(converges, "%v", err)
	}
}

// streamEngine is one life of the engine's process, with its driver, store and sockets.
type streamEngine struct {
	*graph.Graph
	task.Driver // for the calls that no task here needs
	*store.Memory

	w         *streamWorld
	ctx       context.Context
	cancel    context.CancelFunc
	endpoints map[loop.Address]*spiffe.Endpoint // by task
	readings  int
}

func (w *streamWorld) boot() {
	if w.engine != nil || w.broken != nil {
		return
	}
	w.logf("* the engine starts")
	e := &streamEngine{w: w, Memory: &w.durable, endpoints: map[loop.Address]*spiffe.Endpoint{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	w.engine = e
	w.must(e.open())
}

func (e *streamEngine) open() (err error) {
	w := e.w
	env := w.newEnv(e.ctx, &e.readings, func() { w.violate(converges, "the loop spins") }, w.note)
	env.Files, env.Watch = streamFiles{w.files, e}, func(loop.Address, ...string) {}
	if env.Store, err = store.Open(e, store.Key{}); err != nil {
		return err
	}
	e.Graph = graph.New(env, graph.Config{DataDir: dataDir, BootID: "1", IssuerKeyTTL: streamKeyTTL, SPIFFE: e, Driver: func(string) task.Driver { return e }})
	if env.Shared, err = shared.OpenEmbedded(env.Store, e.Loop.Poke); err != nil {
		return err
	}
	if err := e.Restore(e.ctx); err != nil {
		return err
	}
	return e.apply()
}

func (e *streamEngine) apply() error {
	jobs, err := streamJobs()
	if err != nil {
		return err
	}
	return e.Apply(jobs, false, nil)
}

func (w *streamWorld) kill() {
	if w.engine == nil {
		return
	}
	w.logf("* the engine is killed")
	w.engine.cancel()
	w.engine, w.crashIn = nil, 0
	for _, c := range w.clients {
		w.disconnect(c)
	}
}

func (e *streamEngine) Commit(changes []store.Change) error {
	w := e.w
	if e.ctx.Err() != nil {
		return errCrashed
	}
	w.now = w.now.Add(time.Microsecond)
	if w.crashIn--; w.crashIn != 0 {
		return e.Memory.Commit(changes)
	}
	if w.crashLands {
		w.must(e.Memory.Commit(changes))
	}
	w.kill()
	return errCrashed
}

// streamFiles keeps a dead engine from writing.
type streamFiles struct {
	taskdir.FS
	e *streamEngine
}

func (f streamFiles) Put(d taskdir.Dir, files taskdir.Files) (bool, error) {
	if f.e.ctx.Err() != nil {
		return false, errCrashed
	}
	return f.FS.Put(d, files)
}

func (e *streamEngine) Start(_ context.Context, t driver.Task) (driver.Status, error) {
	if _, runs := e.w.processes[t.ID]; !runs && e.ctx.Err() == nil {
		e.w.processes[t.ID] = driver.Status{PID: 1 + len(e.w.processes), StartedAt: e.w.now}
	}
	return e.w.processes[t.ID], e.ctx.Err()
}

func (e *streamEngine) Recover(_ context.Context, id string, _ []byte) (driver.Status, error) {
	if status, runs := e.w.processes[id]; runs {
		return status, nil
	}
	return driver.Status{}, driver.ErrGone
}

func (*streamEngine) Forget(context.Context, string) error { return nil }

func (e *streamEngine) Stop(context.Context, string, string, time.Duration) error {
	e.w.violate(noNeedlessAction, "a task is stopped")
	return nil
}

func (e *streamEngine) Signal(context.Context, string, string) error {
	e.w.violate(noNeedlessAction, "a task is signalled")
	return nil
}

type steadySocket struct{}

func (steadySocket) Ensure(*resource.Task) (bool, error) { return false, nil }
func (steadySocket) Close()                              {}

func (e *streamEngine) Listen(endpoint *spiffe.Endpoint, t *resource.Task) (spiffe.Listener, error) {
	e.endpoints[t.Address] = endpoint
	return steadySocket{}, nil
}

func (e *streamEngine) Runs(pid int) bool {
	for _, c := range e.w.clients {
		if c.pid == pid {
			return !e.w.closedIsGone
		}
	}
	return false
}

func (*streamEngine) Fetch(context.Context, spiffe.BundleEndpoint) ([]byte, error) {
	return nil, resource.ErrNotAsked
}

// advance lets time pass. Clients act one at a time, each on a graph that has come to rest.
func (w *streamWorld) advance(d time.Duration) {
	for end := w.now.Add(d); w.broken == nil; {
		next := end
		if e := w.engine; e != nil {
			e.readings = 0
			next = resource.Earliest(end, e.Loop.Drain(e.ctx))
		}
		w.checkTrust()
		if w.serveOne() {
			continue
		}
		if !w.now.Before(end) {
			return
		}
		for _, c := range w.clients {
			for _, at := range []time.Time{c.retryAt, c.frozenUntil} {
				if at.After(w.now) {
					next = resource.Earliest(next, at)
				}
			}
		}
		w.now = latest(w.now, next)
	}
}
