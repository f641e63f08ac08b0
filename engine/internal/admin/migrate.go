package admin

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

// Migrate moves a data directory's signers, issuer keys and variables into the
// shared store, and returns the keys that it wrote. From then on the directory
// opens with KeyFile and follows that store. With discard it moves nothing, and
// gives up what it had. No engine may be running on it.
func (a Admin) Migrate(ctx context.Context, discard bool) (moved []string, err error) {
	key, err := a.StoreKey()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(datadir.StoreFile(a.DataDir)); err != nil {
		return nil, fmt.Errorf("data directory %s has nothing to migrate, and a new host needs only `run --store`: %w", a.DataDir, err)
	}
	dir, err := datadir.Open(a.DataDir, a.KeyFile)
	if a.HasOwnKey(err) {
		dir, err = datadir.Open(a.DataDir, "")
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	var snapshot shared.Snapshot
	if !discard {
		if snapshot, err = a.snapshotOf(dir.Store, dir.Key); err != nil {
			return nil, err
		}
	}
	moved, err = etcd.Migrate(ctx, a.Store, key, dir.Store, snapshot)
	if errors.Is(err, shared.ErrDiffers) {
		return nil, fmt.Errorf("%w, so nothing was moved; use another prefix, or pass --discard-local to give up this host's and take the store's", err)
	} else if err != nil {
		return nil, err
	}
	// Last, so that a key which etcd refuses is not left as the only one that opens it.
	return moved, dir.Store.Rewrap(key)
}
