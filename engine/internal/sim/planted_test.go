package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/plugins/driver"
)

// plantedBugs sit between the engine and the world. Each breaks one promise.
var plantedBugs = map[string]struct {
	breaks promise
	plant  func(*world)
}{
	"one signal in five is lost on the way": {noLostChange, func(w *world) {
		sent := new(int)
		w.wrapDriver = func(d task.Driver) task.Driver { return lossy{d, sent} }
	}},
	"each signal is sent twice": {noNeedlessAction, func(w *world) {
		w.wrapDriver = func(d task.Driver) task.Driver { return stuttering{d} }
	}},
	"leaves and tokens are forgotten in a restart": {noNeedlessAction, func(w *world) {
		w.wrapEnv = func(env *resource.Env) {
			keys, _ := env.Store.Keys(resource.OutputPrefix)
			for _, key := range keys {
				_ = env.Store.Delete(key) // if the engine dies of it, the next goes on
			}
		}
	}},
	"a back-off is stored for other settings than the signer's": {caSpared, func(w *world) {
		w.wrapShared = func(s shared.Store) shared.Store { return holdSpoiler{s} }
	}},
	"each start of the engine writes a record": {noNeedlessAction, func(w *world) {
		w.wrapEnv = func(env *resource.Env) { _ = env.Store.Put("started", w.now) }
	}},
	"a ca_bundle is reported as written, and is not": {inputsFirst, func(w *world) {
		w.wrapEnv = func(env *resource.Env) { env.Files = bundleDropper{env.Files} }
	}},
	"a repeated start makes another process": {oneCopy, func(w *world) {
		starts := map[string]int{}
		w.wrapDriver = func(d task.Driver) task.Driver { return notIdempotent{d, starts} }
	}},
	"a new certificate is written beside the old key": {wholeFiles, func(w *world) {
		keys := map[string][]byte{}
		w.wrapEnv = func(env *resource.Env) { env.Files = oldKeys{env.Files, keys} }
	}},
	"a signer's next key signs before it is delivered": {trustFirst, func(w *world) {
		w.wrapShared = backdating(shared.Signers, func(r *keyring.Ring) { r.TrustedAt = epoch.Add(-day) })
	}},
	"a signer switches keys early, and warns that tasks lag": {trustFirst, switchEarlyAndWarn},
	"a token key signs as soon as it is published": {trustFirst, func(w *world) {
		w.wrapShared = backdating(shared.Issuers, func(r *keyring.Ring) { r.TrustedAt = epoch.Add(-day) })
	}},
	"a source hides its outage": {staysLocal, func(w *world) {
		w.wrapEnv = func(env *resource.Env) {
			source := env.Sources[query.ConsulKey]
			env.Sources[query.ConsulKey] = func(t *resource.Task, q query.Query) loop.Demand {
				d := source(t, q)
				newNode := d.New
				d.New = func() loop.Node { return errorHider{newNode()} }
				return d
			}
		}
	}},
	"a process that has exited is reported as running": {converges, func(w *world) {
		w.wrapDriver = func(d task.Driver) task.Driver { return optimistic{d} }
	}},
	"a service is never withdrawn": {stopsInOrder, func(w *world) {
		w.wrapShared = func(s shared.Store) shared.Store { return neverWithdrawn{s} }
	}},
	"a sidecar is stopped just before its main task": {stopsInOrder, func(w *world) {
		w.wrapDriver = func(d task.Driver) task.Driver { return sidecarsFirst{d, w} }
	}},
	"a task's files are removed before it is stopped": {keptUntilGone, func(w *world) {
		w.wrapDriver = func(d task.Driver) task.Driver { return hasty{d, w} }
	}},
	"the driver is never told to forget a process": {nothingStays, func(w *world) {
		w.wrapDriver = func(d task.Driver) task.Driver { return hoarding{d} }
	}},
	"a process is taken for hung when its driver has not answered": {pausesHarmless, func(w *world) {
		w.wrapDriver = func(d task.Driver) task.Driver { return &impatient{Driver: d} }
	}},
	"a lease is revoked where it should be renewed":        {heldLeasesLive, rerouting("sys/leases/renew", "sys/leases/revoke")},
	"a token is only looked up where it should be revoked": {unusedLeasesEnd, rerouting("auth/token/revoke-self", "auth/token/lookup-self")},
	"each login is made twice": {vaultSpared, func(w *world) {
		w.wrapVault = func(s vault.Server) vault.Server { return doubleLogin{s} }
	}},
	"a lease is taken to last ten times as long as it does": {inputsFirst, func(w *world) {
		w.wrapVault = func(s vault.Server) vault.Server { return longLeases{s} }
	}},
}

