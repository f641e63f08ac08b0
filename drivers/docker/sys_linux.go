package docker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// walk opens the path rel below top, and follows no link. It calls visit with each
// folder before it opens a name there.
func walk(top, rel string, visit func(folder int, name string) error) (fd int, isFolder bool, err error) {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if fd, err = unix.Open(top, flags, 0); err != nil {
		return -1, false, err
	}
	var stat unix.Stat_t
	for name := range strings.SplitSeq(rel, "/") {
		folder := fd
		if err = visit(folder, name); err == nil {
			fd, err = unix.Openat(folder, name, flags, 0)
		}
		unix.Close(folder)
		if err != nil {
			return -1, false, err
		}
		if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			err = errSwapped
		}
		if err != nil {
			unix.Close(fd)
			return -1, false, err
		}
	}
	return fd, stat.Mode&unix.S_IFMT == unix.S_IFDIR, nil
}

func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// pin gives what is at rel below top the second path at. A file gets a hard link. A
// folder is mounted, if that is allowed, on a new one that has the time stamp.
func pin(top, rel, at string, mayMount bool, stamp time.Time) (mounted bool, err error) {
	fd, isFolder, err := walk(top, rel, func(int, string) error { return nil })
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	if err := os.MkdirAll(filepath.Dir(at), 0o700); err != nil {
		return false, err
	}
	if !isFolder && unix.Linkat(unix.AT_FDCWD, pathOf(fd), unix.AT_FDCWD, at, unix.AT_SYMLINK_FOLLOW) == nil {
		return false, nil
	}
	if !isFolder || !mayMount {
		return false, errCannotPin
	}
	if err := errors.Join(os.Mkdir(at, 0o700), os.Chtimes(at, stamp, stamp)); err != nil {
		return false, err
	}
	if err := unix.Mount(pathOf(fd), at, "", unix.MS_BIND|unix.MS_REC, ""); errors.Is(err, fs.ErrPermission) {
		return false, errors.Join(errCannotPin, os.Remove(at))
	} else if err != nil {
		return false, err
	}
	// Or its removal would take the mounts below the source with it.
	return true, unix.Mount("", at, "", unix.MS_PRIVATE|unix.MS_REC, "")
}

// unmount leaves it to the removal that follows to report a failure.
func unmount(at string) { _ = unix.Unmount(at, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }

// pathWatch notices when any name along some paths is removed or replaced, however briefly.
type pathWatch struct {
	fd    int
	names map[watchedName]bool
}

type watchedName struct {
	folder int
	name   string
}

func newPathWatch() (*pathWatch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &pathWatch{fd, map[watchedName]bool{}}, nil
}

func (w *pathWatch) add(top, rel string) error {
	fd, _, err := walk(top, rel, func(folder int, name string) error {
		watch, err := unix.InotifyAddWatch(w.fd, pathOf(folder), unix.IN_MOVED_FROM|unix.IN_MOVED_TO|unix.IN_DELETE)
		w.names[watchedName{watch, name}] = true
		return err
	})
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// changed reports on the time since it was last called. In doubt, it says yes.
func (w *pathWatch) changed() bool {
	buffer := make([]byte, 16<<10)
	for {
		n, err := unix.Read(w.fd, buffer)
		if err != nil {
			return !errors.Is(err, unix.EAGAIN)
		}
		for events := buffer[:n]; len(events) > 0; {
			var e unix.InotifyEvent
			size, err := binary.Decode(events, binary.NativeEndian, &e)
			if err != nil || e.Mask&unix.IN_Q_OVERFLOW != 0 {
				return true
			}
			name := bytes.TrimRight(events[size:][:e.Len], "\x00")
			if w.names[watchedName{int(e.Wd), string(name)}] {
				return true
			}
			events = events[size:][e.Len:]
		}
	}
}

func (w *pathWatch) close() { unix.Close(w.fd) }

func ownerOf(info fs.FileInfo) (uid, gid int) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid), int(stat.Gid)
	}
	return -1, -1
}

func linksOf(info fs.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return uint64(stat.Nlink) //nolint:unconvert // its size depends on the architecture
	}
	return 1
}
