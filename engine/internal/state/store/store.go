// Package store keeps this host's records: JSON values, each sealed under a
// data key that the key file wraps. A write returns once it is durable, and
// writes that arrive together share one commit.
package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// format is the version of the store as a whole. A release that changes what a
// record means raises it, and migrates from every lower one.
const format = 1

const (
	formatKey  = "meta/format"
	dataKeyKey = "meta/data-key"
)

// ErrWrongKey says that the key file is not the one that sealed the store.
var ErrWrongKey = errors.New("the key does not open the store; pass the --key-file that it was made with")

// Backend is durable, ordered storage of bytes.
type Backend interface {
	// Get returns nil for a key that is absent.
	Get(key string) ([]byte, error)
	Keys(prefix string) ([]string, error)
	// Commit makes all of the changes, or none.
	Commit(changes []Change) error
	Close() error
}

// Change sets a key in a [Backend]. A nil Value deletes it.
type Change struct {
	Key   string
	Value []byte
}

// Store is a set of sealed records.
type Store struct {
	backend Backend
	dataKey Key
	sealer  *Sealer
	wrapper *Sealer // seals the data key

	mu         sync.Mutex
	open       *batch     // gathers writes while an earlier batch commits
	committing sync.Mutex // held for the length of a commit
	scrubbedAt time.Time  // under committing

	mended map[string]bool // under mu
	onMend func(key string)
}

type batch struct {
	changes []Change
	done    chan struct{}
	err     error
}

// IsNew reports whether a backend has never held a store.
func IsNew(b Backend) (bool, error) {
	keys, err := b.Keys("")
	return len(keys) == 0, err
}

// Open opens the store in a backend, or starts one if the backend is empty.
func Open(b Backend, key Key) (*Store, error) {
	wrapper, err := NewSealer(key)
	if err != nil {
		return nil, err
	}
	s := &Store{backend: b, wrapper: wrapper, mended: map[string]bool{}}
	found, err := s.read(formatKey, checkFormat)
	switch {
	case err != nil:
	case found:
		err = s.unwrap(wrapper)
	default:
		s.dataKey, err = initialise(b, wrapper)
	}
	if err == nil {
		s.sealer, err = NewSealer(s.dataKey)
	}
	if err != nil {
		return nil, err
	}
	s.scrub()
	return s, nil
}

func initialise(b Backend, wrapper *Sealer) (Key, error) {
	if fresh, err := IsNew(b); err != nil {
		return Key{}, err
	} else if !fresh {
		return Key{}, errors.New("the store is damaged (it has records but no format number); " + wayOut)
	}
	key := NewKey()
	return key, b.Commit([]Change{
		{formatKey, []byte(strconv.Itoa(format))},
		{dataKeyKey, wrapper.Seal(dataKeyKey, key[:])},
	})
}

func checkFormat(stored []byte) error {
	n, err := strconv.Atoi(string(stored))
	if err != nil {
		return fmt.Errorf("the store is damaged (its format number is %.20q); %s", stored, wayOut)
	}
	if n > format {
		return fmt.Errorf("the store has format %d, and this release reads up to %d: it was %w", n, format, ErrNewer)
	}
	return nil
}

func (s *Store) unwrap(wrapper *Sealer) error {
	found, err := s.read(dataKeyKey, func(wrapped []byte) error {
		raw, err := wrapper.Open(dataKeyKey, wrapped)
		if err != nil || len(raw) != len(Key{}) {
			return ErrWrongKey
		}
		s.dataKey = Key(raw)
		return nil
	})
	if err == nil && !found {
		return errors.New("the store is damaged (its data key is missing); " + wayOut)
	}
	if b, ok := s.backend.(sparing); ok && errors.Is(err, ErrWrongKey) {
		if value, spare := b.copies(dataKeyKey); spare != nil && !bytes.Equal(value, spare) {
			return fmt.Errorf("%w; if that is the key, the store is damaged: %s", err, wayOut)
		}
	}
	return err
}

// Rewrap has the store open with another key from now on.
func (s *Store) Rewrap(key Key) error {
	wrapper, err := NewSealer(key)
	if err != nil {
		return err
	}
	s.committing.Lock()
	defer s.committing.Unlock()
	if err := s.backend.Commit([]Change{{dataKeyKey, wrapper.Seal(dataKeyKey, s.dataKey[:])}}); err != nil {
		return fmt.Errorf("writing to the store: %w", err)
	}
	s.wrapper = wrapper
	return nil
}

// Get decodes a record into a pointer, and reports whether there is one.
func (s *Store) Get(key string, into any) (bool, error) {
	var plain []byte
	found, err := s.read(key, func(sealed []byte) (err error) {
		plain, err = s.sealer.Open(key, sealed)
		return err
	})
	if found && json.Unmarshal(plain, into) != nil {
		// The decoder's own message may quote the record.
		return false, fmt.Errorf("%w %q: it does not decode", ErrDamaged, key)
	}
	return found, err
}

// Write is one record to store as JSON. A nil Record deletes the key.
type Write struct {
	Key    string
	Record any
}

// Put stores one record.
func (s *Store) Put(key string, record any) error { return s.Apply(Write{key, record}) }

// Delete removes one record.
func (s *Store) Delete(key string) error { return s.Apply(Write{Key: key}) }

// Apply makes all of the writes, or none.
func (s *Store) Apply(writes ...Write) error {
	changes := make([]Change, len(writes))
	for i, w := range writes {
		changes[i].Key = w.Key
		if w.Record == nil {
			continue
		}
		plain, err := json.Marshal(w.Record)
		if err != nil {
			return fmt.Errorf("encoding record %q: %w", w.Key, err)
		}
		changes[i].Value = s.sealer.Seal(w.Key, plain)
	}
	return s.commit(changes)
}

// commit joins the open batch. Whoever opened it commits it, as soon as the one
// before is done, so a lone write waits for nothing and a burst syncs once.
func (s *Store) commit(changes []Change) error {
	s.mu.Lock()
	b, first := s.open, s.open == nil
	if first {
		b = &batch{done: make(chan struct{})}
		s.open = b
	}
	b.changes = append(b.changes, changes...)
	s.mu.Unlock()
	if !first {
		<-b.done
		return b.err
	}

	s.committing.Lock()
	defer s.committing.Unlock()
	s.mu.Lock()
	s.open = nil
	s.mu.Unlock()
	if err := s.backend.Commit(b.changes); err != nil {
		b.err = fmt.Errorf("writing to the store: %w", err)
	}
	close(b.done)
	if time.Since(s.scrubbedAt) >= scrubGap {
		s.scrub()
	}
	return b.err
}

// Fork returns a copy in memory, which can be written without effect.
func (s *Store) Fork() (*Store, error) {
	s.committing.Lock()
	defer s.committing.Unlock()
	memory, err := Copy(s.backend)
	if err != nil {
		return nil, err
	}
	return &Store{backend: memory, dataKey: s.dataKey, sealer: s.sealer, wrapper: s.wrapper, mended: map[string]bool{}}, nil
}

// Close closes the backend.
func (s *Store) Close() error { return s.backend.Close() }

// Addresses returns what follows prefix in the keys that have it, for records that are kept by address.
func (s *Store) Addresses(prefix string) ([]loop.Address, error) {
	keys, err := s.Keys(prefix)
	addresses := make([]loop.Address, len(keys))
	for i, key := range keys {
		addresses[i] = loop.Address(strings.TrimPrefix(key, prefix))
	}
	return addresses, err
}
