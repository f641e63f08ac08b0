package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/shoenig/test/must"
)

func openFile(t *testing.T, path string, key Key) (*Store, error) {
	t.Helper()
	b, err := OpenBolt(path, false)
	if err != nil {
		return nil, err
	}
	s, err := Open(b, key)
	if err != nil {
		must.NoError(t, b.Close())
	}
	return s, err
}

func TestRecordsAreSealedAndOpenOnlyWithTheirKey(t *testing.T) {
	path, key, other := filepath.Join(t.TempDir(), "store.db"), NewKey(), NewKey()
	s, err := openFile(t, path, key)
	must.NoError(t, err)
	must.NoError(t, s.Put("a", "canary"))
	must.NoError(t, s.Rewrap(other))
	must.NoError(t, s.Close())

	raw, err := os.ReadFile(path)
	must.NoError(t, err)
	must.StrNotContains(t, string(raw), "canary")
	_, err = openFile(t, path, key)
	must.ErrorIs(t, err, ErrWrongKey)

	s, err = openFile(t, path, other)
	must.NoError(t, err)
	defer s.Close()
	var got string
	found, err := s.Get("a", &got)
	must.NoError(t, err)
	must.True(t, found)
	must.Eq(t, "canary", got)
}

func TestDamageIsToldApartFromANewerFormat(t *testing.T) {
	b := &Memory{}
	s, err := Open(b, NewKey())
	must.NoError(t, err)
	must.NoError(t, s.Put("a", 1))
	good, _ := b.Get("a")
	newer := s.sealer.aead.Seal([]byte{recordFormat + 1}, nil, []byte("1"), label(recordFormat+1, "b"))

	for name, c := range map[string]struct {
		value []byte
		want  error
	}{
		"truncated":        {good[:len(good)/2], ErrDamaged},
		"empty":            {[]byte{}, ErrDamaged},
		"another's record": {good, ErrDamaged},
		"stray first byte": {append([]byte{9}, good[1:]...), ErrDamaged},
		"newer":            {newer, ErrNewer},
	} {
		must.NoError(t, b.Commit([]Change{{"b", c.value}}))
		_, err := s.Get("b", new(int))
		must.ErrorIs(t, err, c.want, must.Sprint(name))
	}
}

func TestRuinedFileIsAnErrorAndNeverAFreshStart(t *testing.T) {
	for size, want := range map[int64]string{8192: "damaged", 100: "invalid database", 0: "is empty"} {
		path, key := filepath.Join(t.TempDir(), "store.db"), NewKey()
		s, err := openFile(t, path, key)
		must.NoError(t, err)
		must.NoError(t, s.Close())
		must.NoError(t, os.Truncate(path, size))
		_, err = openFile(t, path, key)
		must.ErrorContains(t, err, want)
	}
}

// gatedBackend holds each commit until the test lets it go, with the test's result.
type gatedBackend struct {
	Backend
	entered chan int
	result  chan error
}

func (g gatedBackend) Commit(changes []Change) error {
	g.entered <- len(changes)
	return <-g.result
}

func TestWritesThatArriveTogetherShareACommitAndItsError(t *testing.T) {
	s, err := Open(&Memory{}, NewKey())
	must.NoError(t, err)
	gate := gatedBackend{s.backend, make(chan int), make(chan error)}
	s.backend = gate

	const writers = 50
	full := errors.New("disk full")
	var group sync.WaitGroup
	group.Go(func() { must.NoError(t, s.Put("first", 0)) })
	must.Eq(t, 1, <-gate.entered)
	for i := range writers {
		group.Go(func() { must.ErrorIs(t, s.Put(fmt.Sprint(i), i), full) })
	}
	for gathered := 0; gathered < writers; runtime.Gosched() {
		s.mu.Lock()
		if s.open != nil {
			gathered = len(s.open.changes)
		}
		s.mu.Unlock()
	}
	gate.result <- nil
	must.Eq(t, writers, <-gate.entered)
	gate.result <- full
	group.Wait()
}
