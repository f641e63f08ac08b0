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
	spare(key string) []byte

	// mend replaces a value by its spare.
	mend(key string) error
}

func (b boltBackend) spare(key string) (value []byte) {
	// One that cannot be read is as good as none.
	_ = b.view(spares, func(all *bolt.Bucket) { value = bytes.Clone(all.Get([]byte(key))) })
	return value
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
// there is such a key.
func (s *Store) read(key string, decode func([]byte) error) (bool, error) {
	value, err := s.backend.Get(key)
	if err != nil || value == nil {
		return false, err
	}
	if err = decode(value); err == nil {
		return true, nil
	}
	b, ok := s.backend.(sparing)
	if !ok || errors.Is(err, ErrNewer) {
		return false, err
	}
	if spare := b.spare(key); spare == nil || decode(spare) != nil {
		return false, err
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