func TestTheSimulationCatchesPlantedBugs(t *testing.T) {
	unproven := slices.Clone(promises)
	for name, bug := range plantedBugs {
		unproven = slices.DeleteFunc(unproven, func(p promise) bool { return p == bug.breaks })
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var h historian
			for seed := uint64(1); seed <= 1000; seed++ {
				// A stride, so that each history has jobs of its own.
				seed := seed * seedsPerFamily
				if w := h.live(seed, bug.plant); errors.Is(w.broken, bug.breaks) {
					t.Logf("seed %d: %v", seed, w.broken)
					must.NoError(t, h.live(seed, func(*world) {}).broken, must.Sprint("the same seed without the bug"))
					return
				}
			}
			t.Fatal("1,000 histories did not catch it")
		})
	}
	must.SliceEmpty(t, unproven, must.Sprint("promises with no planted bug"))
}

// switchEarlyAndWarn has each rotation start with its deadline long past.
func switchEarlyAndWarn(w *world) {
	w.wrapShared = backdating(shared.Signers, func(r *keyring.Ring) { r.Next.CreatedAt = epoch.Add(-day) })
}

func TestAWarningDoesNotExcuseAnEarlySwitch(t *testing.T) {
	j := oneGroup(1, leafOf(hup, 10*time.Minute))
	j.signerTTL = time.Hour
	w := newWorld(1, j)
	switchEarlyAndWarn(w)
	var warned bool
	w.wrapEnv = func(env *resource.Env) {
		env.Publish = func(e event.Event) { warned = warned || e.Why() == event.TrustLagging }
	}
	w.settle()
	must.NoError(t, w.broken)
	w.rotate("signer.a", false)
	w.drain()
	must.True(t, warned)
	must.ErrorIs(t, w.broken, trustFirst)
}

type lossy struct {
	task.Driver
	sent *int
}

func (d lossy) Signal(ctx context.Context, id, signal string) error {
	if *d.sent++; *d.sent%5 == 0 {
		return nil
	}
	return d.Driver.Signal(ctx, id, signal)
}

type stuttering struct{ task.Driver }

func (d stuttering) Signal(ctx context.Context, id, signal string) error {
	return errors.Join(d.Driver.Signal(ctx, id, signal), d.Driver.Signal(ctx, id, signal))
}

// notIdempotent knows a process by its handle alone, so a start whose answer was
// lost is not recognised.
type notIdempotent struct {
	task.Driver
	starts map[string]int
}

func (d notIdempotent) Start(ctx context.Context, t driver.Task) (driver.Status, error) {
	if d.starts[t.ID]++; d.starts[t.ID] > 1 {
		t.ID += fmt.Sprint("-", d.starts[t.ID])
	}
	return d.Driver.Start(ctx, t)
}

func (d notIdempotent) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	if handle == nil {
		return driver.Status{}, driver.ErrGone
	}
	return d.Driver.Recover(ctx, id, handle)
}

// optimistic never tells of an exit.
type optimistic struct{ task.Driver }

func (d optimistic) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	status, err := d.Driver.Recover(ctx, id, handle)
	status.Exit = nil
	return status, err
}

type neverWithdrawn struct{ shared.Store }

func (s neverWithdrawn) Announce(key string, value []byte) {
	if value != nil {
		s.Store.Announce(key, value)
	}
}

// sidecarsFirst takes an instance's sidecars down ahead of a task that they serve. It
// spares those with a shutdown_delay, so that only the order is wrong.
type sidecarsFirst struct {
	task.Driver
	w *world
}

func (d sidecarsFirst) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	for _, p := range d.w.running() {
		if main, g := d.w.byID(id), d.w.spec(p.task); main != nil && g.part == sidecar && g.delay == 0 && instanceOf(p.task) == instanceOf(main.task) {
			_ = d.Driver.Stop(ctx, p.id, signal, timeout) // the engine asks again
		}
	}
	return d.Driver.Stop(ctx, id, signal, timeout)
}

