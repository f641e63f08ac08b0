package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// description is what one build of a plugin file said of itself.
type description struct {
	mu     sync.Mutex
	build  string
	info   driver.Info
	checks bool // it has CheckConfig
	retry  backoff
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
	var info driver.Info
	err = h.consult(ctx, p, "describe itself", func(ctx context.Context, rpc wire.DriverServiceClient) error {
		reply, err := rpc.Info(ctx, new(wire.InfoRequest))
		if err != nil {
			return err
		}
		info, d.checks = decodeInfo(reply), reply.GetCapabilities().GetCheckConfig()
		return info.Validate()
	})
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

// CheckConfigs returns what a driver finds wrong with the values of each config, all of
// which fit its options. A plugin file that judges values is launched once for them all.
func (h *Host) CheckConfigs(ctx context.Context, name string, configs [][]byte) ([][]driver.OptionError, error) {
	problems := make([][]driver.OptionError, len(configs))
	if b, ok := h.builtin(name); ok {
		for i, config := range configs {
			problems[i] = b.Info.Problems(config)
		}
		return problems, nil
	}
	if _, err := h.Info(ctx, name); err != nil || !h.checksConfigs(name) {
		return problems, err
	}
	p, err := h.program(name)
	if err != nil {
		return nil, err
	}
	return problems, h.consult(ctx, p, "check a config", func(ctx context.Context, rpc wire.DriverServiceClient) error {
		for i, config := range configs {
			reply, err := rpc.CheckConfig(ctx, &wire.CheckConfigRequest{Config: config})
			if err != nil {
				return err
			}
			for _, p := range reply.GetProblems() {
				problems[i] = append(problems[i], driver.OptionError{Option: p.GetOption(), Problem: p.GetText()})
			}
		}
		return nil
	})
}

func (h *Host) checksConfigs(name string) bool {
	h.mu.Lock()
	d := h.infos[name]
	h.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.checks
}

// question is some calls that need no Attach.
type question func(context.Context, wire.DriverServiceClient) error

// consult launches a program for as long as it takes to ask it something.
func (h *Host) consult(ctx context.Context, p program, what string, q question) error {
	dir, err := os.MkdirTemp("", "reconcile")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	c, err := h.launch(ctx, p, dir)
	if err != nil {
		return err
	}
	err = h.ask(ctx, c, q)
	c.kill()
	if err != nil {
		return fmt.Errorf("%s did not %s: %w%s", p.path, what, err, c.output())
	}
	return nil
}

func (h *Host) ask(ctx context.Context, c *child, q question) error {
	ctx, cancel := awake.WithTimeout(ctx, h.limits.answer)
	defer cancel()

	var conn net.Conn
	var err error
	if tcp, ok := c.addr.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", tcp.String()) // go-plugin's way on Windows
	} else {
		conn, err = dialSocket(c.socket())
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	rpc, err := speak(conn)
	if err != nil {
		return err
	}
	defer rpc.Close()

	switch err := q(ctx, wire.NewDriverServiceClient(rpc)); {
	case err == nil:
		return nil
	case awake.Expired(ctx):
		return context.DeadlineExceeded
	default:
		return errors.New(status.Convert(err).Message())
	}
}
