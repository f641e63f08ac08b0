// Package datadir owns the layout of the data directory, its lock, and the opening
// of the store in it.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Task returns the directory of the task with an address.
func Task(dir string, address loop.Address) string {
	return filepath.Join(dir, "alloc", filepath.FromSlash(string(address)))
}

// Logs returns the folder of a task's output. It is outside the task's own
// directories, so that the task cannot put anything in a log's place.
func Logs(dir string, address loop.Address) string {
	return filepath.Join(dir, "logs", filepath.FromSlash(string(address)))
}

// Volume returns the folder of a host volume for which the operator names none.
func Volume(dir, name string) string { return filepath.Join(dir, "volumes", name) }

// Artifacts returns the folder of what has been downloaded.
func Artifacts(dir string) string { return filepath.Join(dir, "artifacts") }

// Drivers returns the folder of the drivers' state.
func Drivers(dir string) string { return filepath.Join(dir, "drivers") }

// Processes returns the folder that has a file for each task's process.
func Processes(dir string) string { return filepath.Join(dir, "processes") }

// Control returns the folder of the control socket.
func Control(dir string) string { return filepath.Join(dir, "control") }

// Events returns the folder of the history of events.
func Events(dir string) string { return filepath.Join(dir, "events") }

// StoreFile returns the path of the embedded store.
func StoreFile(dir string) string { return filepath.Join(dir, "store.db") }

// KeyFile returns the path of the key that is made when the user gives none.
func KeyFile(dir string) string { return filepath.Join(dir, "key") }

// Dir is a data directory that this process has to itself.
type Dir struct {
	Path  string
	Store *store.Store
	Key   store.Key
	lock  *os.File
}

// Open locks a data directory and opens its store, creating both if need be.
func Open(path, keyFile string) (_ *Dir, err error) {
	d := &Dir{Path: path}
	if keyFile != "" {
		if d.Key, err = store.ReadKey(keyFile); err != nil {
			return nil, err
		}
	}
	if err := create(path); err != nil {
		return nil, fmt.Errorf("data directory %s cannot be used: %w", path, err)
	}
	if d.lock, err = lock(path); err != nil {
		return nil, err
	}
	backend, err := store.OpenBoltAsFarAsAllowed(StoreFile(path))
	if err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	if keyFile == "" {
		d.Key, err = ownKey(path, backend)
	}
	if err == nil {
		d.Store, err = store.Open(backend, d.Key)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("data directory %s: %w", path, err), backend.Close(), d.lock.Close())
	}
	return d, nil
}

// Snapshot returns a copy in memory of the store of an engine that is not running,
// and the key that opened it. It writes nothing, and is empty if there is no store.
func Snapshot(path, keyFile string) (*store.Store, store.Key, error) {
	key, memory := store.NewKey(), &store.Memory{}
	_, err := os.Stat(StoreFile(path))
	if exists := !errors.Is(err, fs.ErrNotExist); exists {
		backend, err := store.OpenBolt(StoreFile(path), true)
		if err != nil {
			return nil, key, err
		}
		memory, err = store.Copy(backend)
		if err = errors.Join(err, backend.Close()); err != nil {
			return nil, key, err
		}
	}
	fresh, err := store.IsNew(memory)
	if keyFile != "" {
		key, err = store.ReadKey(keyFile)
	} else if !fresh {
		key, err = ownKey(path, memory)
	}
	if err != nil {
		return nil, key, err
	}
	s, err := store.Open(memory, key)
	return s, key, err
}

// create makes the directory so that tasks of other users can pass through it.
func create(path string) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(path, 0o711); err != nil {
			return err
		}
		if err := os.Chmod(path, 0o711); err != nil { // whatever the umask
			return err
		}
	}
	ignore := filepath.Join(path, ".gitignore")
	// It is not synced, so a power cut can leave it empty.
	if info, err := os.Lstat(ignore); err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		return nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(ignore, []byte("*\n"), 0o644)
}

// ownKey reads the directory's key. It makes one only for a store with nothing in
// it: a new key for an old store would be a fresh start in silence.
func ownKey(path string, backend store.Backend) (store.Key, error) {
	key, err := store.ReadKey(KeyFile(path))
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if fresh, err := store.IsNew(backend); err != nil {
		return key, err
	} else if !fresh {
		return key, fmt.Errorf("the store is sealed and %s does not exist; pass the --key-file that it was made with", KeyFile(path))
	}
	return store.CreateKey(KeyFile(path))
}

// Close closes the store and gives up the lock.
func (d *Dir) Close() error { return errors.Join(d.Store.Close(), d.lock.Close()) }

// LockedError says that another process has the data directory.
type LockedError struct {
	Path string
	PID  int // 0 if it is not known
}

func (e *LockedError) Error() string {
	who := "another reconcile"
	if e.PID != 0 {
		who += fmt.Sprintf(" (pid %d)", e.PID)
	}
	return fmt.Sprintf("data directory %s is in use by %s", e.Path, who)
}
