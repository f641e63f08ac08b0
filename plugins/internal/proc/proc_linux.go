package proc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Handle is a pidfd: it names one process for good, whoever gets its pid later.
type Handle struct {
	PID  int
	file *os.File
	raw  syscall.RawConn
}

// Open returns a handle on the process that has the pid now.
func Open(pid int) (*Handle, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	switch {
	case errors.Is(err, unix.ESRCH), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return nil, ErrNoProcess // the last two: the pid is now a thread's
	case errors.Is(err, unix.ENOSYS):
		return nil, errors.New("the kernel has no pidfd_open: Linux 5.4 or later is needed")
	case err != nil:
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	// Non-blocking, it is waited for by the runtime's poller and takes no thread.
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	h := &Handle{PID: pid, file: os.NewFile(uintptr(fd), "pidfd")}
	if h.raw, err = h.file.SyscallConn(); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// Close lets go of the process.
func (h *Handle) Close() error { return h.file.Close() }

// Control calls use with the descriptor, which stays open meanwhile. A closed
// handle gives [ErrNoProcess].
func (h *Handle) Control(use func(fd int) error) error {
	err := ErrNoProcess
	_ = h.raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return err
}

// Signal signals the process.
func (h *Handle) Signal(sig syscall.Signal) error {
	err := h.Control(func(fd int) error { return unix.PidfdSendSignal(fd, sig, nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return ErrNoProcess
	}
	return err
}

// Exited reports whether the process has ended, reaped or not.
func (h *Handle) Exited() bool {
	done := true
	_ = h.raw.Control(func(fd uintptr) { done = exited(fd) })
	return done
}

func exited(fd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// Wait returns when the process has ended. Only one may wait at a time.
func (h *Handle) Wait(ctx context.Context) error {
	_ = h.file.SetReadDeadline(time.Time{})
	defer context.AfterFunc(ctx, func() { _ = h.file.SetReadDeadline(time.Unix(1, 0)) })()
	err := h.raw.Read(exited)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Status returns how a child of this process ended, and leaves it unreaped.
func (h *Handle) Status() (syscall.WaitStatus, bool) { return h.waitid(unix.WNOWAIT) }

// Reap is [Handle.Status], and gives up the child's pid.
func (h *Handle) Reap() (syscall.WaitStatus, bool) { return h.waitid(0) }

func (h *Handle) waitid(flags int) (syscall.WaitStatus, bool) {
	var info unix.Siginfo
	err := h.Control(func(fd int) error {
		return unix.Waitid(unix.P_PIDFD, fd, &info, unix.WEXITED|unix.WNOHANG|flags, nil)
	})
	if err != nil || info.Signo == 0 {
		return 0, false
	}
	// The SIGCHLD member of siginfo's union, which is aligned as a pointer is.
	child := (*struct {
		_      [3]int32
		_      [0]uintptr
		_      [2]int32
		status int32
	})(unsafe.Pointer(&info))
	const cldExited = 1
	if info.Code == cldExited {
		return syscall.WaitStatus(child.status << 8), true
	}
	return syscall.WaitStatus(child.status), true
}

// Read reads the start of a file in /proc/PID into buf.
func Read(pid int, name string, buf []byte) ([]byte, error) {
	name = "/proc/" + strconv.Itoa(pid) + "/" + name
	n := 0
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		n, err = unix.Read(fd, buf)
		_ = unix.Close(fd)
	}
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ESRCH):
		return nil, ErrNoProcess
	case err != nil:
		return nil, &os.PathError{Op: "read", Path: name, Err: err}
	}
	return buf[:n], nil
}

// Peer returns the process that listens at the other end of a Unix socket.
func Peer(conn *net.UnixConn) (*Handle, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var cred *unix.Ucred
	if ctlErr := raw.Control(func(fd uintptr) {
		cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); ctlErr != nil || err != nil {
		return nil, errors.Join(ctlErr, err)
	}
	if cred.Pid == 0 {
		return nil, errors.New("it runs in another PID namespace")
	}
	return Open(int(cred.Pid))
}

// Lock locks a folder until the result is closed or the process ends. A child
// shares the lock from its fork until it closes the descriptor, or execs.
func Lock(ctx context.Context, dir string) (io.Closer, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), file.Close())
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("another process is using %s", dir), file.Close())
		}
	}
}
