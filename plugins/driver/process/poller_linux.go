package process

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// poller watches the descriptors of all tasks from one goroutine, since a parked
// goroutine for each would be most of the driver's memory.
type poller struct {
	epoll *os.File
	raw   syscall.RawConn

	mu       sync.Mutex
	last     int32
	handlers map[int32]func(watch)
}

// watch is one watched descriptor. Events carry the token, since a number can
// be given to another file while an event for it is on its way.
type watch struct {
	fd    int
	token int32

	// readyAt is when an event was seen. It keeps the order of events, which their handlers do not.
	readyAt time.Time
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	p := &poller{epoll: os.NewFile(uintptr(fd), "epoll"), handlers: make(map[int32]func(watch))}
	p.raw, err = p.epoll.SyscallConn()
	return p, err
}

// add calls ready in a new goroutine when fd is readable: once, and once more
// after each rearm.
func (p *poller) add(fd int, ready func(watch)) (watch, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.last++; p.last == 0 || p.handlers[p.last] != nil; {
		p.last++
	}
	w := watch{fd: fd, token: p.last}
	if err := p.control(unix.EPOLL_CTL_ADD, w); err != nil {
		return watch{}, err
	}
	p.handlers[w.token] = ready
	return w, nil
}

func (p *poller) rearm(w watch) { _ = p.control(unix.EPOLL_CTL_MOD, w) }

// remove must come before the descriptor is closed.
func (p *poller) remove(w watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.handlers, w.token)
	_ = p.control(unix.EPOLL_CTL_DEL, w)
}

func (p *poller) control(op int, w watch) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(w.fd), Pad: w.token}
	err := os.ErrClosed
	_ = p.raw.Control(func(epoll uintptr) {
		err = os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(epoll), op, w.fd, &event))
	})
	return err
}

// run calls handlers until the poller is closed.
func (p *poller) run(workers *sync.WaitGroup) {
	events := make([]unix.EpollEvent, 128)
	for {
		n := 0
		if err := p.raw.Read(func(epoll uintptr) bool {
			var err error
			n, err = unix.EpollWait(int(epoll), events, 0)
			return n > 0 || errors.Is(err, unix.EINTR)
		}); err != nil {
			return
		}
		p.mu.Lock()
		for _, event := range events[:max(n, 0)] {
			if ready := p.handlers[event.Pad]; ready != nil {
				w := watch{fd: int(event.Fd), token: event.Pad, readyAt: time.Now()}
				workers.Go(func() { ready(w) })
			}
		}
		p.mu.Unlock()
	}
}

func (p *poller) close() error { return p.epoll.Close() }
