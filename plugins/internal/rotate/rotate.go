// Package rotate writes a stream to numbered files of bounded size and count,
// in a folder that someone else may tamper with.
package rotate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Files is the series Name.0, Name.1 and so on in Dir. It touches the disk only
// when written to, and is not safe for concurrent use.
type Files struct {
	// Root is a trusted folder above Dir, which no link can lead out of. Empty
	// means Dir's parent.
	Root string
	Dir  string
	Name string

	// Where these are not positive, ten files of 10 MiB are kept.
	MaxFiles int
	MaxBytes int64

	file *os.File
	room int64
}

// Prepare creates Dir.
func (f *Files) Prepare() error {
	dir, err := f.openDir()
	if err != nil {
		return err
	}
	return dir.Close()
}

// Write implements [io.Writer].
func (f *Files) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		n, err := f.Append(func(file *os.File, room int64) (int, error) {
			rest := p[written:]
			return file.Write(rest[:min(int64(len(rest)), room)])
		})
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Append lets write add at most room bytes to the newest file.
func (f *Files) Append(write func(file *os.File, room int64) (int, error)) (int, error) {
	if f.file == nil {
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	n, err := write(f.file, f.room)
	f.room -= int64(n)
	if f.room <= 0 {
		err = errors.Join(err, f.Close())
	}
	return n, err
}

// Close closes the newest file. A later write opens it again.
func (f *Files) Close() error {
	if f.file == nil {
		return nil
	}
	err := f.file.Close()
	f.file = nil
	return err
}

func (f *Files) openDir() (*os.Root, error) {
	top := cmp.Or(f.Root, filepath.Dir(filepath.Clean(f.Dir)))
	rel, err := filepath.Rel(top, f.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(top, 0o750); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil, err
	}
	defer root.Close()

	if info, err := root.Lstat(rel); err != nil || !info.IsDir() {
		if err == nil {
			_ = root.Remove(rel) // MkdirAll reports what is still in the way
		}
		if err := root.MkdirAll(rel, 0o750); err != nil {
			return nil, fmt.Errorf("create %s: %w", f.Dir, err)
		}
	}
	// The final dot makes a FIFO that was just swapped in fail rather than block.
	return root.OpenRoot(rel + string(filepath.Separator) + ".")
}

// open carries on with the newest file or starts the next, and drops the oldest.
func (f *Files) open() error {
	if f.MaxFiles <= 0 {
		f.MaxFiles = 10
	}
	if f.MaxBytes <= 0 {
		f.MaxBytes = 10 << 20
	}
	dir, err := f.openDir()
	if err != nil {
		return err
	}
	defer dir.Close()

	entries, err := fs.ReadDir(dir.FS(), ".")
	if err != nil {
		return err
	}
	var indexes []int
	newest := -1
	for _, entry := range entries {
		suffix, ok := strings.CutPrefix(entry.Name(), f.Name+".")
		if i, err := strconv.ParseUint(suffix, 10, strconv.IntSize-2); ok && err == nil {
			indexes = append(indexes, int(i))
			newest = max(newest, int(i))
		}
	}

	resumed := newest >= 0 && f.resume(dir, f.name(newest))
	if !resumed {
		newest++
	}
	// Pruning comes first, since it may be what makes room on a full disk.
	for _, i := range indexes {
		if i <= newest-f.MaxFiles {
			_ = dir.Remove(f.name(i)) // tried again at the next rotation
		}
	}
	if resumed {
		return nil
	}
	f.file, err = dir.OpenFile(f.name(newest), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	f.room = f.MaxBytes
	return err
}

// resume opens name if it has room left and is a plain file with no other name.
func (f *Files) resume(dir *os.Root, name string) bool {
	seen, err := dir.Lstat(name)
	if err != nil || !seen.Mode().IsRegular() || seen.Size() >= f.MaxBytes {
		return false
	}
	// No O_APPEND: splice refuses it.
	file, err := dir.OpenFile(name, os.O_WRONLY|nonblock, 0)
	if err != nil {
		return false
	}
	if opened, err := file.Stat(); err == nil && os.SameFile(seen, opened) && !linked(opened) {
		if size, err := file.Seek(0, io.SeekEnd); err == nil && size < f.MaxBytes {
			f.file, f.room = file, f.MaxBytes-size
			return true
		}
	}
	_ = file.Close()
	return false
}

func (f *Files) name(index int) string { return f.Name + "." + strconv.Itoa(index) }
