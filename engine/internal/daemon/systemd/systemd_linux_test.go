package systemd

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

// manager returns a notifier, and a function that reads its next notice.
func manager(t *testing.T) (*Notifier, func() string) {
	dir, err := os.MkdirTemp("", "notify") // t.TempDir may be too long for a socket
	must.NoError(t, err)
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(dir, "s"), Net: "unixgram"})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, errors.Join(conn.Close(), os.RemoveAll(dir))) })
	t.Setenv("NOTIFY_SOCKET", filepath.Join(dir, "s"))
	return FromEnvironment(hclog.NewNullLogger()), func() string {
		buffer := make([]byte, 4096)
		n, err := conn.Read(buffer)
		must.NoError(t, err)
		return string(buffer[:n])
	}
}

func TestWatchdogIsFedOnlyForABeat(t *testing.T) {
	n, next := manager(t)
	t.Setenv("WATCHDOG_USEC", "1000")
	t.Setenv("WATCHDOG_PID", "")
	beats := 0
	n.FeedWatchdog(t.Context(), func(context.Context) error {
		if beats++; beats > 2 {
			return errors.New("stuck")
		}
		return nil
	})
	n.Stopping()
	must.Eq(t, []string{"WATCHDOG=1", "WATCHDOG=1", "STOPPING=1"}, []string{next(), next(), next()})
}

func TestStatusIsOneLineAndNoReadinessFollowsAStop(t *testing.T) {
	n, next := manager(t)
	n.Ready("job a\nMAINPID=1")
	must.Eq(t, "READY=1\nSTATUS=job a MAINPID=1", next())
	n.Stopping()
	n.Ready("late")
	n.send("WATCHDOG=1")
	must.Eq(t, []string{"STOPPING=1", "WATCHDOG=1"}, []string{next(), next()})
}

func TestStopIsExtendedForAsLongAsTheLoopTurns(t *testing.T) {
	t.Setenv("WATCHDOG_USEC", "")
	synctest.Test(t, func(t *testing.T) {
		n, next := manager(t)
		start := time.Now()
		time.AfterFunc(time.Hour, n.Stopping)
		var beats []time.Duration
		n.FeedWatchdog(t.Context(), func(context.Context) error {
			if beats = append(beats, time.Since(start)); len(beats) > 3 {
				return errors.New("stuck")
			}
			return nil
		})
		must.Eq(t, []time.Duration{0, time.Hour, time.Hour + 15*time.Second, time.Hour + 30*time.Second}, beats)
		must.Eq(t, []string{"STOPPING=1", "EXTEND_TIMEOUT_USEC=60000000", "EXTEND_TIMEOUT_USEC=60000000"}, []string{next(), next(), next()})
	})
}
