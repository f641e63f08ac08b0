package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// lockWait outlasts a command that has the file open for one read or write.
const lockWait = 5 * time.Second

const (
	// mapped is address space, not memory. Each time that a commit outgrows it, bbolt doubles
	// it and copies all that the commit holds.
	mapped = 32 << 20

	// growth is the room that the file gains when it is full. Each start reads all of it.
	growth = 256 << 10
)

const wayOut = "put back a copy of it, or move it aside to start afresh, with `reconcile store restore` if you have a backup"

func damagedFile(path string, cause error) error {
	return fmt.Errorf("the store %s is damaged (%w); %s", path, cause, wayOut)
}

// OpenBolt opens a bbolt file, and creates it unless readOnly is set. A damaged
// file that still has one copy of every record is made anew, or for readOnly is
// read into memory.
func OpenBolt(path string, readOnly bool) (Backend, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !readOnly {
		if err := createBolt(path, survey{}); err != nil {
			return nil, fmt.Errorf("creating the store %s: %w", path, err)
		}
		return openBolt(path, false)
	}
	found, err := inspect(path)
	switch {
	case err != nil:
		return nil, err
	case found.fault == nil:
	case !found.whole():
		return nil, damagedFile(path, found.fault)
	case readOnly:
		return found.memory(), nil
	default:
		if err := createBolt(path, found); err != nil {
			return nil, fmt.Errorf("the store %s is damaged (%w), and cannot be rebuilt: %w", path, found.fault, err)
		}
	}
	return openBolt(path, readOnly)
}

func (t tree) values() map[string][]byte {
	values := make(map[string][]byte, len(t.entries))
	for _, e := range t.entries {
		values[e.Key] = e.Value
	}
	return values
}

func inspect(path string) (survey, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return survey{}, fmt.Errorf("opening the store: %w", err)
	case !info.Mode().IsRegular():
		return survey{}, fmt.Errorf("the store %s is not a regular file; %s", path, wayOut)
	case info.Size() == 0:
		// bbolt would take it for a new file, and every key would be made again.
		return survey{}, fmt.Errorf("the store %s is empty; %s", path, wayOut)
	}
	// For reading, bbolt looks at the two first pages alone. Its lock keeps writers out.
	db, err := bolt.Open(path, 0, &bolt.Options{Timeout: lockWait, ReadOnly: true})
	if errors.Is(err, bolterrors.ErrTimeout) || errors.As(err, new(syscall.Errno)) {
		return survey{}, fmt.Errorf("opening the store %s: %w", path, err)
	} else if err != nil {
		return survey{}, damagedFile(path, err)
	}
	defer db.Close()
	file, err := os.ReadFile(path)
	if err != nil {
		return survey{}, fmt.Errorf("reading the store: %w", err)
	}
	return surveyFile(file, db.Info().PageSize), nil
}

func openBolt(path string, readOnly bool) (Backend, error) {
	options := &bolt.Options{Timeout: lockWait, ReadOnly: readOnly, FreelistType: bolt.FreelistMapType}
	if runtime.GOOS != "windows" { // where the file would grow to the size of its map
		options.InitialMmapSize = mapped
	}
	db, err := bolt.Open(path, 0o600, options)
	if err != nil {
		return nil, fmt.Errorf("opening the store %s: %w", path, err)
	}
	db.AllocSize = growth
	return &boltBackend{db: db, path: path, broken: make(chan struct{})}, nil
}

// createBolt makes the file aside, so that a crash leaves no half of one.
func createBolt(path string, from survey) error {
	aside := path + ".new"
	if err := os.RemoveAll(aside); err != nil {
		return err
	}
	db, err := bolt.Open(aside, 0o600, nil)
	if err != nil {
		return err
	}
	if len(from.records.entries)+len(from.spares.entries) > 0 {
		err = db.Update(func(tx *bolt.Tx) error {
			return cmp.Or(change(tx, bucket, from.records.complete(from.spares)), change(tx, spares, from.spares.complete(from.records)))
		})
	}
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(aside, path), syncDir(filepath.Dir(path)))
}

// complete returns the entries of a tree. One with a fault takes its names from the
// other, and has an empty value for each that it lost, which [Store.scrub] mends.
func (t tree) complete(other tree) []Change {
	if t.fault == nil {
		return t.entries
	}
	left, all := t.values(), make([]Change, len(other.entries))
	for i, e := range other.entries {
		all[i] = Change{e.Key, append([]byte{}, left[e.Key]...)}
	}
	return all
}

// memory is what [createBolt] would store, in memory.
func (s survey) memory() *Memory {
	return &Memory{
		values: tree{entries: s.records.complete(s.spares)}.values(),
		spares: tree{entries: s.spares.complete(s.records)}.values(),
	}
}
