// Package tasklog writes a task's output to the rotated files that
// [driver.Logs] describes, and records beside them when it came. A link or FIFO
// that a task leaves among them is never followed or written to.
package tasklog

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/rotate"
)

// The streams of a task.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// Writer writes one stream. Files end between lines, however those are split
// into writes. Only a line longer than 1 MiB, or than a file, is cut. A Writer is
// safe for concurrent use, and a write after a failed one tries afresh.
type Writer struct {
	mu     sync.Mutex
	files  rotate.Files
	closed bool
}

// Open creates logs.Dir and returns a writer for [Stdout] or [Stderr]. The first
// write carries on in the newest file, or creates one. Limits of zero stand for
// ten files of 10 MiB.
func Open(logs driver.Logs, stream string) (*Writer, error) {
	if stream != Stdout && stream != Stderr {
		return nil, fmt.Errorf("no log stream is named %q", stream)
	}
	w := &Writer{files: rotate.Files{
		Root: logs.Root, Dir: logs.Dir, Name: stream,
		MaxFiles: logs.MaxFiles, MaxBytes: logs.MaxFileBytes,
	}}
	if logs.Dir != "" {
		if err := w.files.Prepare(); err != nil {
			return nil, fmt.Errorf("log folder: %w", err)
		}
	}
	return w, nil
}

// Write implements [io.Writer].
func (w *Writer) Write(p []byte) (int, error) { return w.WriteTimed(p, time.Now()) }

// WriteTimed is Write for output that the task wrote earlier.
func (w *Writer) WriteTimed(p []byte, at time.Time) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
		return 0, os.ErrClosed
	case w.files.Dir == "":
		return len(p), nil
	}
	w.files.Time = at
	return w.files.Write(p)
}

// Close closes the newest file.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	return w.files.Close()
}
