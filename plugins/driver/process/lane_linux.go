package process

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// laneWidth is the most files that a child needs: its three streams, the pipe for
// its failure, a ruleset, the two mounts of a passage, and the socket of a relay.
const laneWidth = 8

// lanes keeps the cost of a start from growing with the number of tasks.
//
// A fork copies each of the driver's descriptors, and the exec closes each again.
// So the child shares the table instead, and then copies only its low end. A lane is
// a few numbers down there, taken while it was small, that carry one child's files.
type lanes struct {
	null *os.File // what a number holds between children
	free chan *lane
	top  int // the highest number of any lane

	// usable is false where close_range is missing (before Linux 5.9) or forbidden.
	usable bool
}

type lane struct {
	fds  []int
	used int
	err  error // the first of carry's
}

func openLanes(n int, null *os.File) (*lanes, error) {
	const none = 1<<32 - 1
	ls := &lanes{null: null, free: make(chan *lane, n), usable: unix.CloseRange(none, none, 0) == nil}
	for range n {
		l := new(lane)
		ls.free <- l
		for range laneWidth {
			fd, err := unix.FcntlInt(null.Fd(), unix.F_DUPFD_CLOEXEC, 3)
			if err != nil {
				return nil, errors.Join(os.NewSyscallError("fcntl", err), ls.close())
			}
			l.fds, ls.top = append(l.fds, fd), max(ls.top, fd)
		}
	}
	return ls, nil
}

func (ls *lanes) take() *lane { return <-ls.free }

// give takes a lane back, and lets go of the files in it.
func (ls *lanes) give(l *lane) {
	for _, fd := range l.fds[:l.used] {
		_ = unix.Dup3(int(ls.null.Fd()), fd, unix.O_CLOEXEC) // both are open, so it cannot fail
	}
	l.used, l.err = 0, nil
	ls.free <- l
}

// close closes the lanes that are not in use.
func (ls *lanes) close() (err error) {
	for len(ls.free) > 0 {
		for _, fd := range ls.take().fds {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

// carry returns the number by which the child will know a descriptor.
func (l *lane) carry(fd uintptr) uintptr {
	low := l.fds[l.used]
	l.used++
	if err := unix.Dup3(int(fd), low, unix.O_CLOEXEC); l.err == nil {
		l.err = os.NewSyscallError("dup3", err)
	}
	return uintptr(low)
}
