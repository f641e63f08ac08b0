package process

import (
	"context"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
)

// Exec implements [driver.Execer]. What the command leaves running when it exits by
// itself lives as long as the task.
func (s *supervisor) Exec(ctx context.Context, id string, session driver.Session) (driver.RunResult, error) {
	conn := connection{attended: true}
	defer conn.close()
	connect := conn.openPipes
	if session.Terminal != nil {
		connect = conn.openTerminal
	}
	if err := connect(session); err != nil {
		return driver.RunResult{}, err
	}
	return s.runInside(ctx, id, session.Argv, &conn)
}

func (c *connection) openPipes(session driver.Session) error {
	r, w, err := openPipe(0o644)
	if err != nil {
		return err
	}
	c.stdio[0], c.theirs, c.ours = r, append(c.theirs, r), append(c.ours, w)
	go func() {
		// Input that was cut short is not ended, as the command is about to be killed.
		if _, err := io.Copy(w, session.Stdin); err == nil {
			_ = w.Close()
		}
	}()
	return c.pipeOutput(session.Stdout, session.Stderr)
}

func (c *connection) openTerminal(session driver.Session) error {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	c.ours = append(c.ours, master)
	var number uint32
	if err := control(master, func(fd int) (err error) {
		if number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN); err == nil {
			err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
		}
		return os.NewSyscallError("unlock a terminal", err)
	}); err != nil {
		return err
	}
	if c.terminal, err = openFile("/dev/pts/"+strconv.Itoa(int(number)), unix.O_RDWR|unix.O_NOCTTY); err != nil {
		return err
	}
	c.stdio, c.theirs = [3]*os.File{c.terminal, c.terminal, c.terminal}, append(c.theirs, c.terminal)
	if name := session.Terminal.Name; name != "" && !hasNUL(name) {
		c.env = []string{"TERM=" + name}
	}

	resize(master, session.Terminal.Size)
	closed := make(chan struct{})
	c.stops = append(c.stops, func() { close(closed) })
	c.workers.Go(func() {
		for {
			select {
			case size := <-session.Terminal.Resized:
				resize(master, size)
			case <-closed:
				return
			}
		}
	})
	go func() {
		const endOfFile = "\x04"
		if _, err := io.Copy(master, session.Stdin); err == nil {
			_, _ = io.WriteString(master, endOfFile)
		}
	}()
	c.copyOutput(session.Stdout, master)
	return nil
}

func resize(master *os.File, size driver.TerminalSize) {
	_ = control(master, func(fd int) error { // it fails only once the terminal is closed
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}
