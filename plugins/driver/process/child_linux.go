package process

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The code in this file runs between fork and exec, where there is no Go
// runtime. It must not allocate, grow the stack, write a pointer, or call
// anything but raw system calls.

const (
	sigsetSize = 8
	lastSignal = 64
)

// child is all that a new process does before it becomes the task.
type child struct {
	steps  []step
	report uintptr // a pipe for the failure

	record   uintptr // a descriptor, used if statPath is set
	statPath uintptr

	stat          [maxStat]byte
	defaultAction [4]uint64 // a zero struct sigaction
	all, saved    uint64    // signal sets
	failure       failure
}

// step is one system call. The last is the exec.
type step struct {
	what string
	trap uintptr
	args [5]uintptr

	first  *int32 // if set, holds the first argument
	result *int32 // if set, gets what the call returns
}

// failure is what a child reports if it cannot exec. Step -1 is the recording.
type failure struct {
	step  int
	errno syscall.Errno
}

// fork returns in the parent only. The caller is locked to its thread.
//
//go:nosplit
//go:norace
//go:noinline
func (c *child) fork(flags uintptr) (pid uintptr, errno syscall.Errno) {
	// No handler of the runtime's may run in the child.
	c.all = ^uint64(0)
	_, _, errno = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(&c.all)), uintptr(unsafe.Pointer(&c.saved)), sigsetSize, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	pid, errno = rawFork(flags)
	if pid == 0 && errno == 0 {
		c.run()
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(&c.saved)), 0, sigsetSize, 0, 0)
	return pid, errno
}

// run never returns, and so never touches the frame that it may share with fork.
//
//go:nosplit
//go:norace
//go:noinline
func (c *child) run() {
	c.failure.step = -1
	if c.statPath != 0 {
		c.failure.errno = c.recordSelf()
	}
	// An exec resets handled signals, but not ignored ones.
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&c.defaultAction)), 0, sigsetSize, 0, 0)
	}
	for i := 0; i < len(c.steps) && c.failure.errno == 0; i++ {
		s := &c.steps[i]
		if s.first != nil {
			s.args[0] = uintptr(*s.first)
		}
		result, _, errno := syscall.RawSyscall6(s.trap, s.args[0], s.args[1], s.args[2], s.args[3], s.args[4], 0)
		if s.result != nil {
			*s.result = int32(result)
		}
		if len(s.what) != len(optional) {
			c.failure = failure{step: i, errno: errno}
		}
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, c.report, uintptr(unsafe.Pointer(&c.failure)), unsafe.Sizeof(c.failure), 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 127, 0, 0, 0, 0, 0)
	}
}

// recordSelf appends the process's pid and start time to its record. The child
// does it, so that it holds whenever the driver is killed. Until it has its session
// and its mark it also shares the driver's lock on the state folder, so no later
// driver looks too soon.
//
//go:nosplit
//go:norace
func (c *child) recordSelf() syscall.Errno {
	// The path is absolute, so the folder's descriptor goes unused.
	fd, _, errno := syscall.RawSyscall6(unix.SYS_OPENAT, 0, c.statPath, unix.O_RDONLY|unix.O_CLOEXEC, 0, 0, 0)
	if errno != 0 {
		return errno
	}
	size, _, errno := syscall.RawSyscall6(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&c.stat)), maxStat, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, fd, 0, 0, 0, 0, 0) // the table may be the driver's
	if errno != 0 {
		return errno
	}
	written, _, errno := syscall.RawSyscall6(unix.SYS_WRITE, c.record, uintptr(unsafe.Pointer(&c.stat)), size, 0, 0, 0)
	if errno == 0 && written != size {
		return unix.ENOSPC
	}
	return errno
}
