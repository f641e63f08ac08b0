package sim

import (
	"context"
	"crypto"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	dataDir = "/simulated"

	// maxReadings is how often an engine may read a clock that stands still
	// before it is said to spin.
	maxReadings = 20_000
)

var (
	epoch      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errCrashed = errors.New("the engine has been killed")
)

// keys are made once, as making them would take most of the time.
var keys = sync.OnceValue(func() []crypto.Signer {
	pool := make([]crypto.Signer, 509)
	for i := range pool {
		pool[i], _ = pki.NewKey(jobspec.ECDSAP256) // the system's randomness does not fail
	}
	return pool
})

// world is all that outlasts an engine. One goroutine uses it at a time.
type world struct {
	rng    *rand.Rand
	now    time.Time
	boots  int
	job    *job // as the files have it
	keyTTL time.Duration
	engine *engine // nil while none runs

	machine
	disk
	sources
	vault vaultState
	ca    caState
	oracle

	// crashIn counts down the writes and driver calls that the engine has left,
	// and crashLands says whether the last takes effect. Zero is no crash.
	crashIn    int
	crashLands bool

	// hold, if set, is called in the middle of driver calls and file writes.
	hold  func(call string)
	depth int

	// These let a test put a bug between the engine and the world.
	wrapDriver func(task.Driver) task.Driver
	wrapShared func(shared.Store) shared.Store
	wrapVault  func(vault.Server) vault.Server
	wrapEnv    func(*resource.Env)

	keysMade, effects, crashes int
	events                     []event.Event
	trace                      io.Writer
}

// engine is one life of the engine's process.
type engine struct {
	*graph.Graph
	w        *world
	env      *resource.Env
	ctx      context.Context
	cancel   context.CancelFunc
	watches  map[loop.Address][]string // by address
	remote   []remoteWatch
	readings int
	next     time.Time // when its loop is next due
}

func newWorld(seed uint64, j *job) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), now: epoch, job: j, keyTTL: j.signerTTL}
	w.files, w.slots = taskdir.Overlay(nil), map[string]*slot{}
	w.values = map[string]string{}
	w.oracle, w.ca = newOracle(), newCAState()
	w.set(fromFile, "0")
	w.set(fromRemote, "0")
	w.set(fromVariable, "0")
	w.set(fromKV, "0")
	w.vault = vaultState{tokenLife: life{4 * time.Minute, 11 * time.Minute}, leaseLife: life{3 * time.Minute, 7 * time.Minute}, leasesBy: map[string]*lease{}}
	return w
}

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%14s %*s%s\n", w.now.Sub(epoch).Round(time.Millisecond), 2*w.depth, "", fmt.Sprintf(format, args...))
	}
}

// boot starts an engine as `reconcile run` does, unless one runs.
func (w *world) boot() {
	if w.engine != nil || w.broken != nil {
		return
	}
	w.logf("* the engine starts")
	e := &engine{w: w, watches: map[loop.Address][]string{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	w.engine, w.bootSeen = e, w.seen
	if err := e.open(); err != nil {
		if !errors.Is(err, errCrashed) && !errors.Is(err, errDiskFull) {
			w.violate(converges, "the engine cannot start: %v", err)
		}
		w.kill()
		return
	}
	if !w.apply() {
		w.kill()
	}
}

func (e *engine) open() (err error) {
	w := e.w
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], w.rng.Uint64())
	e.env = &resource.Env{
		Now: e.now, Random: resource.NewRandom(seed), Log: hclog.NewNullLogger(), Node: "n", IssuerURL: "https://issuer.test",
		SecretRefresh: secretRefresh, Pacing: resource.Patient{}, PortIsFree: func(int) bool { return true },
		Files: files{e}, Publish: e.publish, DenyRead: []string{dataDir},
		Watch:  func(address loop.Address, paths ...string) { e.watches[address] = paths },
		NewKey: func(jobspec.KeyType) (crypto.Signer, error) { w.keysMade++; return keys()[w.keysMade%len(keys())], nil },
	}
	if e.env.Store, err = store.Open(backend{&w.durable, e}, store.Key{}); err != nil {
		return err
	}
	var d task.Driver = &connection{e: e}
	if w.wrapDriver != nil {
		d = w.wrapDriver(d)
	}
	var server vault.Server = vaultServer{e}
	if w.wrapVault != nil {
		server = w.wrapVault(server)
	}
	e.Graph = graph.New(e.env, graph.Config{
		DataDir: dataDir, BootID: fmt.Sprint(w.boots), IssuerKeyTTL: w.keyTTL,
		Driver: func(string) task.Driver { return d },
		Vault:  vault.Config{Server: server, Token: engineToken}, Consul: consulServer{e}, ReplaceCA: e.replaceCA,
	})
	if e.env.Shared, err = shared.OpenEmbedded(e.env.Store, e.Loop.Poke); err != nil {
		return err
	}
	if e.env.Shared = (registry{e.env.Shared, e}); w.wrapShared != nil {
		e.env.Shared = w.wrapShared(e.env.Shared)
	}
	if err := e.guardShared(); err != nil {
		return err
	}
	if err := e.Restore(e.ctx); err != nil {
		return err
	}
	if w.wrapEnv != nil {
		w.wrapEnv(e.env)
	}
	if e.dead() {
		return errCrashed
	}
	return nil
}

