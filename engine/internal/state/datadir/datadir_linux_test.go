package datadir

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// filled returns a closed data directory whose store has a record "k".
func filled(t *testing.T, keyFile string) string {
	path := filepath.Join(t.TempDir(), "data")
	d, err := Open(path, keyFile)
	must.NoError(t, err)
	must.NoError(t, d.Store.Put("k", "stored"))
	must.NoError(t, d.Close())
	return path
}

func TestSecondEngineIsRefusedAndToldWhoHasTheDirectory(t *testing.T) {
	t.Parallel()
	path := filled(t, "")
	first, err := Open(path, "")
	must.NoError(t, err)
	_, err = Open(path, "")
	locked, ok := errors.AsType[*LockedError](err)
	must.True(t, ok)
	must.Eq(t, os.Getpid(), locked.PID)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must.ErrorIs(t, AwaitUnlocked(ended, path), context.Canceled)

	must.NoError(t, first.Close())
	must.NoError(t, AwaitUnlocked(ended, path))
}

func TestOthersMayPassThroughTheDirectoryButNotReadItsKey(t *testing.T) {
	t.Parallel()
	path := filled(t, "")
	must.FileMode(t, path, os.ModeDir|0o711)
	must.FileMode(t, KeyFile(path), 0o600)
}

func TestSealedStoreNeverGetsANewKey(t *testing.T) {
	t.Parallel()
	keyFile := filepath.Join(t.TempDir(), "key")
	_, err := store.CreateKey(keyFile)
	must.NoError(t, err)
	path := filled(t, keyFile)
	_, err = Open(path, "")
	must.ErrorContains(t, err, "pass the --key-file")
	_, _, err = Snapshot(path, "")
	must.ErrorContains(t, err, "pass the --key-file")
	must.FileNotExists(t, KeyFile(path))

	// The attempt that failed let go of the lock.
	d, err := Open(path, keyFile)
	must.NoError(t, err)
	must.NoError(t, d.Close())
}

func TestSnapshotWritesNothing(t *testing.T) {
	t.Parallel()
	absent := filepath.Join(t.TempDir(), "data")
	_, _, err := Snapshot(absent, "")
	must.NoError(t, err)
	must.DirNotExists(t, absent)

	path := filled(t, "")
	for range 2 {
		copied, _, err := Snapshot(path, "")
		must.NoError(t, err)
		var value string
		_, err = copied.Get("k", &value)
		must.NoError(t, err)
		must.Eq(t, "stored", value)
		must.NoError(t, copied.Put("k", "changed"))
	}
}

func TestEmptyGitignoreIsWrittenAgain(t *testing.T) {
	dir := t.TempDir()
	ignore := filepath.Join(dir, ".gitignore")
	for before, after := range map[string]string{"": "*\n", "mine\n": "mine\n"} {
		must.NoError(t, os.WriteFile(ignore, []byte(before), 0o644))
		must.NoError(t, create(dir))
		text, err := os.ReadFile(ignore)
		must.NoError(t, err)
		must.Eq(t, after, string(text))
	}
}
