package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// folder is one driver's part of the state folder. A driver process listens in
// run/PROTOCOL-BUILD/*/, so the path says what a later engine will find there.
type folder string

func (f folder) run() string   { return filepath.Join(string(f), "run") }
func (f folder) state() string { return filepath.Join(string(f), "state") }
func (f folder) logs() string  { return filepath.Join(string(f), "logs") }

// connect attaches to the driver's process, which it launches if there is none.
func (h *Host) connect(name, folderName string) (*session, error) {
	if _, builtin := h.builtin(name); !builtin && !validName.MatchString(name) {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	if h.config.StateDir == "" {
		return nil, errors.New("no state folder is set")
	}
	path, err := filepath.Abs(filepath.Join(h.config.StateDir, folderName))
	if err != nil {
		return nil, err
	}
	dir := folder(path)
	if h.config.AttachOnly {
		return h.reattach(dir)
	}

	// A driver that runs is of use even if its file has since gone.
	p, programErr := h.program(name)
	if programErr == nil {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
	} else if _, err := os.Stat(path); err != nil {
		return nil, programErr
	}
	ctx, cancel := context.WithTimeout(h.ctx, h.limits.launch+h.limits.answer)
	defer cancel()
	lock, err := proc.Lock(ctx, path)
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	switch s, err := h.reattach(dir); {
	case errors.Is(err, ErrNotRunning):
	case err != nil:
		return nil, err
	default:
		s.outdated = programErr == nil && s.build != p.build
		if !s.outdated {
			return s, nil
		}
		if exiting, _ := s.tryRelease(); !exiting {
			return s, nil
		}
		s.close()
	}
	if programErr != nil {
		return nil, programErr
	}
	return h.launchIn(dir, p)
}

// reattach returns [ErrNotRunning] only when it is sure that nothing listens.
func (h *Host) reattach(dir folder) (*session, error) {
	sockets, err := findSockets(dir.run())
	if err != nil {
		return nil, err
	}
	for _, socket := range sockets {
		label := filepath.Base(filepath.Dir(filepath.Dir(socket)))
		protocol, build, _ := strings.Cut(label, "-")
		version, _ := strconv.Atoi(protocol)

		s, err := h.attach(dir, socket, version)
		if err == nil {
			s.build = build
		}
		if !errors.Is(err, ErrNotRunning) {
			return s, err
		}
	}
	return nil, ErrNotRunning
}

func findSockets(run string) ([]string, error) {
	var sockets []string
	err := filepath.WalkDir(run, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && entry.Type() == fs.ModeSocket {
			sockets = append(sockets, path)
		}
		return err
	})
	return sockets, err
}

func (h *Host) launchIn(dir folder, p program) (*session, error) {
	// This also cuts off a process whose engine died while launching it. It has
	// not been given the state folder, and exits by itself.
	if err := os.RemoveAll(dir.run()); err != nil {
		return nil, err
	}
	run := filepath.Join(dir.run(), fmt.Sprintf("%d-%s", wire.Version, p.build))
	for _, path := range []string{run, dir.state(), dir.logs()} {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
	}
	c, err := h.launch(h.ctx, p, run)
	if err != nil {
		return nil, err
	}

	var s *session
	if _, ok := c.addr.(*net.UnixAddr); !ok || filepath.Dir(c.socket()) != c.cmd.Dir {
		err = fmt.Errorf("it listens on %s, and not on a Unix socket in its working directory", c.addr)
	} else if s, err = h.attach(dir, c.socket(), wire.Version); errors.Is(err, ErrNotRunning) {
		err = errors.New(err.Error()) // a failure, and no longer a mere absence
	}
	if err != nil {
		c.kill()
		return nil, fmt.Errorf("%s did not start as a driver: %w%s", p.path, err, c.output())
	}
	s.child, s.build = c, p.build
	return s, nil
}

// attach opens a session with the process that listens on a socket.
func (h *Host) attach(dir folder, socket string, version int) (*session, error) {
	conn, err := dialSocket(socket)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return nil, driver.Errorf(ErrNotRunning, "nothing listens on its socket")
	} else if err != nil {
		return nil, err
	}
	process, err := proc.Peer(conn)
	if err != nil {
		_ = conn.Close()
		if errors.Is(err, proc.ErrNoProcess) {
			return nil, ErrNotRunning
		}
		return nil, err
	}

	s := newSession(h.limits, dir, conn, process)
	if err := checkVersion(version); err != nil {
		s.close()
		return nil, fmt.Errorf("pid %d: %w", process.PID, err)
	}
	if err := s.attach(h.ctx, h.keyFor(dir)); err != nil {
		defer s.close()
		// It may have been on its way out, having no task and no engine.
		if h.ctx.Err() == nil && s.awaitExit(exitGrace) {
			return nil, driver.Errorf(ErrNotRunning, "%w", err)
		}
		return nil, err
	}
	return s, nil
}
