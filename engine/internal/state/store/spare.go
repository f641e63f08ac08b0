package store

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"time"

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

// scrubbing is a [sparing] backend on a disk, where a copy can decay unread.
type scrubbing interface {
	sparing

	// unlike lists the keys whose two copies differ.
	unlike() []string
}

// scrubGap is how long after one scrub a commit brings the next.
const scrubGap = time.Hour

func (b *boltBackend) copies(key string) (value, spare []byte) {
	both, _ := view(b, func(tx *bolt.Tx) [2][]byte { return [2][]byte{get(tx, bucket, key), get(tx, spares, key)} })
	return both[0], both[1]
}

func (b *boltBackend) spareKeys(prefix string) []string {
	keys, _ := b.keys(spares, prefix) // those that cannot be read are as good as none
	return keys
}

// mend reads the spare inside its own commit, so it undoes no write that came since.
func (b *boltBackend) mend(key string) error {
	return b.update(func(tx *bolt.Tx) error {
		if value := get(tx, spares, key); value != nil {
			return change(tx, bucket, []Change{{key, value}})
		}
		return nil
	})
}

func (b *boltBackend) unlike() []string {
	keys, _ := view(b, func(tx *bolt.Tx) (keys []string) {
		first, second := tx.Bucket(bucket), tx.Bucket(spares)
		if first == nil || second == nil {
			return nil
		}
		for _, pair := range [][2]*bolt.Bucket{{first, second}, {second, first}} {
			c := pair[0].Cursor()
			for key, value := c.First(); key != nil; key, value = c.Next() {
				if !bytes.Equal(value, pair[1].Get(key)) {
					keys = append(keys, string(key))
				}
			}
		}
		return keys
	})
	slices.Sort(keys)
	return slices.Compact(keys)
}

// scrub makes the two copies of each record alike again, so that damage to one is
// mended before the other is needed. Only copies that differ are unsealed. No commit
// may be under way.
func (s *Store) scrub() {
	s.scrubbedAt = time.Now()
	b, ok := s.backend.(scrubbing)
	if !ok {
		return
	}
	var changes []Change
	for _, key := range b.unlike() {
		if value, spare := b.copies(key); s.sound(key, value) {
			changes = append(changes, Change{key, value})
		} else if s.sound(key, spare) {
			changes = append(changes, Change{key, spare})
		}
	}
	if len(changes) == 0 {
		return
	}
	_ = s.backend.Commit(changes) // the next scrub tries again
	for _, c := range changes {
		s.noteMended(c.Key)
	}
}

func (s *Store) sound(key string, value []byte) bool {
	sealer := s.sealer
	switch key {
	case formatKey:
		return checkFormat(value) == nil
	case dataKeyKey:
		sealer = s.wrapper
	}
	_, err := sealer.Open(key, value)
	return !errors.Is(err, ErrDamaged)
}

func (s *Store) noteMended(key string) {
	s.mu.Lock()
	first, tell := !s.mended[key], s.onMend
	s.mended[key] = true
	s.mu.Unlock()
	if first && tell != nil {
		tell(key)
	}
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
	s.noteMended(key)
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

// OnMend has tell called once for each record of which one copy was found
// damaged, so far or from now on.
func (s *Store) OnMend(tell func(key string)) {
	s.mu.Lock()
	s.onMend = tell
	sofar := slices.Sorted(maps.Keys(s.mended))
	s.mu.Unlock()
	for _, key := range sofar {
		tell(key)
	}
}
