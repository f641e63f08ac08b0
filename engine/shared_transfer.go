package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

const backupMethod control.Method[none, backupReply] = "backup"

type backupReply struct {
	File []byte   `json:"file"`
	Keys []string `json:"keys"`
}

// Migrate moves a data directory's signers, issuer keys and variables into the
// shared store, and returns the keys that it wrote. From then on the directory
// opens with KeyFile and follows that store. With discard it moves nothing, and
// gives up what it had. No engine may be running on it.
func Migrate(ctx context.Context, l Location, discard bool) (moved []string, err error) {
	if l, err = l.withDefaults(); err != nil {
		return nil, err
	}
	config, key, err := l.etcd()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(datadir.StoreFile(l.DataDir)); err != nil {
		return nil, fmt.Errorf("data directory %s has nothing to migrate, and a new host needs only `run --store`: %w", l.DataDir, err)
	}
	dir, err := datadir.Open(l.DataDir, l.KeyFile)
	if l.hasOwnKey(err) {
		dir, err = datadir.Open(l.DataDir, "")
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	var snapshot shared.Snapshot
	if !discard {
		if snapshot, err = l.snapshotOf(dir.Store, dir.Key); err != nil {
			return nil, err
		}
	}
	moved, err = etcd.Migrate(ctx, config, key, dir.Store, snapshot)
	if errors.Is(err, shared.ErrDiffers) {
		return nil, fmt.Errorf("%w, so nothing was moved; use another prefix, or pass --discard-local to give up this host's and take the store's", err)
	} else if err != nil {
		return nil, err
	}
	// Last, so that a key which etcd refuses is not left as the only one that opens it.
	return moved, dir.Store.Rewrap(key)
}

// snapshotOf returns what a local store holds of the shared state: its own, or
// its copy of etcd's. It has no key that the data directory knows to be revoked.
func (l Location) snapshotOf(local *store.Store, key store.Key) (shared.Snapshot, error) {
	stored, err := storedSnapshot(local)
	if err != nil {
		return shared.Snapshot{}, err
	}
	t := transfer{Snapshot: stored, key: key}
	err = t.keepRevocations(l.DataDir, nil)
	return t.Snapshot, err
}

func storedSnapshot(local *store.Store) (shared.Snapshot, error) {
	if url, err := etcd.Follows(local); err != nil {
		return shared.Snapshot{}, err
	} else if url != "" {
		return etcd.Copy(local)
	}
	s, err := shared.OpenEmbedded(local, func(...loop.Address) {})
	if err != nil {
		return shared.Snapshot{}, err
	}
	return shared.SnapshotOf(s.List(""))
}

// Backup returns the signers, issuer keys and variables as a sealed file, and
// their keys. They come from the shared store if l names one, and otherwise from
// the data directory, whether or not an engine runs on it.
func Backup(ctx context.Context, l Location) (file []byte, keys []string, err error) {
	if l, err = l.withDefaults(); err != nil {
		return nil, nil, err
	}
	reply, err := l.backup(ctx)
	if err == nil && len(reply.Keys) == 0 {
		// An empty backup would take the place of a good one.
		err = fmt.Errorf("%s has no signer, issuer key or variable to back up", cmp.Or(l.Store, l.DataDir))
	}
	return reply.File, reply.Keys, err
}

func (l Location) backup(ctx context.Context) (backupReply, error) {
	if l.Store == "" {
		if reply, err := backupMethod.Call(ctx, datadir.Control(l.DataDir), none{}); !errors.Is(err, ErrNoEngine) {
			return reply, err
		}
		local, key, err := datadir.Snapshot(l.DataDir, l.KeyFile)
		if err != nil {
			return backupReply{}, err
		}
		return l.backUp(local, key)
	}
	config, key, err := l.etcd()
	if err != nil {
		return backupReply{}, err
	}
	contents, err := etcd.Read(ctx, config, key)
	if err != nil {
		return backupReply{}, err
	}
	snapshot, err := shared.SnapshotOf(contents.Entries)
	if err != nil {
		return backupReply{}, err
	}
	snapshot.Origins = contents.Origins
	file, err := snapshot.Seal(key)
	return backupReply{file, snapshot.Keys()}, err
}

func (l Location) backUp(local *store.Store, key store.Key) (backupReply, error) {
	snapshot, err := l.snapshotOf(local, key)
	if err != nil {
		return backupReply{}, err
	}
	file, err := snapshot.Seal(key)
	return backupReply{file, snapshot.Keys()}, err
}

// Restore puts a file from [Backup] into the shared store if l names one, and
// otherwise into the data directory, on which no engine may be running. It returns
// the keys that it wrote, and deletes none. Without force it changes nothing if a
// key has another value, or if the data directory follows a shared store.
// A ring that has had a key revoked since the backup stays as it is, and is in kept.
func Restore(ctx context.Context, l Location, file []byte, force bool) (restored, kept []string, err error) {
	if l, err = l.withDefaults(); err != nil {
		return nil, nil, err
	}
	key, err := store.ReadKey(cmp.Or(l.KeyFile, datadir.KeyFile(l.DataDir)))
	if err != nil {
		return nil, nil, fmt.Errorf("%w; pass the --key-file that the backup was made with", err)
	}
	b := transfer{key: key}
	if b.Snapshot, err = shared.OpenSnapshot(file, key); err != nil {
		return nil, nil, fmt.Errorf("reading the backup: %w", err)
	}
	if l.Store == "" {
		restored, err = l.restoreEmbedded(&b, force)
	} else {
		restored, err = l.restoreEtcd(ctx, &b, force)
	}
	if errors.Is(err, shared.ErrDiffers) {
		err = fmt.Errorf("%w, so nothing was restored; pass --force to replace them", err)
	}
	return restored, b.kept, err
}

func (l Location) restoreEtcd(ctx context.Context, b *transfer, force bool) ([]string, error) {
	config, key, err := l.etcd()
	if err != nil {
		return nil, err
	}
	held, err := etcd.Read(ctx, config, key)
	if err != nil && !errors.Is(err, etcd.ErrFilling) {
		return nil, err
	}
	if err := b.keepRevocations("", held.Entries); err != nil {
		return nil, err
	}
	return etcd.Import(ctx, config, key, b.Snapshot, force)
}

func (l Location) restoreEmbedded(b *transfer, force bool) (restored []string, err error) {
	dir, err := datadir.Open(l.DataDir, l.KeyFile)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	open := openEmbedded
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
	if err := b.keepRevocations(l.DataDir, append(s.List(""), copied...)); err != nil {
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

// IsBackup reports whether a file came from [Backup], with whatever key.
func IsBackup(file []byte) bool { return shared.IsBackup(file) }
