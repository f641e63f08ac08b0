package store

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
)

// OpenBoltAsFarAsAllowed is OpenBolt for writing, unless the file is there and
// cannot be written. It is then read, and commits fail until that changes.
func OpenBoltAsFarAsAllowed(path string) (Backend, error) {
	b, err := OpenBolt(path, false)
	if !errors.Is(err, syscall.EROFS) && !errors.Is(err, fs.ErrPermission) {
		return b, err
	}
	b, readErr := OpenBolt(path, true)
	if readErr != nil {
		return nil, err
	}
	return &reopening{path: path, open: b.(sparingBackend)}, nil
}

type sparingBackend interface {
	Backend
	sparing
}

// reopening is a file that was opened for reading, and is opened again for
// writing at the first commit that it would take.
type reopening struct {
	path string

	mu       sync.RWMutex
	open     sparingBackend
	writable bool
}

func (r *reopening) makeWritable() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writable {
		return nil
	}
	f, err := os.OpenFile(r.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	// bbolt's lock admits no writer beside a reader.
	if err := errors.Join(f.Close(), r.open.Close()); err != nil {
		return err
	}
	b, err := OpenBolt(r.path, false)
	if r.writable = err == nil; err != nil {
		b, _ = OpenBolt(r.path, true) // failing that, reads fail until a commit gets through
	}
	if b != nil {
		r.open = b.(sparingBackend)
	}
	return err
}

func (r *reopening) Commit(changes []Change) error {
	if err := r.makeWritable(); err != nil {
		return err
	}
	return r.open.Commit(changes) // once writable, it is never replaced
}

func (r *reopening) mend(key string) error {
	if err := r.makeWritable(); err != nil {
		return err
	}
	return r.open.mend(key)
}

func (r *reopening) Get(key string) ([]byte, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.open.Get(key)
}

func (r *reopening) Keys(prefix string) ([]string, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.open.Keys(prefix)
}

func (r *reopening) copies(key string) (value, spare []byte) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.open.copies(key)
}

func (r *reopening) spareKeys(prefix string) []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.open.spareKeys(prefix)
}

func (r *reopening) unlike() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if b, ok := r.open.(scrubbing); ok {
		return b.unlike()
	}
	return nil
}

func (r *reopening) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open.Close()
}
