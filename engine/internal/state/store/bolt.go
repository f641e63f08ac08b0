package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"
)

var bucket = []byte("records")

type boltBackend struct {
	db   *bolt.DB
	path string

	// committed is the ID of the last commit. A file that shows an earlier one has
	// been overwritten, and what bbolt remembers of its free pages would ruin it.
	committed atomic.Int64

	// broken is closed, with fault set, once the file is found damaged while open.
	broken   chan struct{}
	fault    error
	breaking sync.Once
}

func (b *boltBackend) giveUp(cause error) error {
	b.breaking.Do(func() {
		b.fault = fmt.Errorf("the store %s was damaged while in use (%w); end the engine and start it again", b.path, cause)
		close(b.broken)
	})
	return b.fault
}

// guard turns into an error the panic or fault with which bbolt meets a bad page.
// bbolt may hold a lock for good after one, so every call under way is given up
// then, and no other is made.
func guard[T any](b *boltBackend, fn func() (T, error)) (T, error) {
	var none T
	select {
	case <-b.broken:
		return none, b.fault
	default:
	}
	var result T
	done := make(chan error, 1)
	go func() {
		debug.SetPanicOnFault(true)
		defer func() {
			if recover() != nil {
				// What it panicked with may quote a page.
				_ = b.giveUp(errors.New("it is cut short or garbled"))
			}
		}()
		var err error
		result, err = fn()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-b.broken:
		return none, b.fault
	}
}

var errOverwritten = errors.New("an older file was written over it")

func view[T any](b *boltBackend, fn func(*bolt.Tx) T) (T, error) {
	return guard(b, func() (result T, err error) {
		committed := b.committed.Load()
		err = b.db.View(func(tx *bolt.Tx) error {
			if int64(tx.ID()) < committed {
				return b.giveUp(errOverwritten)
			}
			result = fn(tx)
			return nil
		})
		return result, err
	})
}

func (b *boltBackend) update(fn func(*bolt.Tx) error) error {
	_, err := guard(b, func() (struct{}, error) {
		return struct{}{}, b.db.Update(func(tx *bolt.Tx) error {
			id := int64(tx.ID())
			if id <= b.committed.Load() {
				return b.giveUp(errOverwritten)
			}
			tx.OnCommit(func() { b.committed.Store(id) })
			return fn(tx)
		})
	})
	return err
}

func get(tx *bolt.Tx, name []byte, key string) []byte {
	if records := tx.Bucket(name); records != nil {
		return bytes.Clone(records.Get([]byte(key)))
	}
	return nil
}

func (b *boltBackend) Get(key string) ([]byte, error) {
	return view(b, func(tx *bolt.Tx) []byte { return get(tx, bucket, key) })
}

func (b *boltBackend) Keys(prefix string) ([]string, error) { return b.keys(bucket, prefix) }

func (b *boltBackend) keys(name []byte, prefix string) ([]string, error) {
	return view(b, func(tx *bolt.Tx) (keys []string) {
		if records := tx.Bucket(name); records != nil {
			c, p := records.Cursor(), []byte(prefix)
			for k, _ := c.Seek(p); k != nil && bytes.HasPrefix(k, p); k, _ = c.Next() {
				keys = append(keys, string(k))
			}
		}
		return keys
	})
}

func (b *boltBackend) Commit(changes []Change) error {
	// bbolt splits pages only at the end, so out of order a large commit takes quadratic time.
	// The sort is stable, so that the last change to a key still wins.
	changes = slices.SortedStableFunc(slices.Values(changes), func(a, b Change) int { return cmp.Compare(a.Key, b.Key) })
	return b.update(func(tx *bolt.Tx) error {
		return cmp.Or(change(tx, bucket, changes), change(tx, spares, changes))
	})
}

func change(tx *bolt.Tx, name []byte, changes []Change) error {
	records, err := tx.CreateBucketIfNotExists(name)
	for _, c := range changes {
		switch {
		case err != nil:
		case c.Value == nil:
			err = records.Delete([]byte(c.Key))
		default:
			err = records.Put([]byte(c.Key), c.Value)
		}
	}
	return err
}

func (b *boltBackend) Close() error {
	_, err := guard(b, func() (struct{}, error) { return struct{}{}, b.db.Close() })
	return err
}
