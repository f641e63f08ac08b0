// Package state says where an engine keeps what it must not lose, and opens it. The
// packages below it are the stores themselves.
package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Location says where an engine keeps its state. Its paths are absolute.
type Location struct {
	DataDir string

	// KeyFile seals the secrets in the store. Empty means a key in DataDir.
	KeyFile string

	// Store is the etcd that hosts share. With no URL the embedded store is used.
	Store etcd.Config

	// Node is this host's name among them.
	Node string
}

// IsShared reports whether l names a store that hosts share.
func (l Location) IsShared() bool { return l.Store.URL != "" }

// StoreKey checks the shared store's settings, and returns the key to it. It contacts nothing.
func (l Location) StoreKey() (store.Key, error) {
	if err := l.Store.Check(); err != nil {
		return store.Key{}, err
	}
	if l.KeyFile == "" {
		return store.Key{}, errors.New("--store needs --key-file, with the same key on every host; make one with `openssl rand -base64 32`")
	}
	return store.ReadKey(l.KeyFile)
}

// RevokedFile is where a host remembers revocations. It exists from the first one.
func (l Location) RevokedFile() string { return filepath.Join(l.DataDir, "revoked") }

// OpenDir opens the data directory for a run, unless the store's settings are
// wrong: a directory that is made is bound to its key.
func (l Location) OpenDir() (*datadir.Dir, error) {
	if !l.IsShared() {
		return datadir.Open(l.DataDir, l.KeyFile)
	}
	if _, err := l.StoreKey(); err != nil {
		return nil, err
	}
	if err := etcd.CheckNode(l.Node); err != nil {
		return nil, err
	}
	dir, err := datadir.Open(l.DataDir, l.KeyFile)
	if l.HasOwnKey(err) {
		err = fmt.Errorf("data directory %s does not open with --key-file; if it was made without one, move it to etcd with `reconcile store migrate`", l.DataDir)
	}
	return dir, err
}

// HasOwnKey reports whether the data directory failed to open for want of the key in it.
func (l Location) HasOwnKey(opening error) bool {
	_, err := os.Stat(datadir.KeyFile(l.DataDir))
	return errors.Is(opening, store.ErrWrongKey) && err == nil
}

// OpenEmbedded refuses a data directory that follows etcd, where it would make
// signers of its own.
func OpenEmbedded(local *store.Store, wake func(...loop.Address)) (*shared.Embedded, error) {
	url, err := etcd.Follows(local)
	if err != nil {
		return nil, err
	}
	if url != "" {
		return nil, fmt.Errorf("this data directory shares its state through %s; pass --store, or leave that with `reconcile store restore --force`", url)
	}
	return shared.OpenEmbedded(local, wake)
}

// ForkShared returns the shared state in a store that can be written without
// effect, as for a plan. Local is a copy in memory of the data directory's store.
// With no --store, a host that follows etcd is planned from its local copy.
func (l Location) ForkShared(ctx context.Context, local *store.Store, ahead bool, wake func(...loop.Address)) (shared.Store, error) {
	entries, err := etcd.Copied(local)
	if err != nil {
		return nil, err
	}
	if l.IsShared() {
		key, err := l.StoreKey()
		if err != nil {
			return nil, err
		}
		if entries, err = etcd.Preview(ctx, l.Store, key, local); err != nil {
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
