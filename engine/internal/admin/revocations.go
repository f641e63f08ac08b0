package admin

import (
	"errors"
	"io/fs"
	"os"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

// LoadRevocations tells a guard of the revocations that a host remembers in a file.
func LoadRevocations(guard *keyring.Guard, path string) error {
	file, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return guard.Load(file)
}

// transfer is a snapshot on its way into or out of a store.
type transfer struct {
	shared.Snapshot
	key  store.Key
	kept []string
}

// keepRevocations takes out of the snapshot what a store that holds entries, or the file of
// revocations at path if one is named, knows to have been revoked.
func (b *transfer) keepRevocations(path string, held []shared.Entry) error {
	guard, err := keyring.NewGuard(nil, b.key)
	if err != nil {
		return err
	}
	if path != "" {
		_ = LoadRevocations(guard, path) // the next run warns of it
	}
	for _, e := range held {
		guard.Admit(e)
	}
	for _, key := range b.Keys() {
		e, wentBack := guard.Admit(shared.Entry{Key: key, Value: b.Values[key]})
		if b.Values[key] = e.Value; wentBack {
			b.kept = append(b.kept, key)
		}
	}
	return nil
}
