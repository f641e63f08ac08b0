package taskdir

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Entry is a file, a folder or a link of a [Tree].
type Entry struct {
	Path string
	Mode fs.FileMode // with its type

	// Content is a file's SHA-256 in hexadecimal, or a link's target.
	Content string
	Size    int64
	ModTime int64 // in Unix seconds

	// Chown gives it to the task's user. Otherwise it is the engine's.
	Chown bool

	// From is the file of the engine's that has its bytes. It is not saved.
	From string
}

// A list of entries is not JSON, as a name need not be UTF-8.
const entryFormat = "%q %o %q %d %d %t\n"

// SaveEntries replaces the file at a path that no task can reach.
func SaveEntries(name string, entries []Entry) error {
	aside := name + ".new"
	file, err := os.OpenFile(aside, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	for _, e := range entries {
		fmt.Fprintf(w, entryFormat, e.Path, uint32(e.Mode), e.Content, e.Size, e.ModTime, e.Chown)
	}
	if err = errors.Join(w.Flush(), file.Sync(), file.Close()); err == nil {
		err = os.Rename(aside, name)
	}
	if err != nil {
		_ = os.Remove(aside)
		return err
	}
	return SyncPath(filepath.Dir(name))
}

// LoadEntries reads what SaveEntries wrote.
func LoadEntries(name string) (entries []Entry, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for r := bufio.NewReader(file); ; {
		if _, err := r.Peek(1); errors.Is(err, io.EOF) {
			return entries, nil
		}
		var e Entry
		if _, err := fmt.Fscanf(r, entryFormat, &e.Path, &e.Mode, &e.Content, &e.Size, &e.ModTime, &e.Chown); err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", name, err)
		}
		entries = append(entries, e)
	}
}

// SyncPath syncs a file or a folder that no task can reach.
func SyncPath(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (e Entry) sameAs(o Entry) bool {
	return e.Mode == o.Mode && e.Content == o.Content && e.Chown == o.Chown
}

// untouched reports whether a file is as it was placed. A write leaves a time with a fraction.
func (e Entry) untouched(info fs.FileInfo) bool {
	return info.Mode().Type() == e.Mode.Type() && (!e.Mode.IsRegular() || (info.Size() == e.Size && info.ModTime().Equal(time.Unix(e.ModTime, 0))))
}
