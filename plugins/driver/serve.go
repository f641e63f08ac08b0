package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

const (
	// attachTimeout ends a driver whose engine died while launching it.
	attachTimeout = 30 * time.Second

	// drainTimeout is how long an exiting driver lets its last answers go out.
	drainTimeout = time.Second
)

// Serve serves a driver to the engine that launched this program, and to those
// that come after it. It returns nil once there is no running task and no
// engine, and the program should then exit.
//
// From the first engine's arrival, the program's standard output and error go
// to rotated files in the data directory.
func Serve(p Plugin) error {
	if err := p.Info.Validate(); err != nil {
		return err
	}
	if p.Open == nil {
		return fmt.Errorf("driver %s has no Open function", p.Info.Name)
	}
	if os.Getenv(wire.Handshake.MagicCookieKey) != wire.Handshake.MagicCookieValue {
		return fmt.Errorf("this program is a driver for reconcile, and is not run by hand: "+
			"name it reconcile-driver-%s and give its folder to --plugin-dir", p.Info.Name)
	}

	// A write to a dead engine must not be fatal. Ignoring SIGPIPE instead would
	// be inherited by tasks.
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	defer signal.Stop(broken)

	s := newServer(p)
	var served bool
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake,
		Plugins:         plugin.PluginSet{"driver": &grpcPlugin{server: s}},
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error}),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			served = true
			rpc := grpc.NewServer(options...)
			s.workers.Go(func() { s.stopWhenDone(rpc) })
			return rpc
		},
	})
	if err := s.close(); err != nil || served {
		return err
	}
	return errors.New("the driver could not listen on its socket")
}

func (s *server) stopWhenDone(rpc *grpc.Server) {
	unclaimed := time.AfterFunc(attachTimeout, func() { s.change(func() { s.claimed = true }) })
	defer unclaimed.Stop()
	<-s.ctx.Done()

	force := time.AfterFunc(drainTimeout, rpc.Stop)
	defer force.Stop()
	rpc.GracefulStop()
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	server *server
}

func (p *grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, rpc *grpc.Server) error {
	wire.RegisterDriverServiceServer(rpc, p.server)
	return nil
}

func (p *grpcPlugin) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, errors.ErrUnsupported
}
