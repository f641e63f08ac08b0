package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Restore puts a file from [Admin.Backup] into the shared store if there is one, and
// otherwise into the data directory, on which no engine may be running. It returns
// the keys that it wrote, and deletes none. Without force it changes nothing if a
// key has another value, or if the data directory follows a shared store.
// A ring that has had a key revoked since the backup stays as it is, and is in kept.
func (a Admin) Restore(ctx context.Context, file []byte, force bool) (restored, kept []string, err error) {
	key, err := store.ReadKey(cmp.Or(a.KeyFile, datadir.KeyFile(a.DataDir)))
	if err != nil {
		return nil, nil, fmt.Errorf("%w; pass the --key-file that the backup was made with", err)
	}
	b := transfer{key: key}
	if b.Snapshot, err = shared.OpenSnapshot(file, key); err != nil {
		return nil, nil, fmt.Errorf("reading the backup: %w", err)
	}
	if !a.IsShared() {
		restored, err = a.restoreEmbedded(&b, force)
	} else {
		restored, err = a.restoreEtcd(ctx, &b, force)
	}
	if errors.Is(err, shared.ErrDiffers) {
		err = fmt.Errorf("%w, so nothing was restored; pass --force to replace them", err)
	}
	return restored, b.kept, err
}

func (a Admin) restoreEtcd(ctx context.Context, b *transfer, force bool) ([]string, error) {
	key, err := a.StoreKey()
	if err != nil {
		return nil, err
	}
	held, err := etcd.Read(ctx, a.Store, key)
	if err != nil && !errors.Is(err, etcd.ErrFilling) {
		return nil, err
	}
	if err := b.keepRevocations("", held.Entries); err != nil {
		return nil, err
	}
	return etcd.Import(ctx, a.Store, key, b.Snapshot, force)
}

func (a Admin) restoreEmbedded(b *transfer, force bool) (restored []string, err error) {
	dir, err := datadir.Open(a.DataDir, a.KeyFile)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	open := state.OpenEmbedded
	if force {
		open = shared.OpenEmbedded
	}
	s, err := open(dir.Store, func(...loop.Address) {})
	if err != nil {
		return nil, err
	}
	changes, err := etcd.Leaving(dir.Store)
	if err != nil {
		return nil, err
	}
	// A host that leaves etcd keeps what it had from there and the backup lacks.
	copied, err := etcd.Copied(dir.Store)
	if err != nil {
		return nil, err
	}
	if err := b.keepRevocations(a.RevokedFile(), append(s.List(""), copied...)); err != nil {
		return nil, err
	}
	writes, err := b.Writes(s.List(""), force)
	if err != nil {
		return nil, err
	}
	for _, e := range copied {
		changes = append(changes, shared.Embedding(e.Key, e.Value))
	}
	for _, w := range writes {
		changes, restored = append(changes, shared.Embedding(w.Key, w.Value)), append(restored, w.Key)
	}
	return restored, dir.Store.Apply(changes...)
}