// guardShared puts the shared store behind the host's memory of revocations, as a run does.
func (e *engine) guardShared() error {
	guard, err := keyring.NewGuard(e.env.Shared, store.Key{})
	if err != nil {
		return err
	}
	guard.Save = e.saveRevocations
	guard.WentBack = func(key string) { e.w.violate(trustFirst, "%s has gone back to a revoked key", key) }
	if e.env.Shared = guard; e.w.revocations == nil {
		return nil
	}
	return guard.Load(e.w.revocations)
}

// apply has the engine load the job file, and reports whether it did.
func (w *world) apply() bool {
	jobs, err := w.job.load()
	if err == nil {
		var staying []*task.Definition
		err = w.engine.Apply(jobs, false, func(all []*task.Definition) {
			w.applied(w.job)
			staying = all[:len(w.job.tasks)]
		})
		if err == nil && w.engine != nil {
			w.forgetStopped(staying)
		}
	}
	if err != nil && !errors.Is(err, errCrashed) && !errors.Is(err, errDiskFull) {
		w.violate(converges, "the job was refused: %v", err)
	}
	if errors.Is(err, errCrashed) {
		w.mayHaveApplied(w.job)
	}
	return err == nil && w.engine != nil
}

// edit changes the job file, and reloads it if an engine runs.
func (w *world) edit(j *job) {
	w.logf("* the job file is edited")
	w.job = j
	if w.engine != nil && w.engine.Tasks.Phase() == task.Running {
		w.apply()
	}
}

// kill is kill -9. What the engine's goroutine still does reaches nothing.
func (w *world) kill() {
	if w.engine == nil {
		return
	}
	w.logf("* the engine is killed")
	w.engine.cancel()
	w.engine, w.crashIn = nil, 0
	w.crashes++
	w.fault()
	w.forgetUnrecorded()
	w.forgetLagReports()
	w.forgetUnstored()
}

func (e *engine) dead() bool { return e.ctx.Err() != nil }

func (e *engine) now() time.Time {
	if e.readings++; e.readings > maxReadings && !e.dead() {
		e.w.violate(converges, "the loop spins")
	}
	return e.w.now
}

func (e *engine) publish(ev event.Event) {
	if !e.dead() {
		e.w.logf("event: %s", ev.Record().Message)
		e.w.events = append(e.w.events, ev)
		e.w.noteLagReport(ev)
		e.w.noteDenial(ev)
		e.w.checkPatience(ev)
	}
}

// effect is the gate for all that an engine does to the world.
func (e *engine) effect(do func()) error {
	w := e.w
	if e.dead() {
		return errCrashed
	}
	w.effects++
	w.now = w.now.Add(time.Microsecond)
	if w.crashIn == 0 {
		do()
		return nil
	}
	if w.crashIn--; w.crashIn > 0 {
		do()
		return nil
	}
	if w.crashLands {
		do()
	}
	w.kill()
	return errCrashed
}

// pause lets the world, and the engine's other nodes, move on during a call.
func (e *engine) pause(call string) {
	if w := e.w; w.hold != nil && w.depth == 1 && !e.dead() {
		if strings.HasPrefix(call, "writ") {
			w.writeHeldAt = w.now
			defer w.releaseWrite()
		}
		w.hold(call)
	}
}

// drain runs all that is due now.
func (w *world) drain() {
	e := w.engine
	if e == nil {
		return
	}
	w.depth++
	e.readings = 0
	e.next = e.Loop.Drain(e.ctx)
	w.depth--
	w.checkTrust()
	if w.depth == 0 && !e.dead() {
		w.checkAtRest()
		w.checkOrdersAtRest()
		w.checkDenials()
	}
}

// advance lets time pass, with the engine waking when it asked to.
func (w *world) advance(d time.Duration) {
	w.until(d, func() bool { return false })
}

// until is advance, but stops as soon as a condition holds, and reports that.
func (w *world) until(d time.Duration, done func() bool) bool {
	end := w.now.Add(d)
	for w.broken == nil {
		if w.drain(); done() {
			return true
		}
		if !w.now.Before(end) {
			break
		}
		next := resource.Earliest(end, w.nextOnMachine())
		if w.engine != nil {
			next = resource.Earliest(next, w.engine.next)
		}
		next = latest(w.now, next)
		w.seen, w.now = w.seen+next.Sub(w.now), next
		w.runMachine()
		w.checkFresh()
	}
	return false
}

// jump sets the clock, as a sleep or an operator does.
func (w *world) jump(d time.Duration) {
	w.logf("* the clock jumps by %s", d)
	w.skip(d)
	w.runMachine()
}

// skip moves the clock without a look from the engine.
func (w *world) skip(d time.Duration) {
	// A gap that ends before the engine meant to wake is like any other time to it.
	if e := w.engine; d < 0 || w.depth > 0 || e == nil || e.next.IsZero() || w.now.Add(d).Sub(e.next) < time.Second {
		w.seen += d.Abs()
	}
	w.noteJump(w.now.Add(d))
	w.now, w.vault.lost = w.now.Add(d), w.vault.lost+max(-d, 0)
	w.disturb()
}

// touched wakes the nodes that watch a file.
func (w *world) touched(path string) {
	if w.engine == nil {
		return
	}
	var addresses []loop.Address
	for address, paths := range w.engine.watches {
		if slices.Contains(paths, path) {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	w.engine.Loop.Poke(addresses...)
}

func (w *world) view(address string) loop.View {
	views := w.engine.Loop.Views()
	if i := slices.IndexFunc(views, func(v loop.View) bool { return string(v.Address) == address }); i >= 0 {
		return views[i]
	}
	return loop.View{}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
