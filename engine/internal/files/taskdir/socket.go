package taskdir

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// maxSocketPath is what fits in a socket's address on Linux.
const maxSocketPath = 107

// plainPath has what a path may hold to stand in a URI as it is.
const plainPath = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"

// Socket is a Unix socket in a task's secrets, and the link to it if it needs one.
type Socket struct {
	*net.UnixListener
	dir       Dir
	rel, link string
	owner     Owner
	container bool
	file      fs.FileInfo
}

// SocketPath returns the path by which a process on the host connects to a socket of the task.
// Where the real one is too long, or does not fit in a URI, it is that of a link.
func (d Dir) SocketPath(rel string) string {
	abs := d.Abs(rel)
	if len(abs) <= maxSocketPath && strings.Trim(abs, plainPath) == "" {
		return abs
	}
	// The path must be the same for the next engine, so it comes from no variable.
	folder := "/run/reconcile-sockets"
	if os.Geteuid() != 0 {
		folder = fmt.Sprintf("/tmp/reconcile-sockets-%d", os.Geteuid())
	}
	sum := sha256.Sum256([]byte(abs))
	return fmt.Sprintf("%s/%x.sock", folder, sum[:16])
}

// Listen opens a socket at a path in the task's secrets, for its user alone. It replaces whatever is there.
func (d Dir) Listen(rel string, owner Owner) (*Socket, error) {
	if err := Disk().Create(d, owner); err != nil {
		return nil, err
	}
	s := &Socket{dir: d, rel: rel, owner: owner, container: d.member(owner).container}
	if err := s.open(); err != nil {
		return nil, failed("listen at", d.Abs(rel), err)
	}
	if link := d.SocketPath(rel); link != d.Abs(rel) && !s.container {
		s.link = link
		if err := s.makeLink(); err != nil {
			return nil, errors.Join(fmt.Errorf("its path needs a shorter name, and that cannot be made: %w; use a shorter --data-dir", err), s.Close())
		}
	}
	return s, nil
}

// open makes the socket where no one else can reach it, and moves it into place when it has its
// owner and mode. In secrets, the task could put a link in its place between any two steps.
func (s *Socket) open() error {
	// A socket can be moved only within its file system.
	group, err := openTop(cmp.Or(s.dir.holder(), filepath.Dir(s.dir.Path)))
	if err != nil {
		return err
	}
	defer group.Close()
	aside, name := asideName(s.dir.name())+"-socket", path.Base(s.rel)
	if err := discard(group, aside); err != nil {
		return err
	}
	staging, err := makeFolder(group, aside, Engine, gateMode)
	if err != nil {
		return err
	}
	defer func() { _ = errors.Join(staging.Close(), discard(group, aside)) }() // the next one clears up
	secrets, err := s.dir.openFolder(path.Dir(s.rel))
	if err != nil {
		return err
	}
	defer secrets.Close()

	if s.UnixListener, err = listenIn(staging, name); err != nil {
		return err
	}
	if s.container {
		// Who its user is may not be known yet. Only that one can enter secrets.
		err = staging.Chmod(name, 0o666)
	} else {
		err = errors.Join(staging.Chown(name, s.owner.UID, s.owner.GID), staging.Chmod(name, 0o600))
	}
	if err == nil {
		s.file, err = staging.Lstat(name)
	}
	if err == nil {
		err = discard(secrets, name)
	}
	if err == nil {
		err = move(staging, secrets, name)
	}
	if err != nil {
		_ = s.UnixListener.Close()
	}
	return err
}

func (s *Socket) makeLink() error {
	folder := filepath.Dir(s.link)
	if err := os.Mkdir(folder, parentMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := os.Lstat(folder); err != nil || !info.IsDir() || !ownedBy(info, Engine) {
		return fmt.Errorf("%s is not a folder of this user", folder)
	}
	if err := errors.Join(os.Chmod(folder, parentMode), os.RemoveAll(s.link)); err != nil {
		return err
	}
	return os.Symlink(s.dir.Abs(s.rel), s.link)
}

// Serves reports whether the socket is still in place, and is as Listen would now make it.
func (s *Socket) Serves(d Dir, owner Owner) bool {
	if owner != s.owner || d.member(owner).container != s.container {
		return false
	}
	if target, _ := os.Readlink(s.link); s.link != "" && target != d.Abs(s.rel) {
		return false
	}
	info, err := os.Lstat(d.Abs(s.rel))
	return err == nil && os.SameFile(info, s.file)
}

// Close stops listening, and removes the socket and its link.
func (s *Socket) Close() error {
	if s.link != "" {
		_ = os.Remove(s.link) // it would lead nowhere
	}
	if secrets, err := s.dir.openFolder(path.Dir(s.rel)); err == nil {
		_ = secrets.Remove(path.Base(s.rel)) // the next Listen replaces it
		secrets.Close()
	}
	return s.UnixListener.Close()
}