// hasty removes the files of a task that has left the job, and then stops it.
type hasty struct {
	task.Driver
	w *world
}

func (d hasty) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	if p, e := d.w.byID(id), d.w.engine; p != nil && e != nil {
		for _, address := range d.w.left[p.task].addresses {
			_ = e.env.Files.Remove(d.w.slot(address).dir, d.w.slot(address).files) // only a crash fails it
		}
	}
	return d.Driver.Stop(ctx, id, signal, timeout)
}

type hoarding struct{ task.Driver }

func (hoarding) Forget(context.Context, string) error { return nil }

// impatient stops a process once its driver answers again.
type impatient struct {
	task.Driver
	silent sync.Map
}

func (d *impatient) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	if _, was := d.silent.LoadAndDelete(id); was {
		_ = d.Stop(ctx, id, "SIGKILL", 0) // Recover says what came of it
	}
	status, err := d.Driver.Recover(ctx, id, handle)
	if errors.Is(err, driver.ErrRetry) {
		d.silent.Store(id, true)
	}
	return status, err
}

// backdating alters each ring under a prefix that is stored with a next key.
func backdating(prefix string, alter func(*keyring.Ring)) func(shared.Store) shared.Store {
	return func(s shared.Store) shared.Store { return backdater{s, prefix, alter} }
}

type backdater struct {
	shared.Store
	prefix string
	alter  func(*keyring.Ring)
}

func (s backdater) Swap(ctx context.Context, w shared.Write) error {
	var ring keyring.Ring
	if strings.HasPrefix(w.Key, s.prefix) && json.Unmarshal(w.Value, &ring) == nil && ring.Next != nil {
		s.alter(&ring)
		w.Value, _ = json.Marshal(ring)
	}
	return s.Store.Swap(ctx, w)
}

// holdSpoiler spoils each back-off that an order stores, other than for a time that the CA named.
type holdSpoiler struct{ shared.Store }

func (s holdSpoiler) Swap(ctx context.Context, w shared.Write) error {
	if strings.HasPrefix(w.Key, shared.Orders) && w.Value != nil {
		w.Value = []byte(strings.ReplaceAll(string(w.Value), `"settings":["`, `"settings":["other `))
	}
	return s.Store.Swap(ctx, w)
}

// bundleDropper says that it has written a ca_bundle, and has not.
type bundleDropper struct{ taskdir.FS }

func (f bundleDropper) Put(d taskdir.Dir, next taskdir.Files) (bool, error) {
	if _, in := locate(d, next); in.kind == bundle {
		return false, nil
	}
	return f.FS.Put(d, next)
}

// oldKeys writes the first private key of each certificate again.
type oldKeys struct {
	taskdir.FS
	keys map[string][]byte
}

func (f oldKeys) Put(d taskdir.Dir, next taskdir.Files) (bool, error) {
	next.List = slices.Clone(next.List)
	for i, file := range next.List {
		if name := d.Abs(file.Path); strings.HasSuffix(name, "/tls.key") {
			if f.keys[name] == nil {
				f.keys[name] = file.Data
			}
			next.List[i].Data = f.keys[name]
		}
	}
	return f.FS.Put(d, next)
}

type errorHider struct{ loop.Node }

func (n errorHider) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	result := n.Node.Reconcile(ctx, p)
	result.Err = nil
	return result
}

// rerouting sends the calls of one path in Vault to another.
func rerouting(from, to string) func(*world) {
	return func(w *world) {
		w.wrapVault = func(s vault.Server) vault.Server { return rerouter{s, from, to} }
	}
}

type rerouter struct {
	vault.Server
	from, to string
}

func (s rerouter) Do(ctx context.Context, r vault.Request) (vault.Reply, error) {
	if r.Path == s.from {
		r.Path = s.to
	}
	return s.Server.Do(ctx, r)
}

type doubleLogin struct{ vault.Server }

func (s doubleLogin) Do(ctx context.Context, r vault.Request) (vault.Reply, error) {
	if strings.HasSuffix(r.Path, "/login") {
		_, _ = s.Server.Do(ctx, r) // the second call's answer counts
	}
	return s.Server.Do(ctx, r)
}

type longLeases struct{ vault.Server }

func (s longLeases) Do(ctx context.Context, r vault.Request) (vault.Reply, error) {
	reply, err := s.Server.Do(ctx, r)
	reply.LeaseDuration *= 10
	return reply, err
}
