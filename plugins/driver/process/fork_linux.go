//go:build !amd64 || purego

package process

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// rawFork is a fork that the parent waits out until the exec. Sharing the stack, as
// vfork does, takes assembly.
//
//go:nosplit
//go:norace
func rawFork(flags uintptr) (pid uintptr, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, flags|unix.CLONE_VFORK|uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	return pid, errno
}
