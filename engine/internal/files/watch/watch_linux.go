package watch

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

const (
	// closeWait is how long a writer has to close a file before it is reported anyway.
	closeWait = 200 * time.Millisecond

	// pollInterval is how often what cannot be watched is reported.
	pollInterval = 2 * time.Second
)

// Watcher reports changes to paths by the key that they were set under. It may
// report a key when nothing changed. It is safe for concurrent use.
type Watcher struct {
	log    hclog.Logger
	notify func(key string)
	busy   sync.WaitGroup // the reader, and timers that are notifying

	mu      sync.Mutex
	closed  bool
	inotify inotify
	keys    map[string]*key
	root    *node
	watches map[int32]*watch

	due        []*key                // to be notified
	unverified []*node               // may have changed just before they were watched
	writing    map[*node]*time.Timer // written, and not yet closed
	blind      map[*node]struct{}    // could not be watched
	poll       *time.Timer           // runs while blind has any
	warned     map[unix.Errno]bool
}

// key is what one caller watches.
type key struct {
	name   string
	paths  []string
	marks  []*node // where its paths end, and the links on their way
	folder bool
	due    bool
}

// New starts a watcher. It calls notify from goroutines of its own, with no lock
// held, and notify must not block. Where inotify is refused, for a limit or for
// permissions, it warns once and notifies the keys concerned every 2 s.
func New(log hclog.Logger, notify func(key string)) (*Watcher, error) {
	return start(log, notify, openInotify()), nil
}

func start(log hclog.Logger, notify func(string), in inotify) *Watcher {
	w := &Watcher{
		log: log, notify: notify, inotify: in,
		keys:    map[string]*key{},
		watches: map[int32]*watch{},
		writing: map[*node]*time.Timer{},
		blind:   map[*node]struct{}{},
		warned:  map[unix.Errno]bool{},
	}
	if in.file != nil {
		w.busy.Go(w.read)
	}
	return w
}

// Set replaces the absolute paths of a key, and with none removes the key. Every
// change after Set returns is notified: a write (on close, or after 200 ms), a new
// mode or owner, a removal, a replacement of the file or of a link or folder on
// its way, and its coming to exist.
//
// The watcher follows swapped links by itself, so setting the same paths again
// makes no system call.
func (w *Watcher) Set(key string, paths ...string) { w.set(key, paths, false) }

// SetFolder makes a key stand for the files directly in dir, which need not exist
// yet. It is notified at once when one is created, written to or removed, without
// waiting for a close. Set removes the key.
func (w *Watcher) SetFolder(key, dir string) { w.set(key, []string{dir}, true) }

func (w *Watcher) set(name string, paths []string, folder bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	k := w.keys[name]
	switch {
	case w.closed, k == nil && len(paths) == 0:
		return
	case k == nil:
		k = &key{name: name}
		w.keys[name] = k
	case k.folder == folder && slices.Equal(k.paths, paths):
		return
	case len(paths) == 0:
		delete(w.keys, name)
	}
	k.paths, k.folder = slices.Clone(paths), folder
	w.resolve(k)
	w.verify()
	if len(w.due) > 0 {
		// The caller may hold a lock that notify takes.
		w.busy.Go(func() { w.update(func() {}) })
	}
}

// Close stops the watcher. Once it returns, notify is not called.
func (w *Watcher) Close() error {
	w.mu.Lock()
	var err error
	if !w.closed {
		w.closed = true
		for _, timer := range w.writing {
			timer.Stop()
		}
		if w.poll != nil {
			w.poll.Stop()
		}
		err = w.inotify.close()
	}
	w.mu.Unlock()
	w.busy.Wait()
	return err
}

// update runs change under the lock, then notifies the keys that are due.
func (w *Watcher) update(change func()) {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return
	}
	change()
	w.verify()
	names := make([]string, 0, len(w.due))
	for _, k := range w.due {
		if k.due = false; len(k.paths) > 0 {
			names = append(names, k.name)
		}
	}
	w.due = nil
	w.busy.Add(1)
	w.mu.Unlock()

	defer w.busy.Done()
	for _, name := range names {
		w.notify(name)
	}
}

func (w *Watcher) report(k *key) {
	if !k.due {
		k.due = true
		w.due = append(w.due, k)
	}
}

