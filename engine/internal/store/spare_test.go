package store

import (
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
		must.NoError(t, s.backend.(boltBackend).db.Update(func(tx *bolt.Tx) error {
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
	must.Nil(t, s.backend.(boltBackend).spare("a"))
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
