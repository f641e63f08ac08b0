package engine

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

// DefaultStoreLease is the default of [StoreAccess].Lease.
const DefaultStoreLease = etcd.DefaultLease

const (
	// storeAddress is the address and the kind of the resource that stands for etcd.
	storeAddress = "store"

	// startWindow is how long after the start a refusal by etcd ends the run. One
	// that comes later finds tasks that depend on their renewals.
	startWindow = 10 * time.Second

	// clockGap is how often a host of a shared store looks for a jump of its clock.
	clockGap = 4 * time.Second
)

// StoreAccess is how to get into a store that hosts share.
type StoreAccess struct {
	// CAFile verifies the servers. CertFile and KeyFile are the client's certificate.
	// Naming any turns TLS on.
	CAFile, CertFile, KeyFile string

	User, Password string

	// Lease is how long this host counts as live after it was last heard from.
	Lease time.Duration
}

// etcd returns the store that l names, and the key to it. It contacts nothing.
func (l Location) etcd() (etcd.Config, store.Key, error) {
	a := l.Access
	config := etcd.Config{URL: l.Store, CAFile: a.CAFile, CertFile: a.CertFile, KeyFile: a.KeyFile, User: a.User, Password: a.Password, Lease: a.Lease}
	if err := config.Check(); err != nil {
		return config, store.Key{}, err
	}
	if l.KeyFile == "" {
		return config, store.Key{}, errors.New("--store needs --key-file, with the same key on every host; make one with `openssl rand -base64 32`")
	}
	key, err := store.ReadKey(l.KeyFile)
	return config, key, err
}

// openDir opens the data directory for a run, unless the store's settings are
// wrong: a directory that is made is bound to its key.
func (l Location) openDir() (*datadir.Dir, error) {
	if l.Store == "" {
		return datadir.Open(l.DataDir, l.KeyFile)
	}
	if _, _, err := l.etcd(); err != nil {
		return nil, err
	}
	if err := etcd.CheckNode(l.Node); err != nil {
		return nil, err
	}
	dir, err := datadir.Open(l.DataDir, l.KeyFile)
	if l.hasOwnKey(err) {
		err = fmt.Errorf("data directory %s does not open with --key-file; if it was made without one, move it to etcd with `reconcile store migrate`", l.DataDir)
	}
	return dir, err
}

// hasOwnKey reports whether the data directory failed to open for want of the key in it.
func (l Location) hasOwnKey(opening error) bool {
	_, err := os.Stat(datadir.KeyFile(l.DataDir))
	return errors.Is(opening, store.ErrWrongKey) && err == nil
}

// openEmbedded refuses a data directory that follows etcd, where it would make
// signers of its own.
func openEmbedded(local *store.Store, wake func(...loop.Address)) (*shared.Embedded, error) {
	url, err := etcd.Follows(local)
	if err != nil {
		return nil, err
	}
	if url != "" {
		return nil, fmt.Errorf("this data directory shares its state through %s; pass --store, or leave that with `reconcile store restore --force`", url)
	}
	return shared.OpenEmbedded(local, wake)
}

// openShared opens the state that hosts may share. It contacts nothing: the
// store's node does that, once the tasks have been restored.
func (r *runner) openShared() (err error) {
	local, poke := r.dir.Store, r.graph.Loop.Poke
	if r.config.Store == "" {
		embedded, err := openEmbedded(local, poke)
		if err != nil {
			return err
		}
		guard, err := r.guard(embedded)
		if err == nil {
			_ = guard.Repair(context.Background()) // until the disk takes it, each read is corrected
		}
		return err
	}
	config, key, err := r.config.etcd()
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
		return loop.Result{Waiting: []string{r.config.Store}}
	case errors.Is(err, fault.ErrDenied) && !n.answered && time.Since(n.startedAt) < startWindow:
		r.deny(err)
		return loop.Result{Err: err, Passive: true}
	case err == nil && !n.answered:
		n.answered = true
		r.env.Emit(event.Event{Address: storeAddress, Type: event.Engine, Reason: event.StoreJoined, Form: "joined {label} as node {detail}", Label: r.config.Store, Detail: r.config.Node})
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

// close stays live in etcd while any task runs on, so that a rotation waits for
// the engine that restores them.
func (n *storeNode) close() error {
	left := false
	for _, v := range n.runner.graph.Loop.Views() {
		if state, _ := v.Output.(*resource.TaskState); v.Kind == resource.TaskKind && (state == nil || state.ProcessID != "") {
			left = true
		}
	}
	wrongKey := !n.answered && errors.Is(n.store.Health(), store.ErrWrongKey)
	n.store.Close(!left)
	if n.unused && !left && wrongKey {
		// This run sealed it with the wrong key, which would keep the right one out.
		return os.Remove(datadir.StoreFile(n.runner.config.DataDir))
	}
	return nil
}

// connect reaches the shared store for a command, which is no host of it.
func (l Location) connect(ctx context.Context, create bool) (*etcd.Store, error) {
	config, key, err := l.etcd()
	if err != nil {
		return nil, err
	}
	return etcd.Connect(ctx, config, key, create)
}

// forkShared returns the shared state in a store that can be written without
// effect, as for a plan. Local is a copy in memory of the data directory's store.
// With no --store, a host that follows etcd is planned from its local copy.
func (l Location) forkShared(ctx context.Context, local *store.Store, ahead bool, wake func(...loop.Address)) (shared.Store, error) {
	entries, err := etcd.Copied(local)
	if err != nil {
		return nil, err
	}
	if l.Store != "" {
		config, key, err := l.etcd()
		if err != nil {
			return nil, err
		}
		if entries, err = etcd.Preview(ctx, config, key, local); err != nil {
			return nil, err
		}
	}
	s, err := shared.OpenEmbedded(local, wake)
	if err != nil {
		return nil, err
	}
	if ahead {
		// In time to come the other hosts' reports would stand still, and so hold up
		// every rotation. They are taken to follow in step.
		entries = slices.DeleteFunc(entries, func(e shared.Entry) bool { return strings.HasPrefix(e.Key, shared.Reports) })
	}
	s.Load(entries)
	return s, nil
}
