package keyring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

const (
	day     = 24 * time.Hour
	life    = 90 * day
	ringKey = shared.Signers + "s"
	address = "signer.s"
)

// fleet is hosts that turn one ring in one store, each by a clock of its own.
type fleet struct {
	t      *testing.T
	store  *shared.Embedded
	hosts  []*host
	elapse time.Duration
	made   int
	woken  bool
	tokens bool // its keys have no start
}

type host struct {
	Manager
	fleet  *fleet
	loop   *loop.Loop
	guard  *Guard
	offset time.Duration
	file   []byte
	ring   Ring
	result loop.Result
	told   int
}

// inFleet runs a test for the keys of a signer and for those of an issuer.
func inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	for _, tokens := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			local, err := store.Open(&store.Memory{}, store.Key{})
			must.NoError(t, err)
			f := &fleet{t: t, tokens: tokens}
			f.store, err = shared.OpenEmbedded(local, func(...loop.Address) { f.woken = true })
			must.NoError(t, err)
			test(t, f)
		})
	}
}

// view keeps one host's watches apart from another's.
type view struct {
	shared.Store
	node string
}

func (v view) Watch(address loop.Address, prefixes ...string) {
	v.Store.Watch(loop.Address(v.node+string(address)), prefixes...)
}

func (f *fleet) boot(node string, offset time.Duration, file []byte) *host {
	h := &host{fleet: f, offset: offset}
	now := func() time.Time { return time.Now().Add(f.elapse + h.offset).Round(0).UTC() }
	var err error
	h.guard, err = NewGuard(view{f.store, node}, store.Key{})
	must.NoError(f.t, err)
	if h.file = file; file != nil {
		must.NoError(f.t, h.guard.Load(file))
	}
	h.guard.Save = func(file []byte) error { h.file = file; return nil }
	h.guard.WentBack = func(string) { h.told++ }
	h.guard.Clocks = NewClocks(f.store, node, now)
	h.Env = &resource.Env{Now: now, Node: node, Shared: h.guard, Publish: func(event.Event) {}}
	h.Address, h.Key, h.RenewShare = address, ringKey, 2.0/3
	if f.tokens {
		h.Retain = time.Hour
	}
	h.loop = loop.New(now, func(_, _ loop.View) {})
	h.loop.Apply([]loop.Spec{{Address: address, Node: h}})
	f.hosts = append(f.hosts, h)
	return h
}

func (f *fleet) start(offsets ...time.Duration) []*host {
	for _, offset := range offsets {
		f.boot(fmt.Sprint("h", len(f.hosts)), offset, nil)
	}
	f.settle()
	return slices.Clone(f.hosts[len(f.hosts)-len(offsets):])
}

func (f *fleet) stop(hosts ...*host) {
	for _, h := range hosts {
		Leave(h.Env, address)
		f.store.Announce(shared.Clocks+h.Env.Node, nil)
		f.hosts = slices.DeleteFunc(f.hosts, func(o *host) bool { return o == h })
	}
}

func (h *host) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	h.ring, h.result = h.Sync(ctx, p, KeySource{New: func(now time.Time) (Key, error) {
		h.fleet.made++
		id := fmt.Sprint("key", h.fleet.made)
		key := Key{ID: id, Anchor: id, Private: []byte("private " + id), CreatedAt: now, NotAfter: now.Add(life)}
		if !h.fleet.tokens {
			key.NotBefore = now.Add(-maxSkew)
		}
		return key, nil
	}})
	_ = h.guard.Clocks.Check()
	h.result.Err = errors.Join(h.result.Err, h.guard.Repair(ctx))
	return loop.Result{}
}

// settle gives each host a pass until none changes anything.
func (f *fleet) settle() {
	f.t.Helper()
	for range 50 {
		f.woken = false
		for _, h := range f.hosts {
			time.Sleep(time.Millisecond) // on the bubble's clock
			h.loop.Poke(address)
			h.loop.Drain(f.t.Context())
		}
		if !f.woken {
			return
		}
	}
	f.t.Fatal("the hosts undo each other for ever")
}

func (f *fleet) pass(d time.Duration) {
	f.t.Helper()
	time.Sleep(d) // on the bubble's clock
	f.settle()
}

func (f *fleet) ring() Ring {
	r, err := Decode(f.store.Get(ringKey))
	must.NoError(f.t, err)
	return r
}

func ids(r Ring) (ids []string) {
	for _, k := range r.Keys() {
		ids = append(ids, k.ID)
	}
	return ids
}

// snapshot returns what puts the ring back as it is now.
func (f *fleet) snapshot() (putBack func()) {
	value := f.store.Get(ringKey).Value
	return func() {
		must.NoError(f.t, f.store.Swap(f.t.Context(), shared.Write{Key: ringKey, Value: value, Revision: f.store.Get(ringKey).Revision}))
	}
}
