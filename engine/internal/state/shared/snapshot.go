package shared

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// backupFormat is the version of a backup file.
const (
	backupFormat = 1
	backupKind   = "reconcile backup"
)

// ErrDiffers says that an import would replace what a store holds.
var ErrDiffers = errors.New("the store already has other values")

// Snapshot is the durable keys of a store.
type Snapshot struct {
	// Origins names the etcd store that it came from, so that the hosts of that
	// store accept one that it is restored into.
	Origins []string          `json:"origins,omitempty"`
	Values  map[string][]byte `json:"values"`
}

// SnapshotOf returns the durable keys among entries. It fails if one is damaged.
func SnapshotOf(entries []Entry) (Snapshot, error) {
	s := Snapshot{Values: map[string][]byte{}}
	for _, e := range entries {
		if !Durable(e.Key) {
			continue
		}
		if e.Err != nil {
			return Snapshot{}, e.Err
		}
		s.Values[e.Key] = e.Value
	}
	return s, nil
}

// Keys returns the snapshot's keys, in order.
func (s Snapshot) Keys() []string { return slices.Sorted(maps.Keys(s.Values)) }

// Writes returns what puts the snapshot into a store that holds entries. Keys that
// only the store has are kept.
func (s Snapshot) Writes(entries []Entry, overwrite bool) ([]Write, error) {
	held := make(map[string]Entry, len(entries))
	for _, e := range entries {
		held[e.Key] = e
	}
	var writes []Write
	var differing []string
	for _, key := range s.Keys() {
		w := Write{Key: key, Value: s.Values[key], Revision: held[key].Revision}
		if err := w.Check(); err != nil {
			return nil, err
		}
		if bytes.Equal(held[key].Value, w.Value) {
			continue
		}
		if writes = append(writes, w); w.Revision != 0 {
			differing = append(differing, key)
		}
	}
	if len(differing) > 0 && !overwrite {
		const named = 10
		if len(differing) > named {
			differing = append(differing[:named], fmt.Sprintf("and %d more", len(differing)-named))
		}
		return nil, fmt.Errorf("%w for %s", ErrDiffers, strings.Join(differing, ", "))
	}
	return writes, nil
}

type backup struct {
	Kind   string `json:"kind"`
	Format int    `json:"format"`
	Sealed []byte `json:"sealed"`
}

// Seal returns the snapshot as a backup file, which only key opens.
func (s Snapshot) Seal(key store.Key) ([]byte, error) {
	sealer, err := store.NewSealer(key)
	if err != nil {
		return nil, err
	}
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	file, err := json.Marshal(backup{backupKind, backupFormat, sealer.Seal(backupKind, plain)})
	return append(file, '\n'), err
}

// IsBackup reports whether a file came from [Snapshot.Seal].
func IsBackup(file []byte) bool {
	var b backup
	return json.Unmarshal(file, &b) == nil && b.Kind == backupKind
}

// OpenSnapshot undoes [Snapshot.Seal].
func OpenSnapshot(file []byte, key store.Key) (Snapshot, error) {
	var b backup
	if json.Unmarshal(file, &b) != nil || b.Kind != backupKind {
		return Snapshot{}, errors.New("it is not a whole file from `reconcile store backup`")
	}
	if b.Format > backupFormat {
		return Snapshot{}, fmt.Errorf("it has format %d: it was %w", b.Format, store.ErrNewer)
	}
	sealer, err := store.NewSealer(key)
	if err != nil {
		return Snapshot{}, err
	}
	var s Snapshot
	if plain, err := sealer.Open(backupKind, b.Sealed); err != nil || json.Unmarshal(plain, &s) != nil {
		return Snapshot{}, errors.New("it is damaged, or the key does not open it; pass the --key-file that it was made with")
	}
	return s, nil
}
