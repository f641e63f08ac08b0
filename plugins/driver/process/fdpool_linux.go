package process

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// fdSetSize is the most files that a child needs: its three streams, the pipe for
// its failure, a ruleset, its task's pidfd, and the socket of a relay.
const fdSetSize = 7

// fdPool keeps the cost of a start from growing with the number of tasks.
//
// A fork copies each of the driver's descriptors, and the exec closes each again.
// So the child shares the table instead, and then copies only its low end. An fdSet is
// a few numbers down there, taken while it was small, that carry one child's files.
type fdPool struct {
	null *os.File // what a number holds between children
	free chan *fdSet
	top  int // the highest number of any set

	// usable is false where close_range is missing (before Linux 5.9) or forbidden.
	usable bool
}

type fdSet struct {
	fds  []int
	used int
	err  error // the first of carry's
}

func openFDPool(n int, null *os.File) (*fdPool, error) {
	const none = 1<<32 - 1
	pool := &fdPool{null: null, free: make(chan *fdSet, n), usable: unix.CloseRange(none, none, 0) == nil}
	for range n {
		set := new(fdSet)
		pool.free <- set
		for range fdSetSize {
			fd, err := unix.FcntlInt(null.Fd(), unix.F_DUPFD_CLOEXEC, 3)
			if err != nil {
				return nil, errors.Join(os.NewSyscallError("fcntl", err), pool.close())
			}
			set.fds, pool.top = append(set.fds, fd), max(pool.top, fd)
		}
	}
	return pool, nil
}

func (pool *fdPool) take() *fdSet { return <-pool.free }

// give takes a set back, and lets go of the files in it.
func (pool *fdPool) give(set *fdSet) {
	for _, fd := range set.fds[:set.used] {
		_ = unix.Dup3(int(pool.null.Fd()), fd, unix.O_CLOEXEC) // both are open, so it cannot fail
	}
	set.used, set.err = 0, nil
	pool.free <- set
}

// close closes the sets that are not in use.
func (pool *fdPool) close() (err error) {
	for len(pool.free) > 0 {
		for _, fd := range pool.take().fds {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

// carry returns the number by which the child will know a descriptor.
func (set *fdSet) carry(fd uintptr) uintptr {
	low := set.fds[set.used]
	set.used++
	if err := unix.Dup3(int(fd), low, unix.O_CLOEXEC); set.err == nil {
		set.err = os.NewSyscallError("dup3", err)
	}
	return uintptr(low)
}
