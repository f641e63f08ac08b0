package external

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/plugins/driver"
)

func sleeper() *exec.Cmd { return exec.Command("sleep", "600") }

// startSleeper returns a process, and what kills it and says which signal it died of.
func startSleeper(t *testing.T) (pid int, end func() syscall.Signal) {
	cmd := sleeper()
	must.NoError(t, cmd.Start())
	end = func() syscall.Signal {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return cmd.ProcessState.Sys().(syscall.WaitStatus).Signal()
	}
	t.Cleanup(func() { end() })
	return cmd.Process.Pid, end
}

func hold(t *testing.T, config string) (*externalDriver, driver.Status) {
	opened, err := open(t.Context(), driver.Env{StateDir: t.TempDir()})
	must.NoError(t, err)
	d := opened.(*externalDriver)
	t.Cleanup(func() { _ = d.Close() })
	status, err := d.Start(t.Context(), driver.Task{ID: "id", Name: "j/g.0/t", Dir: t.TempDir(), Config: []byte(config)})
	must.NoError(t, err)
	return d, status
}

func TestOnlyTheProcessThatAPIDFileWasWrittenForIsSignalled(t *testing.T) {
	for _, c := range []struct {
		name, text string
		alter      func(path string) error
		down       string
	}{
		{name: "plain", text: "PID\n"},
		{name: "as PostgreSQL has it", text: "PID\n/var/lib/data\n1700000000\n"},
		{name: "padded, with a BOM and CRLF", text: "\ufeff   PID\r\n"},
		{name: "empty", down: "does not begin with"},
		{name: "missing", alter: os.Remove, down: "there is no"},
		{name: "older than the process", text: "PID", down: "another program", alter: func(path string) error {
			return os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute))
		}},
		{name: "from before the clock was set back", text: "PID", down: "dated in the future", alter: func(path string) error {
			return os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour))
		}},
		{name: "open to all", text: "PID", down: "any user may write", alter: func(path string) error { return os.Chmod(path, 0o666) }},
		{name: "of another user", text: "PID", down: "belongs to user 12345", alter: func(path string) error { return os.Chown(path, 12345, -1) }},
		{name: "a FIFO", down: "not a regular file", alter: func(path string) error {
			_ = os.Remove(path)
			return syscall.Mkfifo(path, 0o600)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			pid, end := startSleeper(t)
			path := filepath.Join(t.TempDir(), "pid")
			must.NoError(t, os.WriteFile(path, []byte(strings.Replace(c.text, "PID", strconv.Itoa(pid), 1)), 0o644))
			if c.alter != nil {
				err := c.alter(path)
				if os.IsPermission(err) {
					t.Skip("it needs root")
				}
				must.NoError(t, err)
			}
			d, status := hold(t, `{"pid_file": "`+path+`"}`)
			err := d.Signal(t.Context(), "id", "SIGTERM")
			if c.down != "" {
				must.StrContains(t, status.Down, c.down)
				must.ErrorIs(t, err, driver.ErrGone)
				must.Eq(t, syscall.SIGKILL, end())
				return
			}
			must.NoError(t, err)
			must.Eq(t, pid, status.PID)
			must.Eq(t, syscall.SIGTERM, end())
		})
	}
}

func TestStopLetsGoAndSendsNothing(t *testing.T) {
	pid, end := startSleeper(t)
	path := filepath.Join(t.TempDir(), "pid")
	must.NoError(t, os.WriteFile(path, []byte(strconv.Itoa(pid)), 0o644))
	d, _ := hold(t, `{"pid_file": "`+path+`"}`)
	must.NoError(t, d.Stop(t.Context(), "id", "SIGTERM", 0))
	must.ErrorIs(t, d.Signal(t.Context(), "id", "SIGTERM"), driver.ErrGone)
	must.NoError(t, d.Forget(t.Context(), "id"))
	must.Eq(t, syscall.SIGKILL, end())
}

func TestUnitIsFollowedWhenItOrTheBusRestarts(t *testing.T) {
	systemd := servers.StartSystemd(t, "my-app@1.service", sleeper)
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", systemd.Address)
	_, status := hold(t, `{"unit": "other"}`)
	must.Eq(t, "systemd has no unit other.service", status.Down)

	d, status := hold(t, `{"unit": "my-app@1"}`)
	must.Eq(t, "my-app@1.service is inactive", status.Down)
	must.ErrorIs(t, d.Reload(t.Context(), "id"), driver.ErrGone)
	must.ErrorIs(t, d.Signal(t.Context(), "id", "SIGCONT"), driver.ErrGone)

	pid := systemd.Restart()
	systemd.RestartBus()
	status, err := d.Recover(t.Context(), "id", nil)
	must.NoError(t, err)
	must.Eq(t, pid, status.PID, must.Sprint(status.Down))
	must.NoError(t, d.Signal(t.Context(), "id", "SIGCONT"))

	systemd.Break(true)
	must.ErrorContains(t, d.Restart(t.Context(), "id"), `"failed"`)
	systemd.Break(false)
	must.NoError(t, d.Restart(t.Context(), "id"))
	kill := "kill my-app@1.service main " + strconv.Itoa(int(syscall.SIGCONT))
	must.Eq(t, []string{kill, "restart my-app@1.service", "restart my-app@1.service"}, systemd.Calls())
}

func FuzzParsePID(f *testing.F) {
	for _, seed := range []string{"42\n", "0", "1", "-1", "+7", "4294967297", "12 13", "\ufeff9\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if pid, ok := parsePID(text); ok {
			must.Greater(t, 1, pid)
			must.StrContains(t, string(text), strconv.Itoa(pid))
		}
	})
}

func TestARestartCommandThatHangsIsKilledAtTheTimeout(t *testing.T) {
	d, _ := hold(t, `{"pid_file": "`+t.TempDir()+`/pid", "restart_command": ["sh", "-c", "echo >started; exec sleep 600"], "timeout": "50ms"}`)
	task, err := d.held("id")
	must.NoError(t, err)

	// A command whose time has run out before its start is never run. So it hears of that only once it runs.
	file := task.service.(*pidFile)
	run := file.runRestart
	file.runRestart = func(ctx context.Context) error {
		late, cancel := context.WithCancel(t.Context())
		defer cancel()
		defer context.AfterFunc(ctx, func() {
			for ; late.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if _, err := os.Stat(filepath.Join(task.Dir, "started")); err == nil {
					cancel()
				}
			}
		})()
		return run(late)
	}
	must.EqError(t, d.Restart(t.Context(), "id"), "it took more than its timeout of 50ms: restart_command was killed")
}
