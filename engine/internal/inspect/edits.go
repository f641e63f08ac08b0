package inspect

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

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/watch"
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

// EditWatcher knows whether the job files differ from what was last loaded. It
// compares content, so a log that is written beside them causes no reload.
type EditWatcher struct {
	given   []string // job files, folders of them and variable files
	watcher *watch.Watcher
	changed chan struct{}

	mu       sync.Mutex
	included []string     // the sources of templates
	set      *jobspec.Set // as last loaded, for what its functions looked at
	folders  []string     // those that are watched
	loaded   digests
}

// NewEditWatcher watches job files, folders of them and variable files.
func NewEditWatcher(log hclog.Logger, paths []string) (*EditWatcher, error) {
	given := slices.DeleteFunc(absolute(paths), func(path string) bool { return !filepath.IsAbs(path) })
	w := &EditWatcher{given: given, changed: make(chan struct{}, 1)}
	var err error
	w.watcher, err = watch.New(log, func(string) { w.MarkDirty() })
	return w, err
}

// Close stops the watching.
func (w *EditWatcher) Close() error { return w.watcher.Close() }

// MarkDirty has the files looked at again.
func (w *EditWatcher) MarkDirty() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// look watches the files, and then reads them. It returns their content, and the
// answers of the lookups that would now come out otherwise.
func (w *EditWatcher) look() (files, answers digests) {
	w.mu.Lock()
	defer w.mu.Unlock()
	paths := slices.Clone(w.included)
	var folders, lookedAt []string
	for _, path := range w.given {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			w.watcher.SetFolder(path, path)
			folders, paths = append(folders, path), append(paths, jobspec.FilesIn(path)...)
		} else {
			paths = append(paths, path)
		}
	}
	var lookups []jobspec.Lookup
	if w.set != nil {
		lookups = w.set.Lookups()
	}
	for _, l := range lookups {
		if searched := l.Folders(); searched != nil {
			folders = append(folders, searched...)
		} else {
			lookedAt = append(lookedAt, l.Path)
		}
	}
	w.watchFolders(folders)
	w.watcher.Set("files", slices.Compact(slices.Sorted(slices.Values(append(lookedAt, paths...))))...)

	files, answers = digests{}, digests{}
	for _, path := range paths {
		files.add(path)
	}
	for _, l := range lookups {
		if digest, changed := l.Again(); changed {
			answers[l.Path] = digest
		}
	}
	return files, answers
}

func (w *EditWatcher) watchFolders(folders []string) {
	slices.Sort(folders)
	for _, folder := range folders {
		w.watcher.SetFolder(folder, folder)
	}
	for _, folder := range w.folders {
		if _, still := slices.BinarySearch(folders, folder); !still {
			w.watcher.Set(folder)
		}
	}
	if !slices.Equal(folders, w.folders) {
		w.MarkDirty() // one may have got a folder of its own before it was watched
	}
	w.folders = folders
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

// BeforeLoad notes the files as they are, so that an edit made during the load is
// not taken as loaded. Its result is to be called with what was loaded.
func (w *EditWatcher) BeforeLoad() func(*Loaded) {
	if w == nil {
		return func(*Loaded) {}
	}
	before, _ := w.look()
	return func(files *Loaded) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, path := range files.Sources {
			if _, seen := before[path]; !seen && !slices.Contains(w.included, path) {
				w.included = append(w.included, path)
				before.add(path)
			}
		}
		w.loaded, w.set = before, files.Set
		w.MarkDirty() // the next look watches what has been included
	}
}

// ForgetLoad has files that were read, and then not applied, count as edited.
func (w *EditWatcher) ForgetLoad() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.loaded = nil
	w.MarkDirty()
}

// AwaitEdit returns true once the files have changed and come to rest, or false if ctx ends.
func (w *EditWatcher) AwaitEdit(ctx context.Context) bool {
	var previous digests
	for {
		if previous == nil {
			select {
			case <-w.changed:
			case <-ctx.Done():
				return false
			}
		}
		current, answers := w.look()
		w.mu.Lock()
		edited := len(answers) > 0 || !maps.Equal(current, w.loaded)
		w.mu.Unlock()
		maps.Copy(current, answers)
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

// Watch loads job files at once and after each edit, and passes on their graph and their report.
func Watch(ctx context.Context, paths []string, load func() *Loaded, receive func(api.Graph, api.Report) error) error {
	w, err := NewEditWatcher(hclog.NewNullLogger(), paths)
	if err != nil {
		return err
	}
	defer w.Close()
	for more := true; more && err == nil; more = err == nil && w.AwaitEdit(ctx) {
		loaded := w.BeforeLoad()
		files := load()
		loaded(files)
		g, _ := files.Graph() // the report has the errors
		err = receive(g, files.Report)
	}
	return err
}
