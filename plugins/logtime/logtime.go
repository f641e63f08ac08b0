// Package logtime is the format of the file that says when the bytes of a log file were
// written. It lies beside the log file, which so stays exactly what the task wrote.
package logtime

import (
	"encoding/binary"
	"time"
)

// Size is that of an entry: two signed 64-bit numbers, little-endian.
const Size = 16

// Name returns the name of a log file's times. It is hidden, so that no pattern for the
// log files matches it.
func Name(log string) string { return "." + log + ".times" }

// Entry gives the time of the bytes from Offset up to the next entry's. Entries are in
// order of Offset, and each is written before its bytes.
type Entry struct {
	Offset int64
	Time   time.Time
}

// Encode returns the entry as it is stored.
func (e Entry) Encode() (b [Size]byte) {
	binary.LittleEndian.PutUint64(b[:], uint64(e.Offset))
	binary.LittleEndian.PutUint64(b[8:], uint64(e.Time.UnixNano()))
	return b
}

// Decode undoes [Entry.Encode].
func Decode(b [Size]byte) Entry {
	return Entry{Offset: int64(binary.LittleEndian.Uint64(b[:])), Time: time.Unix(0, int64(binary.LittleEndian.Uint64(b[8:])))}
}
