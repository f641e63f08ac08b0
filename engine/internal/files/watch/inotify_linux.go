package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	selfEvents  = unix.IN_MOVE_SELF | unix.IN_DELETE_SELF
	entryEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
)

// inotify is an instance, or the error that every watch gets for want of one.
type inotify struct {
	fd   int
	file *os.File // for reads, which go through the runtime's poller
	err  error

	addWatch func(fd int, path string, mask uint32) (int, error)
}

func openInotify() inotify {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return inotify{err: err}
	}
	return inotify{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), addWatch: unix.InotifyAddWatch}
}

func (in inotify) add(n *node, mask uint32) (int32, error) {
	if in.err != nil {
		return 0, in.err
	}
	mask |= unix.IN_DONT_FOLLOW
	if n.kind == folder {
		mask |= unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
	}
	wd, err := in.addWatch(in.fd, n.path(), mask)
	return int32(wd), err
}

// remove fails only if the kernel has ended the watch already.
func (in inotify) remove(wd int32) { _, _ = unix.InotifyRmWatch(in.fd, uint32(wd)) }

func (in inotify) close() error {
	if in.file == nil {
		return nil
	}
	return in.file.Close()
}

type event struct {
	wd   int32
	mask uint32
	name string // empty if it is about the watched inode itself
}

func events(raw []byte) iter.Seq[event] {
	return func(yield func(event) bool) {
		for len(raw) >= unix.SizeofInotifyEvent {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(raw[12:]))
			e := event{
				wd:   int32(binary.NativeEndian.Uint32(raw)),
				mask: binary.NativeEndian.Uint32(raw[4:]),
				name: string(bytes.TrimRight(raw[unix.SizeofInotifyEvent:end], "\x00")),
			}
			if raw = raw[end:]; !yield(e) {
				return
			}
		}
	}
}

// watch is the kernel's watch on an inode. Hard links, bind mounts and renames
// make several nodes share one.
type watch struct {
	wd    int32
	mask  uint32
	nodes []*node
}

// arm makes the kernel report all that a file or folder needs. It returns an
// error only if inotify refuses.
func (w *Watcher) arm(n *node) error {
	mask := n.events()
	if n.watch != nil && mask&^n.watch.mask == 0 {
		return nil
	}
	wd, err := w.inotify.add(n, mask|unix.IN_MASK_ADD)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		w.distrust(n)
		return nil
	case err != nil:
		return err
	}
	shared := w.watches[wd]
	if n.watch != nil && n.watch != shared {
		if shared == nil {
			w.inotify.remove(wd)
		}
		w.distrust(n)
		return nil
	}
	if shared == nil {
		shared = &watch{wd: wd}
		w.watches[wd] = shared
	}
	shared.mask |= mask
	if n.watch == nil {
		n.watch, shared.nodes = shared, append(shared.nodes, n)
	}
	return nil
}

func (w *Watcher) disarm(n *node) {
	shared := n.watch
	if shared == nil {
		return
	}
	n.watch, shared.nodes = nil, slices.DeleteFunc(shared.nodes, func(other *node) bool { return other == n })
	if len(shared.nodes) == 0 {
		delete(w.watches, shared.wd)
		w.inotify.remove(shared.wd)
	}
}

// narrow drops the events that a folder no longer needs. It is put off until one
// of them arrives, since most never do.
func (w *Watcher) narrow(shared *watch) {
	var mask uint32
	for _, n := range shared.nodes {
		mask |= n.events()
	}
	if mask == 0 || mask == shared.mask {
		return
	}
	shared.mask = mask
	wd, err := w.inotify.add(shared.nodes[0], mask)
	if other := w.watches[wd]; err == nil && other == nil {
		w.inotify.remove(wd)
	} else if err == nil && other != shared {
		// The path now names another watched folder, whose mask we have just replaced.
		for _, n := range other.nodes {
			w.distrust(n)
		}
	}
	// While the kernel replaces a mask, it can miss an event.
	for _, n := range shared.nodes {
		w.unverified = append(w.unverified, n)
		for _, child := range n.children {
			if child.need != needNothing && w.writing[child] == nil {
				w.unverified = append(w.unverified, child)
			}
		}
	}
}
