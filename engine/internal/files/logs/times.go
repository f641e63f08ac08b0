package logs

import (
	"bufio"
	"io"
	"os"
	"sort"
	"strconv"
	"time"

	"github.com/reconcile/reconcile/plugins/logtime"
)

// times says when the bytes of one log file were written. It takes a file of times that
// is missing or unreadable as empty.
type times struct {
	file  *os.File
	count int

	// unrecorded stands for bytes before the first entry, which were written no later.
	unrecorded time.Time
}

func (s series) times(file int) (t times) {
	if log, _ := s.stat(file); log != nil {
		t.unrecorded = log.ModTime()
	}
	name := logtime.Name(s.name + "." + strconv.Itoa(file))
	if info, err := s.root.Lstat(name); err == nil && info.Mode().IsRegular() {
		if t.file, err = openSame(s.root, name, info); err == nil {
			t.count = int(info.Size() / logtime.Size)
		}
	}
	if t.count > 0 {
		t.unrecorded = t.entry(0).Time
	}
	return t
}

func (t times) close() {
	if t.file != nil {
		t.file.Close()
	}
}

func (t times) entry(i int) logtime.Entry {
	var b [logtime.Size]byte
	_, _ = t.file.ReadAt(b[:], int64(i)*logtime.Size)
	return logtime.Decode(b)
}

// from yields the entries from the ith on.
func (t times) from(i int) func(func(logtime.Entry) bool) {
	return func(yield func(logtime.Entry) bool) {
		r := bufio.NewReader(io.NewSectionReader(t.file, int64(i)*logtime.Size, int64(t.count-i)*logtime.Size))
		for b := [logtime.Size]byte{}; i < t.count; i++ {
			if _, err := io.ReadFull(r, b[:]); err != nil || !yield(logtime.Decode(b)) {
				return
			}
		}
	}
}

// of returns entries for some bytes, with offsets that count from their start and ascend from 0.
func (t times) of(offset int64, size int) []logtime.Entry {
	entries := []logtime.Entry{{Time: t.unrecorded}}
	after := sort.Search(t.count, func(i int) bool { return t.entry(i).Offset > offset })
	for e := range t.from(max(after-1, 0)) {
		last := &entries[len(entries)-1]
		switch e.Offset = max(e.Offset, offset) - offset; {
		case e.Offset >= int64(size) || e.Offset < last.Offset:
			return entries
		case e.Offset == last.Offset:
			last.Time = e.Time
		default:
			entries = append(entries, e)
		}
	}
	return entries
}

// firstSince returns the offset of the first byte that was written at or after a time.
func (t times) firstSince(since time.Time) (offset int64, found bool) {
	if !t.unrecorded.Before(since) {
		return 0, true
	}
	// Not a binary search, as the clock may have been set back.
	for e := range t.from(0) {
		if !e.Time.Before(since) {
			return max(e.Offset, 0), true
		}
	}
	return 0, false
}

// since returns the position of the first byte that was written at or after a time.
func (s series) since(since time.Time, end position) position {
	for _, file := range s.files {
		t := s.times(file)
		offset, found := t.firstSince(since)
		t.close()
		if at := (position{file, offset}); found && at.before(end) {
			return at
		}
	}
	return end
}

// midline reports whether a position lies inside a line.
func (s series) midline(at position) bool {
	if at.offset == 0 {
		return false
	}
	info, _ := s.stat(at.file)
	if info == nil || info.Size() < at.offset {
		return false
	}
	last, _ := s.readAt(info, at.offset-1, 1)
	return len(last) == 1 && last[0] != '\n'
}
