package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Where the local store keeps what this host knows of etcd.
const (
	membershipKey = "etcd/membership"
	copyPrefix    = "etcd/copy/"
)

// membership ties a data directory to the store that it follows.
type membership struct {
	// Host tells a restart of this host from another host of the same name.
	Host string `json:"host"`

	// Origin and URL are those of the store, once it has been reached.
	Origin string `json:"origin,omitempty"`
	URL    string `json:"url,omitempty"`
}

// copied is one key of the local copy.
type copied struct {
	Value    []byte `json:"value"`
	Revision int64  `json:"revision"`
}

func readMembership(local *store.Store) (membership, error) {
	var m membership
	if _, err := local.Get(membershipKey, &m); err != nil {
		return membership{}, fmt.Errorf("%w; join etcd afresh with `reconcile store migrate --discard-local`", err)
	}
	return m, nil
}

// recall returns what a data directory that is to follow etcd knows of it.
func recall(local *store.Store) (membership, []shared.Entry, error) {
	if own, err := shared.HasEmbedded(local); err != nil {
		return membership{}, nil, err
	} else if own {
		return membership{}, nil, errUnmigrated
	}
	m, err := readMembership(local)
	if err != nil {
		return membership{}, nil, err
	}
	entries, err := Copied(local)
	return m, entries, err
}

// accepts refuses a store, known by its origins, that would take from this host's
// tasks a key or a variable which they have from another. An empty one has none.
func (m membership) accepts(origins []string, held []shared.Entry) error {
	switch {
	case m.Origin == "" || slices.Contains(origins, m.Origin):
		return nil
	case !slices.ContainsFunc(held, func(e shared.Entry) bool { return shared.Durable(e.Key) }):
		return nil
	case len(origins) == 0:
		return refusal("%w, but this host has followed %s; check --store, or fill it with `reconcile store restore`, "+
			"or from this host's copy with `reconcile store migrate`", ErrNoStore, m.URL)
	}
	return refusal("it is not the store that this host has followed at %s, and would change what its tasks trust; "+
		"check --store, or accept that with `reconcile store migrate --discard-local`", m.URL)
}

// Follows returns the URL of the store that a data directory has joined, or "".
func Follows(local *store.Store) (string, error) {
	m, err := readMembership(local)
	return m.URL, err
}

// Copied returns the local copy. A damaged key is left for etcd to supply.
func Copied(local *store.Store) ([]shared.Entry, error) {
	keys, err := local.Keys(copyPrefix)
	if err != nil {
		return nil, err
	}
	entries := make([]shared.Entry, 0, len(keys))
	for _, key := range keys {
		c := copied{Revision: 1}
		_, err := local.Get(key, &c)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		entries = append(entries, shared.Entry{Key: strings.TrimPrefix(key, copyPrefix), Value: c.Value, Revision: c.Revision, Err: err})
	}
	return entries, nil
}

// copyWrites returns what brings the local copy up to date with some changes.
// A key that is damaged in etcd keeps its last good copy.
func copyWrites(changes []shared.Entry) []store.Write {
	var writes []store.Write
	for _, e := range changes {
		switch {
		case !shared.Durable(e.Key) || e.Err != nil:
		case e.Revision == 0:
			writes = append(writes, store.Write{Key: copyPrefix + e.Key})
		default:
			writes = append(writes, store.Write{Key: copyPrefix + e.Key, Record: copied{e.Value, e.Revision}})
		}
	}
	return writes
}

// Copy returns what a data directory last saw of its store.
func Copy(local *store.Store) (shared.Snapshot, error) {
	m, err := readMembership(local)
	if err != nil {
		return shared.Snapshot{}, err
	}
	entries, err := Copied(local)
	if err != nil {
		return shared.Snapshot{}, err
	}
	snapshot, err := shared.SnapshotOf(entries)
	if m.Origin != "" {
		snapshot.Origins = []string{m.Origin}
	}
	return snapshot, err
}

// Leaving returns the writes that make a data directory forget its store.
func Leaving(local *store.Store) ([]store.Write, error) {
	keys, err := local.Keys(copyPrefix)
	writes := []store.Write{{Key: membershipKey}}
	for _, key := range keys {
		writes = append(writes, store.Write{Key: key})
	}
	return writes, err
}
