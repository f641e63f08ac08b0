// Package systemd tells the service manager how the engine is doing, as
// sd_notify(3) describes.
package systemd

import (
	"context"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
)

// sendTimeout keeps a manager that reads nothing from holding up a reload or a stop.
const sendTimeout = time.Second

// Notifier sends notices. A nil one sends none.
type Notifier struct {
	socket string
	log    hclog.Logger

	mu       sync.Mutex
	stopping bool
	failing  bool
}

// FromEnvironment returns nil unless systemd asks for notices.
func FromEnvironment(log hclog.Logger) *Notifier {
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		return &Notifier{socket: socket, log: log}
	}
	return nil
}

// Ready says that a start or a reload is over, with one line for `systemctl status`.
func (n *Notifier) Ready(status string) {
	const longest = 500
	status = strings.Join(strings.Fields(status), " ") // a newline would start another notice
	n.send(daemon.SdNotifyReady + "\nSTATUS=" + strings.ToValidUTF8(status[:min(len(status), longest)], ""))
}

// Reloading says that a reload has begun. Ready must follow.
func (n *Notifier) Reloading() {
	n.send(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
}

// Stopping says that the engine is on its way out, and cannot be taken back.
func (n *Notifier) Stopping() { n.send(daemon.SdNotifyStopping) }

// FeedWatchdog sends a notice for each beat that succeeds, until ctx ends. It
// returns at once if the service has no watchdog.
func (n *Notifier) FeedWatchdog(ctx context.Context, beat func(context.Context) error) {
	if n == nil {
		return
	}
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		n.log.Warn("cannot feed systemd's watchdog", "error", err)
	}
	for limit > 0 && beat(ctx) == nil {
		n.send(daemon.SdNotifyWatchdog)
		select {
		case <-time.After(limit / 4): // leaves most of the limit for a slow beat
		case <-ctx.Done():
			return
		}
	}
}

func (n *Notifier) send(notice string) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopping && notice != daemon.SdNotifyWatchdog {
		return
	}
	n.stopping = n.stopping || notice == daemon.SdNotifyStopping

	conn, err := net.Dial("unixgram", n.socket)
	if err == nil {
		defer conn.Close()
		if err = conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err == nil {
			_, err = conn.Write([]byte(notice))
		}
	}
	if err != nil && !n.failing {
		n.log.Warn("cannot notify systemd", "error", err)
	}
	n.failing = err != nil
}
