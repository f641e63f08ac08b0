package control

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// peerUID returns the user at the other end of a connection, as the kernel knows it.
func peerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, credErr); err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}

// spareAddress returns the abstract socket that stands in for the one in dir while
// that cannot be made, and the user who may serve it.
func spareAddress(dir string) (address *net.UnixAddr, owner int, err error) {
	var stat unix.Stat_t
	if dir, err = filepath.EvalSymlinks(dir); err == nil {
		err = unix.Stat(dir, &stat)
	}
	sum := sha256.Sum256(fmt.Append(nil, stat.Dev, stat.Ino, dir))
	return &net.UnixAddr{Name: fmt.Sprintf("@reconcile/%x", sum[:16]), Net: "unix"}, int(stat.Uid), err
}
