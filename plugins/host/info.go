package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// description is what one build of a plugin file said of itself.
type description struct {
	mu    sync.Mutex
	build string
	info  driver.Info
	retry backoff
}

// Info describes a driver, or returns [ErrNotFound]. A plugin file is launched
// for a moment, and again only if it changes.
func (h *Host) Info(ctx context.Context, name string) (driver.Info, error) {
	if b, ok := h.builtin(name); ok {
		return b.Info, b.Info.Validate()
	}
	p, err := h.program(name)
	if err != nil {
		return driver.Info{}, err
	}

	h.mu.Lock()
	d := h.infos[name]
	if d == nil || d.build != p.build {
		d = &description{build: p.build}
		h.infos[name] = d
	}
	h.mu.Unlock()

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.info.Name != "" {
		return d.info, nil
	}
	if err := d.retry.pending(); err != nil {
		return driver.Info{}, err
	}
	info, err := h.describe(ctx, p)
	if err != nil {
		if ctx.Err() == nil {
			d.retry.fail(h.limits, err)
		}
		return driver.Info{}, err
	}
	// The file's name is the one that jobs use.
	info.Name = name
	d.info = info
	return info, nil
}

func (h *Host) describe(ctx context.Context, p program) (driver.Info, error) {
	dir, err := os.MkdirTemp("", "reconcile")
	if err != nil {
		return driver.Info{}, err
	}
	defer os.RemoveAll(dir)

	c, err := h.launch(ctx, p, dir)
	if err != nil {
		return driver.Info{}, err
	}
	info, err := h.ask(ctx, c)
	c.kill()
	if err != nil {
		return driver.Info{}, fmt.Errorf("%s did not describe itself: %w%s", p.path, err, c.output())
	}
	return info, nil
}

func (h *Host) ask(ctx context.Context, c *child) (driver.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, h.limits.answer)
	defer cancel()

	var conn net.Conn
	var err error
	if tcp, ok := c.addr.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", tcp.String()) // go-plugin's way on Windows
	} else {
		conn, err = dialSocket(c.socket())
	}
	if err != nil {
		return driver.Info{}, err
	}
	defer conn.Close()
	rpc, err := speak(conn)
	if err != nil {
		return driver.Info{}, err
	}
	defer rpc.Close()

	reply, err := wire.NewDriverServiceClient(rpc).Info(ctx, new(wire.InfoRequest))
	if err != nil {
		return driver.Info{}, errors.New(status.Convert(err).Message())
	}
	info := decodeInfo(reply)
	return info, info.Validate()
}
