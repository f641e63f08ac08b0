package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/text/encoding/unicode"
)

// usedStore makes a store through writes and deletions, and checks after each
// commit that the survey finds no fault with a sound file.
func usedStore(t testing.TB, rng *rand.Rand, key Key, commits int) (file []byte, records map[string]string) {
	t.Helper()
	path, records := filepath.Join(t.TempDir(), "store.db"), map[string]string{}
	b, err := OpenBolt(path, false)
	must.NoError(t, err)
	s, err := Open(b, key)
	must.NoError(t, err)
	defer s.Close()
	for i := range commits + 1 {
		var writes []Write
		// The last commit changes nothing, as damage to it looks like a crash before it.
		for n := rng.IntN(30); n > 0 && i < commits; n-- {
			name := fmt.Sprint("record/", rng.IntN(60))
			if rng.IntN(3) == 0 {
				delete(records, name)
				writes = append(writes, Write{Key: name})
			} else {
				records[name] = strings.Repeat("x", rng.IntN(1<<rng.IntN(14)))
				writes = append(writes, Write{name, records[name]})
			}
		}
		must.NoError(t, s.Apply(writes...))
		file, err = os.ReadFile(path)
		must.NoError(t, err)
		must.NoError(t, surveyFile(file, os.Getpagesize()).fault)
	}
	return file, records
}

func mangle(rng *rand.Rand, sound []byte) []byte {
	size, file := os.Getpagesize(), bytes.Clone(sound)
	used := len(bytes.TrimRight(file, "\x00"))
	pick := func() []byte { return file[rng.IntN(used/size+1)*size%len(file):][:size] }
	kind := rng.IntN(7)
	for range 1 + rng.IntN(3) {
		switch page := pick(); kind {
		case 0:
			return file[:rng.IntN(used)]
		case 1:
			return file[:rng.IntN(used/size)*size]
		case 2:
			clear(page)
		case 3:
			for i := rng.IntN(2) * pageHeader; i < size; i++ {
				page[i] = byte(rng.Uint32())
			}
		case 4:
			page[rng.IntN(4*pageHeader)] ^= 1 << rng.IntN(8)
		case 5:
			copy(page, pick())
		case 6: // a page that is its own child, if it is a branch
			copy(page[pageHeader+8:], page[:8])
		}
	}
	return file
}

func TestMangledFileIsRefusedOrGivesNoWrongAnswer(t *testing.T) {
	t.Parallel()
	path, key := filepath.Join(t.TempDir(), "store.db"), NewKey()
	var refused, rebuilt int
	for seed := range uint64(4) {
		rng := rand.New(rand.NewPCG(seed, 0))
		sound, records := usedStore(t, rng, key, 1+int(seed)*10)
		for i := range 150 {
			file, readOnly, where := mangle(rng, sound), i%3 != 0, must.Sprintf("seed %d, round %d", seed, i)
			must.NoError(t, os.WriteFile(path, file, 0o600))
			b, err := OpenBolt(path, readOnly)
			if err != nil {
				must.ErrorContains(t, err, path, where)
				must.ErrorContains(t, err, wayOut, where)
				left, _ := os.ReadFile(path)
				must.True(t, bytes.Equal(file, left), where)
				refused++
				continue
			}
			if surveyFile(file, os.Getpagesize()).fault != nil {
				rebuilt++
			}
			s, err := Open(b, key)
			must.NoError(t, err, where)
			names, err := s.Keys("record/")
			must.NoError(t, err, where)
			must.Eq(t, slices.Sorted(maps.Keys(records)), names, where)
			for name, want := range records {
				var got string
				if _, err := s.Get(name, &got); !errors.Is(err, ErrDamaged) {
					must.NoError(t, err, where)
					must.True(t, want == got, where)
				}
			}
			if !readOnly {
				must.NoError(t, s.Apply(Write{"record/1", "new"}, Write{Key: "record/2"}), where)
			}
			must.NoError(t, s.Close(), where)
		}
	}
	must.Greater(t, 50, refused)
	must.Greater(t, 50, rebuilt)
}

