// Package rotate writes a stream to numbered files of bounded size and count,
// in a folder that someone else may tamper with.
package rotate

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/reconcile/reconcile/plugins/logtime"
)

// maxLine is the longest line that is kept whole, if a file may be as large.
const maxLine = 1 << 20

// Files is the series Name.0, Name.1 and so on in Dir. It touches the disk only
// when written to, and is not safe for concurrent use.
//
// A file ends with the first line that reaches its reserve, which is its last
// eighth, or maxLine if that is less. So only bytes in the reserve need be looked
// at, no line is held back, and the files alone say where to go on after a crash.
// A line that is longer than the reserve can take a file past MaxBytes.
type Files struct {
	// Root is a trusted folder above Dir, which no link can lead out of. Empty
	// means Dir's parent.
	Root string
	Dir  string
	Name string

	// Where these are not positive, ten files of 10 MiB are kept.
	MaxFiles int
	MaxBytes int64

	// Time is when the bytes that come next were written. If it is zero, none is recorded.
	Time time.Time

	file  *os.File
	times times
	size  int64
	end   int64 // where the file's last line is cut; zero until the reserve is reached
}

// Source is bytes that wait to be appended.
type Source interface {
	// Peek returns up to n of them, and at least one, and leaves them waiting.
	Peek(n int) ([]byte, error)

	// MoveTo writes up to n of them to the file.
	MoveTo(file *os.File, n int) (int, error)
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
func (f *Files) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = f.Append(memory(p[written:]), len(p)-written)
		written += n
	}
	return written, err
}

type memory []byte

func (m memory) Peek(n int) ([]byte, error)               { return m[:n], nil }
func (m memory) MoveTo(file *os.File, n int) (int, error) { return file.Write(m[:n]) }

// Append moves up to size bytes to the newest file.
func (f *Files) Append(from Source, size int) (int, error) {
	if f.file == nil {
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	f.times.note(f.size, f.Time)
	if f.end == 0 {
		n, err := from.MoveTo(f.file, int(min(int64(size), f.reserveStart()-f.size)))
		if f.size += int64(n); f.finished() {
			err = errors.Join(err, f.Close())
		}
		return n, err
	}

	next, err := from.Peek(int(min(int64(size), f.end-f.size)))
	if err != nil {
		return 0, err
	}
	size = len(next)
	if i := bytes.IndexByte(next, '\n'); i >= 0 {
		size = i + 1
	}
	n, err := from.MoveTo(f.file, size)
	if f.size += int64(n); f.size >= f.end || n > 0 && next[n-1] == '\n' {
		err = errors.Join(err, f.Close())
	}
	return n, err
}

func (f *Files) reserveStart() int64 { return f.MaxBytes - min(f.MaxBytes/8, maxLine) }

// finished reports whether the open file takes no more. If only the rest of its last
// line is to come, it sets f.end.
func (f *Files) finished() bool {
	if f.size < f.reserveStart() {
		return false
	}
	// A line that began before floor has had all its room by MaxBytes.
	longest := min(f.MaxBytes, maxLine)
	floor := f.MaxBytes - longest
	if f.size >= f.MaxBytes+longest {
		return true
	}
	start, err := f.lastLineStart(max(floor-1, 0))
	f.end = max(start, floor) + longest
	return err != nil || start == f.size || f.size >= f.end
}

// lastLineStart returns the offset after the file's last newline, or 0 if there is
// none at or after from.
func (f *Files) lastLineStart(from int64) (int64, error) {
	buf := make([]byte, min(f.size-from, 16<<10))
	for to := f.size; to > from; to -= int64(len(buf)) {
		buf = buf[:min(int64(len(buf)), to-from)]
		at := to - int64(len(buf))
		if _, err := f.file.ReadAt(buf, at); err != nil {
			return 0, err
		}
		if bytes.IndexByte(buf, '\n') >= 0 { // far quicker than the search backwards
			return at + int64(bytes.LastIndexByte(buf, '\n')) + 1, nil
		}
	}
	return 0, nil
}

// Close closes the newest file. A later write opens it again.
func (f *Files) Close() error {
	if f.file == nil {
		return nil
	}
	f.times.close()
	err := f.file.Close()
	f.file, f.size, f.end = nil, 0, 0
	return err
}

func (f *Files) openDir() (*os.Root, error) {
	top := cmp.Or(f.Root, filepath.Dir(filepath.Clean(f.Dir)))
	rel, err := filepath.Rel(top, f.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(top, 0o700); err != nil {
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
		if err := root.MkdirAll(rel, 0o700); err != nil {
			return nil, fmt.Errorf("create %s: %w", f.Dir, err)
		}
	} else if info.Mode().Perm()&0o077 != 0 {
		_ = root.Chmod(rel, 0o700) // new files are private even if this fails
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
			_ = dir.Remove(logtime.Name(f.name(i)))
			_ = dir.Remove(f.name(i)) // tried again at the next rotation
		}
	}
	if !resumed {
		if f.file, err = dir.OpenFile(f.name(newest), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
	}
	if !f.Time.IsZero() {
		f.times = openTimes(dir, f.name(newest), f.size)
	}
	return nil
}

// resume opens name if it has room left.
func (f *Files) resume(dir *os.Root, name string) bool {
	if f.file, f.size = openPlain(dir, name); f.file != nil && !f.finished() {
		return true
	}
	_ = f.Close()
	return false
}

// openPlain opens name at its end, if it is a plain file with no other name.
func openPlain(dir *os.Root, name string) (file *os.File, size int64) {
	seen, err := dir.Lstat(name)
	if err != nil || !seen.Mode().IsRegular() {
		return nil, 0
	}
	// No O_APPEND: splice refuses it.
	if file, err = dir.OpenFile(name, os.O_RDWR|nonblock, 0); err != nil {
		return nil, 0
	}
	if opened, err := file.Stat(); err == nil && os.SameFile(seen, opened) && !linked(opened) {
		if size, err = file.Seek(0, io.SeekEnd); err == nil {
			return file, size
		}
	}
	_ = file.Close()
	return nil, 0
}

func (f *Files) name(index int) string { return f.Name + "." + strconv.Itoa(index) }
