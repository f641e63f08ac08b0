package store

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
	bolt "go.etcd.io/bbolt"
)

func TestDamagedValueIsReadFromItsLatestSpareAndMended(t *testing.T) {
	s, err := openFile(t, filepath.Join(t.TempDir(), "store.db"), NewKey())
	must.NoError(t, err)
	defer s.Close()
	damage := func(name []byte) {
		must.NoError(t, s.backend.(*boltBackend).db.Update(func(tx *bolt.Tx) error {
			return tx.Bucket(name).Put([]byte("a"), []byte("junk"))
		}))
	}
	var told []string
	s.OnMend(func(key string) { told = append(told, key) })
	must.NoError(t, s.Put("a", "old"))
	must.NoError(t, s.Put("a", "new"))

	var got string
	for _, name := range [][]byte{bucket, spares} {
		damage(name)
		_, err = s.Get("a", &got)
		must.NoError(t, err)
		must.Eq(t, "new", got)
	}
	must.Eq(t, []string{"a"}, told)

	damage(bucket)
	_, err = s.Get("a", &got)
	must.ErrorIs(t, err, ErrDamaged)

	must.NoError(t, s.Delete("a"))
	must.Len(t, 0, s.backend.(*boltBackend).spareKeys("a"))
}

// damageName alters the name under which one copy of a record is kept.
func damageName(t *testing.T, s *Store, copies []byte, key string) {
	t.Helper()
	must.NoError(t, s.backend.(*boltBackend).db.Update(func(tx *bolt.Tx) error {
		b := tx.Bucket(copies)
		value := bytes.Clone(b.Get([]byte(key)))
		return errors.Join(b.Delete([]byte(key)), b.Put([]byte("x"+key[1:]), value))
	}))
}

func TestRecordWhoseNameIsDamagedIsNotTakenForAbsent(t *testing.T) {
	s, err := openFile(t, filepath.Join(t.TempDir(), "store.db"), NewKey())
	must.NoError(t, err)
	defer s.Close()
	var told []string
	s.OnMend(func(key string) { told = append(told, key) })
	must.NoError(t, s.Apply(Write{"task/a", 1}, Write{"task/b", 2}, Write{"task/c", 3}))
	damageName(t, s, bucket, "task/a")
	damageName(t, s, bucket, "task/b")
	damageName(t, s, spares, "task/c")

	var got int
	found, err := s.Get("task/a", &got)
	must.NoError(t, err)
	must.True(t, found)
	must.Eq(t, 1, got)

	keys, err := s.Keys("task/")
	must.NoError(t, err)
	must.Eq(t, []string{"task/a", "task/b", "task/c"}, keys)
	must.Eq(t, []string{"task/a", "task/b"}, told)

	keys, err = s.Keys("xask/c")
	must.NoError(t, err)
	must.Len(t, 0, keys)
}

func TestCopiesOfAStoreReadADamagedRecordFromItsSpare(t *testing.T) {
	key := NewKey()
	s, err := openFile(t, filepath.Join(t.TempDir(), "store.db"), key)
	must.NoError(t, err)
	defer s.Close()
	must.NoError(t, s.Apply(Write{"a", "kept"}, Write{"b", "kept"}))
	damageName(t, s, bucket, "b")
	must.NoError(t, s.backend.(*boltBackend).db.Update(func(tx *bolt.Tx) (err error) {
		for _, name := range []string{"a", formatKey, dataKeyKey} {
			err = errors.Join(err, tx.Bucket(bucket).Put([]byte(name), []byte("junk")))
		}
		return err
	}))

	copied, err := Copy(s.backend)
	must.NoError(t, err)
	exported := &Memory{}
	must.NoError(t, s.Export(key, func(c Change) error { return exported.Commit([]Change{c}) }))
	for _, backend := range []Backend{copied, exported} {
		other, err := Open(backend, key)
		must.NoError(t, err)
		for _, name := range []string{"a", "b"} {
			var got string
			_, err = other.Get(name, &got)
			must.NoError(t, err)
			must.Eq(t, "kept", got)

			must.NoError(t, other.Delete(name))
			found, err := other.Get(name, &got)
			must.NoError(t, err)
			must.False(t, found)
		}
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, size := range []int{1, 100} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			backend, err := OpenBolt(filepath.Join(b.TempDir(), "store.db"), false)
			must.NoError(b, err)
			defer backend.Close()
			changes := make([]Change, 1000)
			for i := range changes {
				changes[i] = Change{fmt.Sprintf("task/%04d", i), make([]byte, 900)}
			}
			must.NoError(b, backend.Commit(changes))
			for b.Loop() {
				must.NoError(b, backend.Commit(changes[:size]))
			}
		})
	}
}