func TestLostPageIsMendedFromTheOtherCopiesAndToldOf(t *testing.T) {
	t.Parallel()
	path, key := filepath.Join(t.TempDir(), "store.db"), NewKey()
	s, err := openFile(t, path, key)
	must.NoError(t, err)
	value := strings.Repeat("x", 2000)
	must.NoError(t, s.Put("precious", value))
	must.NoError(t, s.Close())

	for _, name := range [][]byte{bucket, spares} {
		var root int
		db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
		must.NoError(t, err)
		must.NoError(t, db.View(func(tx *bolt.Tx) error { root = int(tx.Bucket(name).Root()); return nil }))
		must.NoError(t, db.Close())
		file, err := os.ReadFile(path)
		must.NoError(t, err)
		size := os.Getpagesize()
		clear(file[root*size:][:size])
		must.NoError(t, os.WriteFile(path, file, 0o600))

		s, err = openFile(t, path, key)
		must.NoError(t, err)
		var got string
		_, err = s.Get("precious", &got)
		must.NoError(t, err)
		must.Eq(t, value, got)
		must.SliceEmpty(t, s.backend.(scrubbing).unlike())
		must.NoError(t, s.Close())
		must.True(t, s.mended["precious"])
	}
}

func TestFileMangledWhileOpenHangsNoCall(t *testing.T) {
	t.Parallel()
	key := NewKey()
	older, _ := usedStore(t, rand.New(rand.NewPCG(1, 0)), key, 5)
	size := os.Getpagesize()
	for name, content := range map[string][]byte{
		"emptied":     nil,
		"cut short":   older[:2*size],
		"zeroed":      make([]byte, len(older)),
		"overwritten": older,
	} {
		path := filepath.Join(t.TempDir(), "store.db")
		must.NoError(t, os.WriteFile(path, older, 0o600))
		s, err := openFile(t, path, key)
		must.NoError(t, err)
		must.NoError(t, s.Put("a", 1))
		must.NoError(t, os.WriteFile(path, content, 0o600))

		var group sync.WaitGroup
		for range 8 {
			group.Go(func() { must.ErrorContains(t, s.Put("a", 2), "start it again", must.Sprint(name)) })
			group.Go(func() {
				_, err := s.Get("a", new(int))
				must.ErrorContains(t, err, "start it again", must.Sprint(name))
			})
		}
		group.Wait()
		must.ErrorContains(t, s.Close(), path)
	}
}

func TestDamagedSpareIsMendedBeforeItIsNeeded(t *testing.T) {
	t.Parallel()
	path, key := filepath.Join(t.TempDir(), "store.db"), NewKey()
	s, err := openFile(t, path, key)
	must.NoError(t, err)
	must.NoError(t, s.Put("a", "kept"))
	damage := func(name []byte) {
		must.NoError(t, s.backend.(*boltBackend).db.Update(func(tx *bolt.Tx) error {
			return change(tx, name, []Change{{"a", []byte("junk")}, {dataKeyKey, []byte("junk")}, {formatKey, nil}})
		}))
	}
	reopen := func() {
		must.NoError(t, s.Close())
		s, err = openFile(t, path, key)
		must.NoError(t, err)
	}
	anHourLater := func() {
		s.scrubbedAt = time.Now().Add(-scrubGap)
		must.NoError(t, s.Put("b", 1))
	}
	for _, scrub := range []func(){anHourLater, reopen} {
		damage(spares)
		scrub()
		var told []string
		s.OnMend(func(key string) { told = append(told, key) })
		must.Eq(t, []string{"a", dataKeyKey, formatKey}, told)

		damage(bucket)
		reopen()
		var got string
		_, err = s.Get("a", &got)
		must.NoError(t, err)
		must.Eq(t, "kept", got)
	}
	must.NoError(t, s.Close())
}

func TestKeyFileIsReadInEachEncodingThatHasAMark(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "key")
	key, err := CreateKey(path)
	must.NoError(t, err)
	plain, err := os.ReadFile(path)
	must.NoError(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(plain)
	must.NoError(t, err)
	for _, saved := range [][]byte{plain, append([]byte("\ufeff"), plain...), wide} {
		must.NoError(t, os.WriteFile(path, saved, 0o600))
		got, err := ReadKey(path)
		must.NoError(t, err)
		must.Eq(t, key, got)
	}
}

func FuzzSurvey(f *testing.F) {
	file, _ := usedStore(f, rand.New(rand.NewPCG(1, 0)), NewKey(), 3)
	size := os.Getpagesize()
	f.Add(uint32(4*size+8), []byte{branchPage})
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		mangled := bytes.Clone(file)
		copy(mangled[int(at)%len(file):], patch)
		if found := surveyFile(mangled, size); found.fault == nil {
			must.True(t, slices.IsSortedFunc(found.records.entries, func(a, b Change) int { return strings.Compare(a.Key, b.Key) }))
		}
	})
}
