package external

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// askTimeout bounds a question to systemd, as against a job.
const askTimeout = 10 * time.Second

// systemd is a connection to the system's manager, made when a unit first needs it.
type systemd struct {
	lifetime context.Context

	mu   sync.Mutex
	conn *dbus.Conn
	end  context.CancelFunc
}

func (s *systemd) connect() (*dbus.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil && s.conn.Connected() {
		return s.conn, nil
	}
	s.hangUp()
	dial := dbus.NewWithContext // as root, it falls back on systemd's own socket
	if os.Getenv("DBUS_SYSTEM_BUS_ADDRESS") != "" {
		dial = dbus.NewSystemConnectionContext
	}
	// The context ends the connection, so a limit on it may only cover the dialling.
	ctx, end := context.WithCancel(s.lifetime)
	defer time.AfterFunc(askTimeout, end).Stop()
	conn, err := dial(ctx)
	if err != nil {
		end()
		return nil, err
	}
	s.conn, s.end = conn, end
	return conn, nil
}

func (s *systemd) hangUp() {
	if s.conn != nil {
		s.conn.Close()
		s.end()
		s.conn = nil
	}
}

func (s *systemd) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hangUp()
	return nil
}

// unit is a service that systemd runs.
type unit struct {
	systemd *systemd
	name    string
}

func (u unit) look(ctx context.Context) sighting {
	seen, err := u.ask(ctx)
	if err != nil {
		return sighting{down: fmt.Sprintf("systemd cannot be asked about %s: %v", u.name, err)}
	}
	return seen
}

func (u unit) ask(ctx context.Context) (sighting, error) {
	conn, err := u.systemd.connect()
	if err != nil {
		return sighting{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	properties, err := conn.GetUnitPropertiesContext(ctx, u.name)
	if err != nil {
		return sighting{}, err
	}
	switch state := properties["ActiveState"]; {
	case state == "active", state == "reloading", state == "refreshing":
	case properties["LoadState"] == "not-found":
		return sighting{down: "systemd has no unit " + u.name}, nil
	default:
		return sighting{down: fmt.Sprintf("%s is %v", u.name, state)}, nil
	}
	main, err := conn.GetServicePropertyContext(ctx, u.name, "MainPID")
	if err != nil {
		return sighting{}, err
	}
	pid, _ := main.Value.Value().(uint32)
	seen := sighting{pid: int(pid)}
	// This is from before ExecStartPre, and before a daemon has read its files and forked.
	if began, _ := properties["InactiveExitTimestamp"].(uint64); began > 0 {
		seen.started = time.UnixMicro(int64(began))
	}
	return seen, nil
}

// whileUp returns the connection, if the unit is running.
func (u unit) whileUp(ctx context.Context) (*dbus.Conn, error) {
	if seen := u.look(ctx); seen.down != "" {
		return nil, seen.gone()
	}
	return u.systemd.connect()
}

func (u unit) signal(ctx context.Context, signal syscall.Signal) error {
	conn, err := u.whileUp(ctx)
	if err != nil {
		return err
	}
	return conn.KillUnitWithTarget(ctx, u.name, dbus.Main, int32(signal))
}

func (u unit) reload(ctx context.Context) error {
	conn, err := u.whileUp(ctx)
	if err != nil {
		return err
	}
	return u.runJob(ctx, conn, conn.ReloadUnitContext)
}

func (u unit) restart(ctx context.Context) error {
	conn, err := u.systemd.connect()
	if err != nil {
		return err
	}
	return u.runJob(ctx, conn, conn.RestartUnitContext)
}

// runJob queues a job and waits for its end. It never takes the place of one that someone
// else has queued, such as a stop.
func (u unit) runJob(ctx context.Context, conn *dbus.Conn, queue func(context.Context, string, string, chan<- string) (int, error)) error {
	results := make(chan string, 1)
	if _, err := queue(ctx, u.name, "fail", results); err != nil {
		return err
	}
	for conn.Connected() {
		select {
		case result := <-results:
			if result != "done" {
				return fmt.Errorf("systemd's job ended as %q; `journalctl -u %s` says why", result, u.name)
			}
			return nil
		case <-ctx.Done():
			return fmt.Errorf("systemd's job for %s has not ended", u.name)
		case <-time.After(lookEvery):
		}
	}
	return errors.New("the connection to systemd was lost")
}
