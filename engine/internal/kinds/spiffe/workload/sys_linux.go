package workload

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func control(c *net.UnixConn, use func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// peerOf returns who made a connection. The PID is zero for a process outside this one's namespace.
func peerOf(c *net.UnixConn) (pid, uid int, err error) {
	err = control(c, func(fd int) error {
		cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil {
			pid, uid = int(cred.Pid), int(cred.Uid)
		}
		return err
	})
	return pid, uid, err
}

// checkPeerLives fails if the process that made a connection has ended. Linux tells that from 6.5 on.
func checkPeerLives(c *net.UnixConn) error {
	return control(c, func(fd int) error {
		pidfd, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
		if errors.Is(err, unix.ENOPROTOOPT) {
			return nil
		} else if err != nil {
			return err
		}
		defer unix.Close(pidfd)
		for {
			ended, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
			if ended > 0 {
				return os.ErrProcessDone
			} else if !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	})
}

// isDrained reports whether the other end has read all that was written to it.
func isDrained(c *net.UnixConn) (drained bool, err error) {
	err = control(c, func(fd int) error {
		unread, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		if err != nil {
			return err
		}
		// A client that closes its end throws away what it has not read.
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
		if _, err = unix.Poll(polled, 0); polled[0].Revents != 0 {
			return net.ErrClosed
		}
		drained = unread == 0 && err == nil // a poll that was interrupted is made again
		return nil
	})
	return drained, err
}
