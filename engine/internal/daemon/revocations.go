package daemon

import (
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/admin"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

// guard makes s the run's shared store, behind this host's memory of revocations.
func (r *runner) guard(s shared.Store) (*keyring.Guard, error) {
	guard, err := keyring.NewGuard(s, r.dir.Key)
	if err != nil {
		return nil, err
	}
	path := r.config.RevokedFile()
	if err := admin.LoadRevocations(guard, path); err != nil {
		r.env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "making {label} afresh from the store: {error}", Label: path, Err: err})
	}
	guard.Save = func(file []byte) error { return store.WriteFile(path, file) }
	guard.WentBack = func(key string) {
		address := keyring.AddressOf(key)
		r.env.Emit(event.Event{
			Address: address, Type: event.Warning, Reason: event.Revoked,
			Form: "the store has gone back to a key of {address} that was revoked; this host refuses it, and repairs the store",
		})
	}
	r.env.Shared = guard
	if guard.Behind() {
		return guard, forgetRevokedOutputs(r.dir.Store, guard)
	}
	return guard, nil
}

// forgetRevokedOutputs is for a local store that has gone back. What it holds of the
// tasks' files would be put on disk for as long as they cannot be made again.
func forgetRevokedOutputs(local *store.Store, guard *keyring.Guard) error {
	keys, err := local.Keys(resource.OutputPrefix)
	if err != nil {
		return err
	}
	var writes []store.Write
	for _, key := range keys {
		var value resource.Value
		if _, err := local.Get(key, &value); err != nil && !errors.Is(err, store.ErrDamaged) {
			return err
		}
		if slices.ContainsFunc(value.Marks, func(m resource.Mark) bool { return guard.Revoked(m.Subject, m.ID) }) {
			writes = append(writes, store.Write{Key: key})
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return local.Apply(writes...)
}
