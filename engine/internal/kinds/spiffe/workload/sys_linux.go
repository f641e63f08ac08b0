package workload

import (
	"errors"
	"net"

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
