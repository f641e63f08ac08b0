package process

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// connection ties the standard streams of a script or another command to its caller.
type connection struct {
	stdio    [3]*os.File
	terminal *os.File // the command's end, if it has one
	env      []string

	// attended says that a person waits for the command, which must not outlive the driver.
	attended bool

	theirs, ours []*os.File
	stops        []func()
	workers      sync.WaitGroup
}

// openPipe takes a mode, so that /dev/stdin or /dev/stderr opens for another user.
func openPipe(mode fs.FileMode) (r, w *os.File, err error) {
	if r, w, err = os.Pipe(); err != nil {
		return nil, nil, err
	}
	if err := w.Chmod(mode); err != nil {
		return nil, nil, errors.Join(err, r.Close(), w.Close())
	}
	return r, w, nil
}

// pipeTo returns the command's end of a pipe that leads to a writer.
func (c *connection) pipeTo(to io.Writer) (*os.File, error) {
	r, w, err := openPipe(0o622)
	if err == nil {
		c.theirs, c.ours = append(c.theirs, w), append(c.ours, r)
		c.copyOutput(to, r)
	}
	return w, err
}

func (c *connection) pipeOutput(stdout, stderr io.Writer) (err error) {
	if c.stdio[1], err = c.pipeTo(stdout); err == nil {
		c.stdio[2], err = c.pipeTo(stderr)
	}
	return err
}

// copyOutput copies until the connection closes, and then what is waiting. It does not
// wait for the end, as a child of the command can hold the other side open for good.
func (c *connection) copyOutput(to io.Writer, from *os.File) {
	c.stops = append(c.stops, func() { _ = from.SetReadDeadline(time.Now()) })
	c.workers.Go(func() {
		if _, err := io.Copy(to, from); errors.Is(err, os.ErrDeadlineExceeded) {
			_, _ = io.CopyN(to, waiting{from}, widePipe) // it fails when nothing more waits
		}
	})
}

// handOver closes our copies of the command's ends, once it has started.
func (c *connection) handOver() {
	closeAll(c.theirs)
	c.theirs = nil
}

// close returns once all that the command wrote has been passed on.
func (c *connection) close() {
	c.handOver()
	for _, stop := range c.stops {
		stop()
	}
	c.workers.Wait()
	closeAll(c.ours)
}

// waiting reads what a file holds now, whatever its deadline.
type waiting struct{ file *os.File }

func (w waiting) Read(p []byte) (n int, err error) {
	err = control(w.file, func(fd int) (err error) {
		n, err = unix.Read(fd, p)
		return err
	})
	if n <= 0 {
		return 0, errors.Join(io.EOF, err)
	}
	return n, nil
}

// control uses a file's descriptor. Unlike Fd, it leaves the file non-blocking.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closed, err)
}
