package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/reconcile/reconcile/engine/api"
)

// Listen opens the socket in dir. The caller holds the data directory's lock, so
// a socket that is there already is a dead engine's.
func Listen(dir string) (net.Listener, error) {
	l, err := listenIn(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the control socket in %s: %w", dir, err)
	}
	return listener{l, filepath.Join(dir, socketName), os.Geteuid()}, nil
}

// ListenSpare opens the abstract socket at which callers look if none answers in
// dir, and writes nothing. A confined task of the engine's user may be able to
// reach it, so it is not for calls that change anything.
func ListenSpare(dir string) (net.Listener, error) {
	address, owner, err := spareAddress(dir)
	if err != nil {
		return nil, err
	}
	if owner != os.Geteuid() {
		return nil, fmt.Errorf("%s belongs to another user", dir)
	}
	l, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	return listener{l, "", owner}, nil
}

func listenIn(dir string) (l *net.UnixListener, err error) {
	socket := filepath.Join(dir, socketName)
	if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700), os.RemoveAll(socket)); err != nil {
		return nil, err
	}
	err = withShortPath(dir, func(path string) (err error) {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // the short path means nothing by then
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

type listener struct {
	*net.UnixListener
	path  string // empty for an abstract socket
	owner int
}

// Accept hangs up on all but the owner and root.
func (l listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if uid, err := peerUID(conn); err == nil && (uid == l.owner || uid == 0) {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func (l listener) Close() error {
	if l.path != "" {
		_ = os.Remove(l.path) // the next engine removes it otherwise
	}
	return l.UnixListener.Close()
}

func dial(ctx context.Context, dir string) (conn net.Conn, err error) {
	err = withShortPath(dir, func(path string) (err error) {
		conn, err = (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "unix", path)
		return err
	})
	socket := filepath.Join(dir, socketName)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTDIR):
		if spare := dialSpare(dir); spare != nil {
			return spare, nil
		}
		return nil, fmt.Errorf("%w: nothing answers at %s", api.ErrNoEngine, socket)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s is for the engine's own user only: %w", socket, fs.ErrPermission)
	}
	return conn, err
}

// dialSpare returns nil unless the owner of dir answers: anyone may take an abstract name.
func dialSpare(dir string) *net.UnixConn {
	address, owner, err := spareAddress(dir)
	if err != nil {
		return nil
	}
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return nil
	}
	if uid, err := peerUID(conn); err != nil || uid != owner {
		_ = conn.Close()
		return nil
	}
	return conn
}

// withShortPath names the socket through a descriptor if its path would not fit
// in a socket address.
func withShortPath(dir string, fn func(path string) error) error {
	const longest = 100
	if path := filepath.Join(dir, socketName); len(path) <= longest {
		return fn(path)
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return fn(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), socketName))
}
