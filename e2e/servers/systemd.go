//go:build unix

package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/shoenig/test/must"
)

const (
	managerPath      = "/org/freedesktop/systemd1"
	managerInterface = "org.freedesktop.systemd1.Manager"

	busConfig = `<busconfig>
  <listen>%s</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>`
)

// Systemd stands in for systemd on a private bus. It has one service, whose process is
// real, and answers the calls of org.freedesktop.systemd1(5) that act on a running one.
type Systemd struct {
	// Address is for DBUS_SYSTEM_BUS_ADDRESS.
	Address string

	t       testing.TB
	unit    string
	command func() *exec.Cmd
	config  string
	stopBus func()

	mu      sync.Mutex
	conn    *dbus.Conn
	process *exec.Cmd
	began   time.Time
	broken  bool
	calls   []string
}

// StartSystemd starts a bus with a unit that is inactive. A reload sends its process SIGHUP.
func StartSystemd(t testing.TB, unit string, command func() *exec.Cmd) *Systemd {
	t.Helper()
	dir, err := os.MkdirTemp("", "bus") // t.TempDir may be too long for a socket
	must.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &Systemd{Address: "unix:path=" + filepath.Join(dir, "socket"), t: t, unit: unit, command: command, config: filepath.Join(dir, "config")}
	must.NoError(t, os.WriteFile(s.config, fmt.Appendf(nil, busConfig, s.Address), 0o600))
	s.stopBus = func() {}
	s.RestartBus()
	t.Cleanup(s.Stop)
	return s
}

// RestartBus ends every connection, as an upgrade of D-Bus does.
func (s *Systemd) RestartBus() {
	s.t.Helper()
	s.stopBus()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopBus = runDaemon(s.t, exec.Command(Require(s.t, "dbus-daemon"), "--nofork", "--nosyslog", "--config-file", s.config), syscall.SIGTERM, func() bool {
		s.conn, _ = dbus.Connect(s.Address)
		return s.conn != nil
	})
	must.NoError(s.t, s.conn.ExportMethodTable(map[string]any{
		"KillUnit": s.killUnit, "ReloadUnit": s.reloadUnit, "RestartUnit": s.restartUnit,
	}, managerPath, managerInterface))
	must.NoError(s.t, s.conn.ExportSubtreeMethodTable(map[string]any{
		"GetAll": s.properties,
		"Get": func(m dbus.Message, of, name string) (dbus.Variant, *dbus.Error) {
			all, _ := s.properties(m, of)
			if value, ok := all[name]; ok {
				return value, nil
			}
			return dbus.Variant{}, dbus.NewError("org.freedesktop.DBus.Error.UnknownProperty", []any{name})
		},
	}, managerPath+"/unit", "org.freedesktop.DBus.Properties"))
	_, err := s.conn.RequestName("org.freedesktop.systemd1", dbus.NameFlagDoNotQueue)
	must.NoError(s.t, err)
}

// Restart is `systemctl restart`, and returns the new process.
func (s *Systemd) Restart() int {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	must.NoError(s.t, s.restart())
	return s.process.Process.Pid
}

// Stop is `systemctl stop`.
func (s *Systemd) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

// Break has reloads and restarts fail, or work again.
func (s *Systemd) Break(broken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = broken
}

// Calls lists what has been done to the unit over the bus.
func (s *Systemd) Calls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

func (s *Systemd) stop() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

func (s *Systemd) restart() error {
	s.stop()
	if s.broken {
		return errBroken
	}
	s.began = time.Now()
	cmd := s.command()
	err := cmd.Start()
	if err == nil {
		s.process = cmd
	}
	return err
}

var errBroken = dbus.NewError("org.freedesktop.systemd1.Failed", []any{"the unit is broken"})

func (s *Systemd) properties(m dbus.Message, of string) (map[string]dbus.Variant, *dbus.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	load, active, pid, began := "loaded", "inactive", 0, int64(0)
	if m.Headers[dbus.FieldPath].Value() != dbus.ObjectPath(managerPath+"/unit/"+sd.PathBusEscape(s.unit)) {
		load = "not-found"
	} else if s.process != nil {
		active, pid, began = "active", s.process.Process.Pid, s.began.UnixMicro()
	}
	if of == "org.freedesktop.systemd1.Service" {
		return map[string]dbus.Variant{"MainPID": dbus.MakeVariant(uint32(pid))}, nil
	}
	return map[string]dbus.Variant{
		"LoadState": dbus.MakeVariant(load), "ActiveState": dbus.MakeVariant(active), "InactiveExitTimestamp": dbus.MakeVariant(uint64(began)),
	}, nil
}

func (s *Systemd) signal(signal syscall.Signal) error {
	if s.process == nil {
		return os.ErrProcessDone
	}
	return s.process.Process.Signal(signal)
}

func (s *Systemd) killUnit(unit, whom string, signal int32) *dbus.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, fmt.Sprintf("kill %s %s %d", unit, whom, signal))
	if err := s.signal(syscall.Signal(signal)); err != nil {
		return dbus.MakeFailedError(err)
	}
	return nil
}

func (s *Systemd) reloadUnit(unit, _ string) (dbus.ObjectPath, *dbus.Error) {
	return s.job("reload", unit, func() error {
		if s.broken {
			return errBroken
		}
		return s.signal(syscall.SIGHUP)
	})
}

func (s *Systemd) restartUnit(unit, _ string) (dbus.ObjectPath, *dbus.Error) {
	return s.job("restart", unit, s.restart)
}

// job tells how it went only by a signal, as the real one does.
func (s *Systemd) job(verb, unit string, do func() error) (dbus.ObjectPath, *dbus.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, verb+" "+unit)
	id, result := uint32(len(s.calls)), "done"
	if do() != nil {
		result = "failed"
	}
	path := dbus.ObjectPath(fmt.Sprintf("%s/job/%d", managerPath, id))
	if err := s.conn.Emit(managerPath, managerInterface+".JobRemoved", id, path, unit, result); err != nil {
		return "", dbus.MakeFailedError(err)
	}
	return path, nil
}
