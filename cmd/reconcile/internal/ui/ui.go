// Package ui is the read-only web view. It serves a page, and streams to it what a
// client of the engine can learn. It keeps no state of its own.
package ui

import (
	"context"
	"embed"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/reconcile/reconcile/engine/api"
)

//go:embed assets
var assets embed.FS

// Engine is the part of a client that changes nothing.
type Engine interface {
	Watch(context.Context, func(api.Update) error) error
	Events(context.Context, api.EventQuery, func(api.Event) error) error
	Logs(context.Context, api.LogQuery, func(api.LogChunk) error) error
}

// Config is where the view gets what it shows.
type Config struct {
	Engine Engine

	// DataDir goes into the commands that the page suggests.
	DataDir string

	// Forecast makes a plan that looks ahead.
	Forecast func(ctx context.Context, ahead time.Duration) (api.Plan, error)

	// WatchFiles is nil if no job files were named.
	WatchFiles func(context.Context, func(api.Graph, api.Report) error) error
}

// Server serves the view to those who have its token.
type Server struct {
	config   Config
	listener net.Listener
	guard    guard

	streams     chan struct{} // holds a token for each that is open
	forecasting chan struct{}
}

// Listen takes a HOST:PORT. An empty host means the loopback address.
func Listen(address string, config Config) (*Server, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host == "" {
		host = "127.0.0.1"
	}
	l, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	return &Server{
		config: config, listener: l, guard: newGuard(host, l.Addr().(*net.TCPAddr).Port),
		streams: make(chan struct{}, maxStreams), forecasting: make(chan struct{}, 1),
	}, nil
}

// URL is the page's address, with the token in it.
func (s *Server) URL() string { return s.guard.url() }

// Local reports whether only this host can connect.
func (s *Server) Local() bool { return s.listener.Addr().(*net.TCPAddr).IP.IsLoopback() }

// Serve answers requests until the context ends.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler: s.guard.wrap(s.routes()), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, page := range []string{"{$}", "lifetimes", "graph", "events", "resource"} {
		mux.HandleFunc("GET /"+page, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/page.html") })
	}
	mux.Handle("GET /assets/{file}", http.FileServerFS(assets))
	mux.HandleFunc("GET "+dataPath+"state", s.streaming(s.sendState))
	mux.HandleFunc("GET "+dataPath+"history", s.serveHistory)
	mux.HandleFunc("GET "+dataPath+"forecast", s.serveForecast)
	return mux
}
