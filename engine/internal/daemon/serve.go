package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
)

const (
	maxConnections = 256

	// localIssuer is the iss of tokens when no verifier has been told where we are.
	localIssuer = "urn:reconcile"
)

// listen opens the public listener, if there is to be one, and settles the issuer's URL.
func (r *runner) listen() (net.Listener, error) {
	c, issuer := r.config, r.env.IssuerURL
	if u, err := url.Parse(issuer); issuer != "" && (err != nil || u.Scheme == "" || u.RawQuery != "" || u.Fragment != "") {
		return nil, fmt.Errorf("the issuer %q must be a URL with no query or fragment, such as https://host:8443", issuer)
	}
	if c.Listen == "" {
		if issuer == "" {
			r.env.IssuerURL = localIssuer
		}
		return nil, nil
	}
	l, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot serve on %s: %w", c.Listen, err)
	}
	r.onClose(func() error {
		_ = l.Close() // its server has done so, if it got that far
		return nil
	})
	if issuer == "" {
		host, _, _ := net.SplitHostPort(c.Listen) // Listen has accepted it
		_, port, _ := net.SplitHostPort(l.Addr().String())
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = c.Node
		}
		r.env.IssuerURL = "http://" + net.JoinHostPort(host, port)
	}
	return l, nil
}

// servePublic serves what anyone may read. Nothing here changes state.
func (r *runner) servePublic(l net.Listener) {
	mux := http.NewServeMux()
	r.serveMonitors(mux)
	r.graph.Sockets.ServeBundles(mux)
	tokenkey.Serve(mux, r.env.Shared, r.env.IssuerURL)
	r.serve(l, &http.Server{Handler: http.MaxBytesHandler(mux, 4<<10), WriteTimeout: 30 * time.Second})
}

// serve runs a server, within limits, until the engine closes.
func (r *runner) serve(l net.Listener, server *http.Server) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	server.ReadTimeout, server.IdleTimeout, server.MaxHeaderBytes = 10*time.Second, time.Minute, 16<<10
	server.ErrorLog = r.env.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			running.Add(1)
		case http.StateClosed:
			running.Done()
		default:
		}
	}
	running.Go(func() {
		if err := server.Serve(netutil.LimitListener(l, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			r.env.Log.Error("a listener failed", "address", l.Addr(), "error", err)
		}
	})
	r.onClose(func() error {
		cancel()
		grace, stop := context.WithTimeout(context.Background(), time.Second)
		defer stop()
		if server.Shutdown(grace) != nil {
			_ = server.Close() // cuts off whoever is still connected
		}
		running.Wait()
		return nil
	})
}
