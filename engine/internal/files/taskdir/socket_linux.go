package taskdir

import (
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// listenIn binds by way of the folder's descriptor, as its path may be too long for a socket.
func listenIn(root *os.Root, name string) (l *net.UnixListener, err error) {
	err = withFolder(root, func(folder *os.File) error {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)})
		return err
	})
	if err == nil {
		l.SetUnlinkOnClose(false)
	}
	return l, err
}

// move renames a file from one folder into another.
func move(from, to *os.Root, name string) error {
	return withFolder(from, func(source *os.File) error {
		return withFolder(to, func(target *os.File) error {
			return unix.Renameat(int(source.Fd()), name, int(target.Fd()), name)
		})
	})
}
