package state

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// fleetSecretKey holds the secret of a host that shares a store, for a plan that is
// told neither the store nor its key.
const fleetSecretKey = "installation"

// Secret returns the installation's secret. A host on its own has it from the random
// key inside its store. Hosts that share a store derive it from their common key file
// and prefix, so they agree on it without asking etcd, which may be down as they start.
func (l Location) Secret(local *store.Store) ([]byte, error) {
	var stored []byte
	if _, err := local.Get(fleetSecretKey, &stored); err != nil && !errors.Is(err, store.ErrDamaged) {
		return nil, err
	}
	if !l.IsShared() {
		if url, err := etcd.Follows(local); err != nil || url != "" && stored != nil {
			return stored, err
		}
		return []byte(local.Digest("installation", nil)), nil
	}
	key, err := l.StoreKey()
	if err != nil {
		return nil, err
	}
	// Each host may name other members of the cluster.
	_, members, _ := strings.Cut(l.Store.URL, "://")
	_, prefix, _ := strings.Cut(members, "/")
	h := hmac.New(sha256.New, key[:])
	h.Write([]byte("installation " + strings.TrimSuffix(prefix, "/")))
	secret := h.Sum(nil)
	if !slices.Equal(secret, stored) {
		err = local.Put(fleetSecretKey, secret)
	}
	return secret, err
}
