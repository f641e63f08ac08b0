package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
)

var bucket = []byte("records")

// lockWait outlasts a command that has the file open for one read or write.
const lockWait = 5 * time.Second

type boltBackend struct {
	db *bolt.DB
}

// OpenBolt opens a bbolt file, and creates it unless readOnly is set.
func OpenBolt(path string, readOnly bool) (Backend, error) {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) && !readOnly {
		if err := createBolt(path); err != nil {
			return nil, fmt.Errorf("creating the store %s: %w", path, err)
		}
	} else if empty(path) {
		// bbolt would take it for a new file, and every key would be made again.
		return nil, fmt.Errorf("the store %s is empty; restore it from a backup, or delete it to start afresh", path)
	}
	var db *bolt.DB
	err := guard(func() (err error) {
		db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: lockWait, ReadOnly: readOnly, FreelistType: bolt.FreelistMapType})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	return boltBackend{db}, nil
}

func empty(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == 0
}

// createBolt makes the file aside, so that a crash leaves no half of one.
func createBolt(path string) error {
	aside := path + ".new"
	if err := os.RemoveAll(aside); err != nil {
		return err
	}
	db, err := bolt.Open(aside, 0o600, nil)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	return errors.Join(os.Rename(aside, path), syncDir(filepath.Dir(path)))
}

// guard turns into an error the panic or fault with which bbolt meets a bad page.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the store's file is damaged; restore it from a backup: %v", r)
		}
	}()
	return fn()
}

func (b boltBackend) view(name []byte, fn func(*bolt.Bucket)) error {
	return guard(func() error {
		return b.db.View(func(tx *bolt.Tx) error {
			if records := tx.Bucket(name); records != nil {
				fn(records)
			}
			return nil
		})
	})
}

func (b boltBackend) Get(key string) (value []byte, err error) {
	err = b.view(bucket, func(records *bolt.Bucket) { value = bytes.Clone(records.Get([]byte(key))) })
	return value, err
}

func (b boltBackend) Keys(prefix string) ([]string, error) { return b.keys(bucket, prefix) }

func (b boltBackend) keys(name []byte, prefix string) (keys []string, err error) {
	err = b.view(name, func(records *bolt.Bucket) {
		c, p := records.Cursor(), []byte(prefix)
		for k, _ := c.Seek(p); k != nil && bytes.HasPrefix(k, p); k, _ = c.Next() {
			keys = append(keys, string(k))
		}
	})
	return keys, err
}

func (b boltBackend) Commit(changes []Change) error {
	return guard(func() error {
		return b.db.Update(func(tx *bolt.Tx) error {
			return cmp.Or(change(tx, bucket, changes), change(tx, spares, changes))
		})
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

func (b boltBackend) Close() error { return b.db.Close() }
