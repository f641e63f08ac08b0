package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

const (
	// storeAddress is the address and the kind of the resource that stands for etcd.
	storeAddress = "store"

	// startWindow is how long after the start a refusal by etcd ends the run. One
	// that comes later finds tasks that depend on their renewals.
	startWindow = 10 * time.Second

	// clockGap is how often a host of a shared store looks for a jump of its clock.
	clockGap = 4 * time.Second
)

// openShared opens the state that hosts may share. It contacts nothing: the
// store's node does that, once the tasks have been restored.
func (r *runner) openShared() (err error) {
	local, poke := r.dir.Store, r.graph.Loop.Poke
	if !r.config.IsShared() {
		embedded, err := state.OpenEmbedded(local, poke)
		if err != nil {
			return err
		}
		guard, err := r.guard(embedded)
		if err == nil {
			_ = guard.Repair(context.Background()) // until the disk takes it, each read is corrected
		}
		return err
	}
	r.env.ManyHosts = true
	config := r.config.Store
	key, err := r.config.StoreKey()
	if err != nil {
		return err
	}
	keys, err := local.Keys("")
	if err != nil {
		return err
	}
	n := &storeNode{runner: r, unused: !slices.ContainsFunc(keys, func(key string) bool { return !strings.HasPrefix(key, "meta/") })}
	if n.store, err = etcd.Open(config, key, etcd.Host{Node: r.config.Node, Local: local, Wake: poke}); err != nil {
		return err
	}
	if config.KeyFile != "" {
		if path, err := filepath.Abs(config.KeyFile); err == nil {
			r.env.DenyRead = append(r.env.DenyRead, path)
		}
	}
	if n.guard, err = r.guard(n.store); err != nil {
		return err
	}
	n.guard.Clocks = keyring.NewClocks(n.store, r.config.Node, r.env.Now)
	r.graph.AddNodes(loop.Spec{Address: storeAddress, Kind: storeAddress, Node: n})
	r.onClose(n.close)
	r.onClose(n.watchClock())
	return nil
}

// storeNode keeps the connection to etcd, and is its line in a status.
type storeNode struct {
	runner *runner
	store  *etcd.Store
	guard  *keyring.Guard
	unused bool // the local store held nothing when this run began

	startedAt time.Time
	answered  bool
}

func (n *storeNode) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	r := n.runner
	n.store.Watch(storeAddress, shared.Turns, shared.Signers, shared.Issuers, shared.Clocks)
	if n.startedAt.IsZero() {
		n.startedAt = time.Now()
		n.store.Start(ctx)
	}
	err, clockErr := n.store.Health(), n.guard.Clocks.Check()
	switch {
	case errors.Is(err, shared.ErrSyncing):
		return loop.Result{Waiting: []string{r.config.Store.URL}}
	case errors.Is(err, fault.ErrDenied) && !n.answered && time.Since(n.startedAt) < startWindow:
		r.deny(err)
		return loop.Result{Err: err, Passive: true}
	case err == nil && !n.answered:
		n.answered = true
		r.env.Emit(event.Event{Address: storeAddress, Type: event.Engine, Reason: event.StoreJoined, Form: "joined {label} as node {detail}", Label: r.config.Store.URL, Detail: r.config.Node})
	}
	if err == nil {
		p.Blocking(func() { err = errors.Join(n.guard.Repair(ctx), r.graph.Tasks.Turns.Sweep(ctx)) })
	}
	if err == nil && !errors.Is(clockErr, keyring.ErrClockUnchecked) {
		err = clockErr
	}
	// The output is the local copy, which stands whatever etcd does.
	return loop.Result{Output: n, Err: err}
}

// watchClock wakes the node when the clock jumps, until stop is called.
func (n *storeNode) watchClock() (stop func() error) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(clockGap); ; {
			select {
			case <-done:
				return
			case <-ticks:
			}
			if n.guard.Clocks.Jumped() {
				n.runner.graph.Loop.Poke(storeAddress)
			}
		}
	})
	return func() error {
		close(done)
		running.Wait()
		return nil
	}
}

// close stays live in etcd while any task has yet to end, so that a rotation waits for
// the engine that restores them. One that shows no process may be in the middle of its start.
func (n *storeNode) close() error {
	mayRun, ended := false, true
	for _, v := range n.runner.graph.Loop.Views() {
		if t, _ := v.Output.(*resource.TaskState); v.Kind == resource.TaskKind {
			mayRun = mayRun || t == nil || t.MayRun()
			ended = ended && t != nil && (t.Ended || t.Denied)
		}
	}
	wrongKey := !n.answered && errors.Is(n.store.Health(), store.ErrWrongKey)
	n.store.Close(ended && !mayRun)
	if n.unused && !mayRun && wrongKey {
		// This run sealed it with the wrong key, which would keep the right one out.
		return os.Remove(datadir.StoreFile(n.runner.config.DataDir))
	}
	return nil
}
