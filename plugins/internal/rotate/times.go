package rotate

import (
	"os"
	"time"

	"github.com/reconcile/reconcile/plugins/logtime"
)

const (
	// Bytes that come within this time of an entry share it, which bounds what a flood costs.
	resolution = time.Millisecond

	// Once the times take more room than the log by maxExcess, coarse is the resolution.
	maxExcess = 64 << 10
	coarse    = time.Second
)

// times is the open file of a log file's times. Failing to keep it costs only those.
type times struct {
	file *os.File
	size int64
	last time.Time
}

// openTimes carries on with the times of a log file of the given size, or starts them afresh.
func openTimes(dir *os.Root, log string, logSize int64) times {
	name := logtime.Name(log)
	if file, size := openPlain(dir, name); file != nil {
		var last [logtime.Size]byte
		size -= size % logtime.Size
		if _, err := file.ReadAt(last[:], size-logtime.Size); err == nil && logSize > 0 && logtime.Decode(last).Offset <= logSize {
			return times{file: file, size: size}
		}
		_ = file.Close()
	}
	_ = dir.Remove(name)
	file, _ := dir.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return times{file: file}
}

// note records when the bytes at an offset were written.
func (t *times) note(offset int64, at time.Time) {
	gap := resolution
	if t.size > offset+maxExcess {
		gap = coarse
	}
	if t.file == nil || at.Sub(t.last).Abs() < gap {
		return
	}
	entry := logtime.Entry{Offset: offset, Time: at}.Encode()
	if _, err := t.file.WriteAt(entry[:], t.size); err == nil {
		t.size, t.last = t.size+logtime.Size, at.Round(0) // by the wall clock, which goes on in a sleep
	}
}

func (t *times) close() {
	if t.file != nil {
		_ = t.file.Close()
	}
	*t = times{}
}
