// Package logs reads the output that drivers keep for tasks: the files stdout.N
// and stderr.N in one folder for each task. N counts up, a file is complete once
// a later one exists, and old ones are deleted. Beside each, a driver may record
// when its bytes were written.
//
// A task may be able to tamper with that folder, so only regular files are read
// and no link is followed.
package logs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	stdoutName = "stdout"
	stderrName = "stderr"

	// chunkSize is the most that is read of one stream before another has its turn.
	chunkSize = 128 << 10
)

var errSwapped = errors.New("replaced while being opened")

// position is a place in one stream.
type position struct {
	file   int
	offset int64
}

func (p position) before(q position) bool {
	return p.file < q.file || (p.file == q.file && p.offset < q.offset)
}

// folder is a task's log folder, open for a moment. The zero folder is empty.
type folder struct {
	root  *os.Root
	names []string
}

// openFolder takes a folder that does not exist as empty.
func openFolder(dir string) (folder, error) {
	seen, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return folder{}, nil
	} else if err != nil {
		return folder{}, err
	}
	if !seen.IsDir() {
		return folder{}, fmt.Errorf("%s is not a folder", dir)
	}
	// The dot makes the open fail on a FIFO, where it would block.
	root, err := os.OpenRoot(dir + string(filepath.Separator) + ".")
	if err != nil {
		return folder{}, err
	}
	self, err := openSame(root, ".", seen)
	if err == nil {
		defer self.Close()
		var names []string
		if names, err = self.Readdirnames(-1); err == nil {
			return folder{root: root, names: names}, nil
		}
	}
	root.Close()
	return folder{}, fmt.Errorf("listing %s: %w", dir, err)
}

func (f folder) close() {
	if f.root != nil {
		f.root.Close()
	}
}

// openSame opens name if it is still what was seen there.
func openSame(root *os.Root, name string, seen fs.FileInfo) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	opened, err := file.Stat()
	if err != nil || !os.SameFile(seen, opened) || seen.Mode().Type() != opened.Mode().Type() {
		file.Close()
		return nil, fmt.Errorf("%s: %w", name, errSwapped)
	}
	return file, nil
}

// series is the files of one stream, as they were when the folder was opened.
type series struct {
	root  *os.Root
	name  string
	files []int // ascending
}

func (f folder) series(stream string) series {
	s := series{root: f.root, name: stream}
	for _, name := range f.names {
		suffix, ok := strings.CutPrefix(name, stream+".")
		if n, err := strconv.Atoi(suffix); ok && err == nil && n >= 0 && strconv.Itoa(n) == suffix {
			s.files = append(s.files, n)
		}
	}
	slices.Sort(s.files)
	return s
}

// stat returns no info for what is gone or is not a regular file.
func (s series) stat(file int) (fs.FileInfo, error) {
	info, err := s.root.Lstat(s.name + "." + strconv.Itoa(file))
	if errors.Is(err, fs.ErrNotExist) || (err == nil && !info.Mode().IsRegular()) {
		return nil, nil
	}
	return info, err
}

// end returns the position after the last byte.
func (s series) end() (position, error) {
	if len(s.files) == 0 {
		return position{}, nil
	}
	end := position{file: s.files[len(s.files)-1]}
	info, err := s.stat(end.file)
	if info != nil {
		end.offset = info.Size()
	}
	return end, err
}

// readAt returns up to limit bytes of a file, in memory of their own.
func (s series) readAt(info fs.FileInfo, offset, limit int64) ([]byte, error) {
	file, err := openSame(s.root, info.Name(), info)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, min(limit, info.Size()-offset))
	n, err := file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// next returns the chunk that follows at, which it advances, or nothing at the
// end. A gap means that the chunk does not continue what was read before it.
func (s series) next(at *position) (data []byte, gap bool, err error) {
	if len(s.files) == 0 || s.files[len(s.files)-1] < at.file {
		// The files were removed, and the count starts again.
		gap, *at = *at != position{}, position{}
	}
	for _, file := range s.files {
		if file < at.file {
			continue
		}
		if file > at.file {
			gap = gap || file > at.file+1 || !slices.Contains(s.files, at.file)
			*at = position{file: file}
		}
		info, err := s.stat(file)
		if err != nil {
			return nil, gap, err
		}
		if info == nil {
			continue
		}
		if info.Size() < at.offset { // truncated
			gap, at.offset = true, 0
		}
		if info.Size() == at.offset {
			continue
		}
		data, err := s.readAt(info, at.offset, chunkSize)
		if at.offset += int64(len(data)); err != nil || len(data) > 0 {
			return data, gap, err
		}
		gap = true
	}
	return nil, gap, nil
}

// tail returns the position of the given number of lines before end.
func (s series) tail(end position, lines int) (position, error) {
	if lines == 0 {
		return end, nil
	}
	last := true
	for _, file := range slices.Backward(s.files) {
		info, err := s.stat(file)
		if err != nil {
			return end, err
		}
		if info == nil {
			continue
		}
		to := info.Size()
		if file == end.file {
			to = min(to, end.offset)
		}
		for to > 0 {
			from := max(to-chunkSize, 0)
			data, err := s.readAt(info, from, to-from)
			if err != nil {
				return end, err
			}
			for i, b := range slices.Backward(data) {
				// The last byte belongs to the last line, whatever it is.
				if b == '\n' && !last {
					if lines--; lines == 0 {
						return position{file, from + int64(i) + 1}, nil
					}
				}
				last = false
			}
			to = from
		}
	}
	return position{}, nil
}
