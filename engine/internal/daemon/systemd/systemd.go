// Package systemd tells the service manager how the engine is doing, as
// sd_notify(3) describes.
package systemd

import (
	"cmp"
	"context"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
)

// sendTimeout keeps a manager that reads nothing from holding up a reload or a stop.
const sendTimeout = time.Second

// stopExtension is how much longer a stop may take, from each beat.
const stopExtension = time.Minute

// Notifier sends notices. A nil one sends none.
type Notifier struct {
	socket string
	log    hclog.Logger
	stop   chan struct{} // closed once stopping is set

	mu       sync.Mutex
	stopping bool
	failing  bool
}

// FromEnvironment returns nil unless systemd asks for notices.
func FromEnvironment(log hclog.Logger) *Notifier {
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		return &Notifier{socket: socket, log: log, stop: make(chan struct{})}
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

// FeedWatchdog tells systemd of each beat that succeeds, until ctx ends. During a stop it
// also asks for more time, with or without a watchdog: the jobs say how long that takes.
func (n *Notifier) FeedWatchdog(ctx context.Context, beat func(context.Context) error) {
	if n == nil {
		return
	}
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		n.log.Warn("cannot feed systemd's watchdog", "error", err)
	}
	for stop := n.stop; beat(ctx) == nil; {
		pause := limit / 4 // leaves most of the limit for a slow beat
		if limit > 0 {
			n.send(daemon.SdNotifyWatchdog)
		}
		if stop == nil {
			n.send(extendTimeout)
			pause = min(cmp.Or(pause, stopExtension), stopExtension/4)
		}
		var next <-chan time.Time
		if pause > 0 {
			next = time.After(pause)
		}
		select {
		case <-next:
		case <-stop:
			stop = nil
		case <-ctx.Done():
			return
		}
	}
}

var extendTimeout = "EXTEND_TIMEOUT_USEC=" + strconv.FormatInt(stopExtension.Microseconds(), 10)

func (n *Notifier) send(notice string) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopping && notice != daemon.SdNotifyWatchdog && notice != extendTimeout {
		return
	}
	if notice == daemon.SdNotifyStopping {
		n.stopping = true
		close(n.stop)
	}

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
