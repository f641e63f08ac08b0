package store

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// spares holds a second copy of each value, written in the same commit. A key that
// signs, or what a process has been given, cannot be worked out again.
var spares = []byte("spares")

// sparing is a [Backend] that keeps each value twice.
type sparing interface {
	// copies returns both as they are at one moment, and nil for one that cannot be read.
	copies(key string) (value, spare []byte)

	spareKeys(prefix string) []string

	// mend replaces a value by its spare.
	mend(key string) error
}

func (b boltBackend) copies(key string) (value, spare []byte) {
	_ = b.view(spares, func(all *bolt.Bucket) {
		spare = bytes.Clone(all.Get([]byte(key)))
		if records := all.Tx().Bucket(bucket); records != nil {
			value = bytes.Clone(records.Get([]byte(key)))
		}
	})
	return value, spare
}

func (b boltBackend) spareKeys(prefix string) []string {
	keys, _ := b.keys(spares, prefix) // those that cannot be read are as good as none
	return keys
}

// mend reads the spare inside its own commit, so it undoes no write that came since.
func (b boltBackend) mend(key string) error {
	return guard(func() error {
		return b.db.Update(func(tx *bolt.Tx) error {
			value := tx.Bucket(spares).Get([]byte(key))
			if value == nil {
				return nil
			}
			return tx.Bucket(bucket).Put([]byte(key), bytes.Clone(value))
		})
	})
}

// read has decode accept a key's value or else its spare, and reports whether
// there is such a key. A record whose name is damaged looks absent, so the spare
// is tried then too.
func (s *Store) read(key string, decode func([]byte) error) (bool, error) {
	value, err := s.backend.Get(key)
	if err != nil {
		return false, err
	}
	if value != nil {
		if err = decode(value); err == nil {
			return true, nil
		}
	}
	b, ok := s.backend.(sparing)
	if !ok || errors.Is(err, ErrNewer) {
		return false, err
	}
	value, spare := b.copies(key)
	if spare == nil || decode(spare) != nil {
		return false, err
	}
	if bytes.Equal(value, spare) {
		return true, nil // it was written or mended meanwhile
	}
	_ = b.mend(key) // the next read tries again
	s.mu.Lock()
	first, tell := !s.mended[key], s.onMend
	s.mended[key] = true
	s.mu.Unlock()
	if first && tell != nil {
		tell(key)
	}
	return true, nil
}

// verify mends a record if it must be, and reports whether it can be read.
func (s *Store) verify(key string) bool {
	found, _ := s.read(key, func(sealed []byte) error {
		_, err := s.sealer.Open(key, sealed)
		return err
	})
	return found
}

// Keys lists the keys that start with prefix, in order. They include those of
// which only the spare is left.
func (s *Store) Keys(prefix string) ([]string, error) {
	keys, err := s.backend.Keys(prefix)
	b, ok := s.backend.(sparing)
	if err != nil || !ok {
		return keys, err
	}
	slices.Sort(keys) // a damaged name may be out of place
	for _, key := range b.spareKeys(prefix) {
		if i, listed := slices.BinarySearch(keys, key); !listed && s.verify(key) {
			keys = slices.Insert(keys, i, key)
		}
	}
	return keys, nil
}

// OnMend has tell called once for each record that was found damaged and read
// from its spare, so far or from now on.
func (s *Store) OnMend(tell func(key string)) {
	s.mu.Lock()
	s.onMend = tell
	sofar := slices.Sorted(maps.Keys(s.mended))
	s.mu.Unlock()
	for _, key := range sofar {
		tell(key)
	}
}
