package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// The names hold the number of the format, which is one Entry of JSON a line.
const (
	currentFile = "current.v1.jsonl"
	olderFile   = "older.v1.jsonl"

	// fileLimit is the size at which the current file becomes the older one.
	fileLimit = 4 << 20
)

// journal is a history on disk. A line that does not decode is passed over.
type journal struct {
	dir   string
	limit int64

	// rotating keeps a reader from missing a file that is being renamed.
	rotating sync.RWMutex
}

func (j *journal) append(entries []Entry) error {
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(j.dir, currentFile)
	if info, err := os.Stat(path); err == nil && info.Size() >= j.limit {
		j.rotating.Lock()
		err = os.Rename(path, filepath.Join(j.dir, olderFile))
		j.rotating.Unlock()
		if err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(appendLines(f, entries), f.Close())
}

func appendLines(f *os.File, entries []Entry) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	var last [1]byte
	if _, err := f.ReadAt(last[:], size-1); err == nil && last[0] != '\n' {
		text.WriteByte('\n') // a torn line must not take the next one with it
	}
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, e := range entries {
		_ = encoder.Encode(e) // fails only for a year past 9999, and then writes nothing
	}
	if _, err = f.Write(text.Bytes()); err != nil {
		_ = f.Truncate(size) // the entries are tried again; read copes if this fails too
	}
	return err
}

func (j *journal) read() ([]Entry, error) {
	j.rotating.RLock()
	defer j.rotating.RUnlock()
	var entries []Entry
	seen := map[int64]bool{}
	for _, name := range []string{olderFile, currentFile} {
		text, err := j.end(name, 2*fileLimit)
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(text) {
			if e, ok := decode(line); ok && !seen[e.ID] {
				seen[e.ID] = true
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// lastID reads no more than it must, as it is part of every start.
func (j *journal) lastID() int64 {
	for _, name := range []string{currentFile, olderFile} {
		for _, size := range []int64{8 << 10, 2 * fileLimit} {
			text, _ := j.end(name, size) // what cannot be read cannot be collided with
			for _, line := range slices.Backward(bytes.Split(text, []byte("\n"))) {
				if e, ok := decode(line); ok {
					return e.ID
				}
			}
		}
	}
	return 0
}

// end returns the last bytes of a file, or none if it does not exist.
func (j *journal) end(name string, size int64) ([]byte, error) {
	f, err := os.Open(filepath.Join(j.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, max(0, info.Size()-size), size))
}

func decode(line []byte) (e Entry, ok bool) {
	ok = json.Unmarshal(line, &e) == nil && e.ID > 0
	return e, ok
}
