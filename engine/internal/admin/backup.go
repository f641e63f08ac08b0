package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// snapshotOf returns what a local store holds of the shared state: its own, or
// its copy of etcd's. It has no key that the data directory knows to be revoked.
func (a Admin) snapshotOf(local *store.Store, key store.Key) (shared.Snapshot, error) {
	stored, err := storedSnapshot(local)
	if err != nil {
		return shared.Snapshot{}, err
	}
	t := transfer{Snapshot: stored, key: key}
	err = t.keepRevocations(a.RevokedFile(), nil)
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
// their keys. They come from the shared store if there is one, and otherwise from
// the data directory, whether or not an engine runs on it.
func (a Admin) Backup(ctx context.Context) (file []byte, keys []string, err error) {
	reply, err := a.backup(ctx)
	if err == nil && len(reply.Keys) == 0 {
		// An empty backup would take the place of a good one.
		err = fmt.Errorf("%s has no signer, issuer key or variable to back up", cmp.Or(a.Store.URL, a.DataDir))
	}
	return reply.File, reply.Keys, err
}

func (a Admin) backup(ctx context.Context) (control.BackupReply, error) {
	if !a.IsShared() {
		if reply, err := a.client().Backup(ctx); !errors.Is(err, api.ErrNoEngine) {
			return reply, err
		}
		local, key, err := datadir.Snapshot(a.DataDir, a.KeyFile)
		if err != nil {
			return control.BackupReply{}, err
		}
		return a.BackUpLocal(local, key)
	}
	key, err := a.StoreKey()
	if err != nil {
		return control.BackupReply{}, err
	}
	contents, err := etcd.Read(ctx, a.Store, key)
	if err != nil {
		return control.BackupReply{}, err
	}
	snapshot, err := shared.SnapshotOf(contents.Entries)
	if err != nil {
		return control.BackupReply{}, err
	}
	snapshot.Origins = contents.Origins
	file, err := snapshot.Seal(key)
	return control.BackupReply{File: file, Keys: snapshot.Keys()}, err
}

// BackUpLocal seals what a local store holds of the shared state.
func (a Admin) BackUpLocal(local *store.Store, key store.Key) (control.BackupReply, error) {
	snapshot, err := a.snapshotOf(local, key)
	if err != nil {
		return control.BackupReply{}, err
	}
	file, err := snapshot.Seal(key)
	return control.BackupReply{File: file, Keys: snapshot.Keys()}, err
}