func (w *Watcher) read() {
	buffer := make([]byte, 32<<10)
	for {
		n, err := w.inotify.file.Read(buffer)
		if errors.Is(err, os.ErrClosed) {
			return
		} else if err != nil {
			w.update(func() {
				w.inotify.err = err
				w.rebuild(w.root, false)
			})
			return
		}
		w.update(func() {
			for e := range events(buffer[:n]) {
				w.handle(e)
			}
		})
	}
}

func (w *Watcher) handle(e event) {
	if e.mask&unix.IN_Q_OVERFLOW != 0 {
		w.rebuild(w.root, false)
		return
	}
	watch := w.watches[e.wd]
	if watch == nil {
		return
	}
	wanted := false
	for _, n := range slices.Clone(watch.nodes) {
		switch {
		case n.gone:
		case e.name == "":
			w.handleSelf(n, e.mask)
			wanted = true
		case w.handleEntry(n, e):
			wanted = true
		}
	}
	if !wanted {
		w.narrow(watch)
	}
}

// handleSelf deals with an event on a file or folder itself.
func (w *Watcher) handleSelf(n *node, mask uint32) {
	switch {
	case mask&(selfEvents|unix.IN_IGNORED|unix.IN_UNMOUNT) != 0:
		w.rebuild(n, true)
	case n.kind != regular:
	case mask&unix.IN_MODIFY != 0:
		w.awaitClose(n)
	case mask&unix.IN_CLOSE_WRITE != 0:
		w.stopWaiting(n)
		n.keys.each(w.report)
	case n.stale():
		// To a file, being unlinked or renamed over is a change of its link count.
		w.rebuild(n, true)
	case w.writing[n] == nil:
		n.keys.each(w.report)
	}
}

// handleEntry deals with an event on a name in a folder, and reports whether any
// key had a use for it.
func (w *Watcher) handleEntry(dir *node, e event) bool {
	all := dir.children[everyName]
	if all != nil {
		all.keys.each(w.report)
	}
	n := dir.children[e.name]
	if n == nil || n.need == needNothing {
		return all != nil
	}
	switch {
	case e.mask&unix.IN_CREATE != 0 && n.need == needClose && beingCreated(n.path()):
		w.awaitClose(n)
	case e.mask&entryEvents != 0, e.mask&unix.IN_CLOSE_WRITE != 0 && n.kind == missing:
		w.rebuild(n, e.mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) == 0 || n.need != needClose)
	}
	return true
}

// beingCreated reports whether a new name came from an open, which a close will follow.
func beingCreated(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1
}

// awaitClose gives the writer of a file closeWait from its first write.
func (w *Watcher) awaitClose(n *node) {
	if w.writing[n] != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(closeWait, func() {
		w.update(func() {
			if w.writing[n] == timer {
				w.rebuild(n, false)
			}
		})
	})
	w.writing[n] = timer
}

func (w *Watcher) stopWaiting(n *node) {
	if timer := w.writing[n]; timer != nil {
		timer.Stop()
		delete(w.writing, n)
	}
}

// giveUp has a node polled: each round builds it again, which tries again to
// watch it, and reports every key that leads through it.
func (w *Watcher) giveUp(n *node) {
	w.blind[n] = struct{}{}
	if w.poll != nil {
		return
	}
	w.poll = time.AfterFunc(pollInterval, func() {
		w.update(func() {
			w.poll = nil
			for _, n := range slices.Collect(maps.Keys(w.blind)) {
				w.rebuild(n, false)
			}
		})
	})
}

// refused is giveUp with a warning, once for each kind of error.
func (w *Watcher) refused(n *node, err error) {
	w.giveUp(n)
	errno, _ := errors.AsType[unix.Errno](err)
	if w.warned[errno] {
		return
	}
	w.warned[errno] = true
	reason := err.Error()
	switch errno {
	case unix.ENOSPC:
		reason = "out of inotify watches; raise the sysctl fs.inotify.max_user_watches"
	case unix.EMFILE:
		reason = "out of inotify instances or descriptors; raise the sysctl fs.inotify.max_user_instances"
	}
	w.log.Warn("cannot watch for changes, so looking every "+pollInterval.String(), "path", n.path(), "reason", reason)
}
