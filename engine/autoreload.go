package engine

import (
	"context"
	"crypto/sha256"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/reconcile/reconcile/engine/internal/watch"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// quietTime is how long edited files must stay as they are before they are loaded.
	quietTime = 200 * time.Millisecond

	// maxDigested is past the size of any file that a job may use.
	maxDigested = 64 << 20
)

// digests is the content of files, by absolute path. One that cannot be read is left out.
type digests map[string][sha256.Size]byte

// editWatcher knows whether the job files differ from what was last loaded. It
// compares content, so a log that is written beside them causes no reload.
type editWatcher struct {
	given   []string // job files, folders of them and variable files
	watcher *watch.Watcher
	changed chan struct{}

	mu       sync.Mutex
	included []string // files that the jobs were found to read
	loaded   digests
}

func newEditWatcher(c Config) (*editWatcher, error) {
	w := &editWatcher{given: absolute(slices.Concat(c.Paths, c.Options.VarFiles)), changed: make(chan struct{}, 1)}
	var err error
	w.watcher, err = watch.New(c.Logger, func(string) { w.doubt() })
	return w, err
}

func absolute(paths []string) (all []string) {
	for _, path := range paths {
		if abs, err := filepath.Abs(path); err == nil && path != "-" {
			all = append(all, abs)
		}
	}
	return all
}

func (w *editWatcher) doubt() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// look watches the files, and then reads them.
func (w *editWatcher) look() digests {
	w.mu.Lock()
	defer w.mu.Unlock()
	paths := slices.Clone(w.included)
	for _, path := range w.given {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			w.watcher.SetFolder(path, path)
			paths = append(paths, jobspec.FilesIn(path)...)
		} else {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	paths = slices.Compact(paths)
	w.watcher.Set("files", paths...)
	found := digests{}
	for _, path := range paths {
		found.add(path)
	}
	return found
}

func (d digests) add(path string) {
	// Opening a pipe would take what was meant for the loader.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer f.Close()
	h := sha256.New()
	if _, err := io.Copy(h, io.LimitReader(f, maxDigested)); err == nil {
		d[path] = [sha256.Size]byte(h.Sum(nil))
	}
}

// beforeLoad notes the files as they are, so that an edit made during the load is
// not taken as loaded. Its result is to be called with the load's report.
func (w *editWatcher) beforeLoad() func(Report) {
	if w == nil {
		return func(Report) {}
	}
	before := w.look()
	return func(report Report) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, path := range absolute(slices.Collect(maps.Keys(report.Files))) {
			if _, seen := before[path]; !seen && !slices.Contains(w.included, path) {
				w.included = append(w.included, path)
				before.add(path)
			}
		}
		w.loaded = before
		w.doubt() // the next look watches what has been included
	}
}

// awaitEdit returns true once the files have changed and come to rest, or false if ctx ends.
func (w *editWatcher) awaitEdit(ctx context.Context) bool {
	var previous digests
	for {
		if previous == nil {
			select {
			case <-w.changed:
			case <-ctx.Done():
				return false
			}
		}
		current := w.look()
		w.mu.Lock()
		edited := !maps.Equal(current, w.loaded)
		w.mu.Unlock()
		switch {
		case !edited:
			previous = nil
		case previous != nil && maps.Equal(current, previous):
			return true
		default:
			previous = current
		}
		select {
		case <-time.After(quietTime):
		case <-ctx.Done():
			return false
		}
	}
}

func (r *runner) reloadOnEdit(ctx context.Context) {
	for r.edits != nil && r.edits.awaitEdit(ctx) {
		_, _ = r.reload(ctx, r.config.Prune) // an event tells how it went
	}
}
