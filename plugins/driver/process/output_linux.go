package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver/tasklog"
	"github.com/reconcile/reconcile/plugins/internal/rotate"
)

var streams = [2]string{tasklog.Stdout, tasklog.Stderr}

const (
	// A FIFO that is found to hold busyPipe grows to widePipe.
	busyPipe = 32 << 10
	widePipe = 1 << 20

	// turn is how much one stream moves before the others get theirs.
	turn = 4 << 20
)

// pump moves one stream from its FIFO to its log files.
//
// The task holds the FIFO open for reading too. So while there is no driver, its
// output waits there and it gets no SIGPIPE. Bytes leave the FIFO by splice, so
// they are at no moment in the driver's memory alone.
type pump struct {
	t *task

	mu      sync.Mutex
	fd      int // -1 once closed
	watch   watch
	files   rotate.Files
	backlog time.Time // of what the FIFO held at the start
	widened bool
	failing bool
}

func (t *task) fifoPath(stream string) string { return t.s.recordPath(t.id) + "." + stream }

// createOutput makes the FIFOs, and returns the ends for the task.
func (t *task) createOutput() ([]*os.File, error) {
	var ends []*os.File
	for _, stream := range streams {
		end, err := t.createFIFO(stream)
		if err != nil {
			closeAll(ends)
			return nil, err
		}
		ends = append(ends, end)
	}
	if err := t.pumps[0].files.Prepare(); err != nil {
		closeAll(ends)
		return nil, fmt.Errorf("log folder: %w", err)
	}
	return ends, nil
}

func (t *task) createFIFO(stream string) (*os.File, error) {
	name := t.fifoPath(stream)
	if err := unix.Mkfifo(name, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, &os.PathError{Op: "mkfifo", Path: name, Err: err}
	}
	if err := t.openFIFO(stream); err != nil {
		return nil, err
	}
	end, err := openFile(name, unix.O_RDWR)
	if err != nil {
		return nil, err
	}
	// Opening /dev/stderr checks this mode, whichever user the task becomes. Any
	// other way in passes through the private state folder.
	if err := end.Chmod(0o622); err != nil {
		return nil, errors.Join(err, end.Close())
	}
	return end, nil
}

// openOutput opens the FIFOs of an adopted task.
func (t *task) openOutput() error {
	if t.handle.Logs.Dir == "" {
		return nil
	}
	for _, stream := range streams {
		if err := t.openFIFO(stream); errors.Is(err, fs.ErrNotExist) {
			t.s.log.Warn("a task's output can no longer be read", "id", t.id, "error", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// hasOutput reports whether a task with no record has left its FIFOs, and so
// was not forgotten.
func (t *task) hasOutput() bool {
	_, err := os.Lstat(t.fifoPath(streams[0]))
	return err == nil
}

func (t *task) openFIFO(stream string) error {
	name := t.fifoPath(stream)
	// With a writer of its own, it never reports a hang-up.
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: name, Err: err}
	}
	logs := t.handle.Logs
	t.pumps = append(t.pumps, &pump{t: t, fd: fd, files: rotate.Files{
		Root: string(logs.Root), Dir: string(logs.Dir), Name: stream,
		MaxFiles: logs.MaxFiles, MaxBytes: logs.MaxBytes,
	}})
	return nil
}

func (p *pump) start() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backlog = p.lastWrite()
	p.watch, err = p.t.s.poller.add(p.fd, func(w watch) {
		defer p.t.s.slot()()
		p.drain(w.readyAt)
	})
	return err
}

// lastWrite returns the time of output that came before the pump started, if there is any.
func (p *pump) lastWrite() time.Time {
	var st unix.Stat_t
	if pending, _ := unix.IoctlGetInt(p.fd, unix.TIOCINQ); pending == 0 || unix.Fstat(p.fd, &st) != nil {
		return time.Time{}
	}
	at, started := time.Unix(st.Mtim.Unix()), p.t.handle.StartedAt
	switch {
	case p.t.child && at.Before(started): // the kernel's clock for files is coarse
		return started
	case !p.t.child && at.Before(started.Add(time.Second)): // some file systems keep no time for a FIFO
		return time.Time{}
	}
	return at
}

// drain moves what the FIFO holds, which is less than a turn if nothing writes. The
// first of it came at the given time.
func (p *pump) drain(at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fd < 0 {
		return
	}
	defer p.t.s.poller.rearm(p.watch)
	if !p.backlog.IsZero() {
		at, p.backlog = p.backlog, time.Time{}
	}
	for moved := 0; moved < turn; at = time.Now() {
		pending, err := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
		if err != nil || pending == 0 {
			return
		}
		if pending >= busyPipe && !p.widened {
			p.widened = true
			_, _ = unix.FcntlInt(uintptr(p.fd), unix.F_SETPIPE_SZ, widePipe) // only slower without
		}
		p.files.Time = at
		n := p.move(pending)
		if n <= 0 {
			return
		}
		moved += n
	}
}

// move takes up to size bytes from the FIFO. What cannot be written is dropped,
// so that a full disk does not stall the task.
func (p *pump) move(size int) int {
	n, err := p.files.Append(fifo(p.fd), size)
	if err != nil && n == 0 {
		// Some file systems take a write but no splice.
		buf := make([]byte, min(size, 64<<10))
		if n, err = unix.Read(p.fd, buf); err != nil {
			return 0
		}
		_, err = p.files.Write(buf[:n])
	}
	if err != nil && !p.failing {
		p.t.s.log.Warn("dropping a task's output until it can be written", "dir", p.files.Dir, "error", err)
	}
	p.failing = err != nil
	return n
}

func (p *pump) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fd < 0 {
		return
	}
	if p.watch != (watch{}) {
		p.t.s.poller.remove(p.watch)
	}
	_ = unix.Close(p.fd)
	_ = p.files.Close()
	p.fd = -1
}

// fifo is a [rotate.Source] that holds some bytes.
type fifo int

func (f fifo) MoveTo(file *os.File, n int) (int, error) {
	moved, err := unix.Splice(int(f), nil, int(file.Fd()), nil, n, unix.SPLICE_F_NONBLOCK)
	return max(int(moved), 0), err
}

// Peek reads a copy, which tee makes in a pipe.
func (f fifo) Peek(n int) ([]byte, error) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	copied, err := unix.Tee(int(f), pipe[1], n, unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("tee", err)
	}
	buf := make([]byte, copied)
	if n, err = unix.Read(pipe[0], buf); err != nil {
		return nil, os.NewSyscallError("read", err)
	}
	return buf[:n], nil
}
