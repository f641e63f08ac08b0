package acme

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

// load returns a record of the shared store, which is zero if it is absent or damaged.
func load[T any](s shared.Store, key string) (record T, revision int64, damage error) {
	entry := s.Get(key)
	if entry.Revision == 0 || entry.Err != nil {
		return record, entry.Revision, entry.Err
	}
	if err := json.Unmarshal(entry.Value, &record); err != nil {
		return *new(T), entry.Revision, err
	}
	return record, entry.Revision, nil
}

// update changes a record, again if another writer comes first, and returns what stands.
// Change reports whether there is anything to write.
func update[T any](ctx context.Context, s shared.Store, key string, change func(*T) bool) (T, error) {
	for {
		record, revision, _ := load[T](s, key)
		if !change(&record) {
			return record, nil
		}
		value, err := json.Marshal(record)
		if err == nil {
			err = s.Swap(ctx, shared.Write{Key: key, Value: value, Revision: revision})
		}
		if err == nil {
			return record, nil
		}
		if !errors.Is(err, shared.ErrConflict) {
			return record, fmt.Errorf("storing the account: %w", err)
		}
	}
}
