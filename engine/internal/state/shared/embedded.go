package shared

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// recordPrefix is where the local store keeps the keys that are not ephemeral.
const recordPrefix = "shared/"

// Embedded is the [Store] of a host on its own.
type Embedded struct {
	*View
	local *store.Store

	mu       sync.Mutex
	revision int64
}

// OpenEmbedded loads the shared keys from the local store.
func OpenEmbedded(local *store.Store, wake func(addresses ...loop.Address)) (*Embedded, error) {
	s := &Embedded{View: NewView(wake), local: local, revision: 1}
	keys, err := local.Keys(recordPrefix)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		var value json.RawMessage
		_, err := local.Get(key, &value)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		s.Set(Entry{Key: strings.TrimPrefix(key, recordPrefix), Value: value, Revision: s.revision, Err: err})
	}
	return s, nil
}

// HasEmbedded reports whether the local store holds any shared key.
func HasEmbedded(local *store.Store) (bool, error) {
	keys, err := local.Keys(recordPrefix)
	return len(keys) > 0, err
}

// ClearingEmbedded returns the writes that remove the shared keys from the local store.
func ClearingEmbedded(local *store.Store) ([]store.Write, error) {
	keys, err := local.Keys(recordPrefix)
	writes := make([]store.Write, len(keys))
	for i, key := range keys {
		writes[i].Key = key
	}
	return writes, err
}

// Embedding returns the write that puts a shared key in the local store, or for a
// nil value removes it.
func Embedding(key string, value []byte) store.Write {
	write := store.Write{Key: recordPrefix + key}
	if value != nil {
		write.Record = json.RawMessage(value)
	}
	return write
}

// Load adds another store's entries to the view alone, as for a plan.
func (s *Embedded) Load(entries []Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range entries {
		e.Revision = s.revision
		s.Set(e)
	}
}

// Swap implements [Store].
func (s *Embedded) Swap(_ context.Context, w Write) error {
	if err := w.Check(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Get(w.Key).Revision != w.Revision {
		return ErrConflict
	}
	if !w.Ephemeral {
		if err := s.local.Apply(Embedding(w.Key, w.Value)); err != nil {
			return err
		}
	}
	s.set(w.Key, w.Value)
	return nil
}

// Announce implements [Store].
func (s *Embedded) Announce(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !bytes.Equal(s.Get(key).Value, value) {
		s.set(key, value)
	}
}

func (s *Embedded) set(key string, value []byte) {
	e := Entry{Key: key, Value: value}
	if value != nil {
		s.revision++
		e.Revision = s.revision
	}
	s.Set(e)
}

// Health implements [Store].
func (s *Embedded) Health() error { return nil }
