// Package control is the socket through which commands reach a running engine:
// JSON over HTTP, in a folder that only the engine's user can enter.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	socketName = "engine.sock"

	// version starts every path. A call that changes meaning gets a new one.
	version = "/v1/"

	maxRequest = 64 << 20
)

// ErrNoEngine says that nothing answers on the socket.
var ErrNoEngine = errors.New("no engine is running")

// Listen opens the socket in dir. The caller holds the data directory's lock, so
// a socket that is there already is a dead engine's.
func Listen(dir string) (net.Listener, error) {
	socket := filepath.Join(dir, socketName)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700), os.RemoveAll(socket)); err != nil {
		return nil, fmt.Errorf("preparing the control socket: %w", err)
	}
	var l *net.UnixListener
	err := withShortPath(dir, func(path string) (err error) {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("opening the control socket in %s: %w", dir, err)
	}
	l.SetUnlinkOnClose(false) // the short path means nothing by then
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return listener{l, socket}, nil
}

type listener struct {
	*net.UnixListener
	path string
}

func (l listener) Close() error {
	_ = os.Remove(l.path) // the next engine removes it otherwise
	return l.UnixListener.Close()
}

// withShortPath names the socket through a descriptor if its path would not fit
// in a socket address.
func withShortPath(dir string, fn func(path string) error) error {
	const longest = 100
	if path := filepath.Join(dir, socketName); len(path) <= longest {
		return fn(path)
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return fn(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), socketName))
}

// Method is one call, with the types of its request and of each of its replies.
type Method[Request, Reply any] string

// Handle serves a method that has one reply.
func (m Method[Request, Reply]) Handle(mux *http.ServeMux, fn func(context.Context, Request) (Reply, error)) {
	m.HandleStream(mux, func(ctx context.Context, request Request, send func(Reply) error) error {
		reply, err := fn(ctx, request)
		if err != nil {
			return err
		}
		return send(reply)
	})
}

// frame is one line of a response. The last has Done set.
type frame[Reply any] struct {
	Reply *Reply `json:"reply,omitempty"`
	Error string `json:"error,omitempty"`
	Done  bool   `json:"done,omitempty"`
}

// HandleStream serves a method that has any number of replies.
func (m Method[Request, Reply]) HandleStream(mux *http.ServeMux, fn func(ctx context.Context, request Request, send func(Reply) error) error) {
	mux.HandleFunc("POST "+version+string(m), func(w http.ResponseWriter, r *http.Request) {
		rc, encoder := http.NewResponseController(w), json.NewEncoder(w)
		write := func(f frame[Reply]) error {
			return errors.Join(rc.SetWriteDeadline(time.Now().Add(time.Minute)), encoder.Encode(f), rc.Flush())
		}
		var request Request
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
		if err == nil {
			err = errors.Join(json.Unmarshal(body, &request), rc.SetReadDeadline(time.Time{}))
		}
		if err == nil {
			err = fn(r.Context(), request, func(reply Reply) error { return write(frame[Reply]{Reply: &reply}) })
		}
		last := frame[Reply]{Done: true}
		if err != nil {
			last.Error = err.Error()
		}
		_ = write(last) // the caller has gone
	})
}

// Call makes a call to the engine whose socket is in dir.
func (m Method[Request, Reply]) Call(ctx context.Context, dir string, request Request) (reply Reply, err error) {
	err = m.Stream(ctx, dir, request, func(r Reply) error {
		reply = r
		return nil
	})
	return reply, err
}

// Stream is Call for a method that has any number of replies.
func (m Method[Request, Reply]) Stream(ctx context.Context, dir string, request Request, receive func(Reply) error) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	response, err := post(ctx, dir, string(m), body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the running engine does not know %q (%s); it may be an older release", string(m), strings.ToLower(response.Status))
	}
	for decoder := json.NewDecoder(response.Body); ; {
		var f frame[Reply]
		switch err := decoder.Decode(&f); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return fmt.Errorf("the engine went away: %w", err)
		case f.Error != "":
			return errors.New(f.Error)
		case f.Done:
			return nil
		case f.Reply != nil:
			if err := receive(*f.Reply); err != nil {
				return err
			}
		}
	}
}

func post(ctx context.Context, dir, method string, body []byte) (*http.Response, error) {
	var conn net.Conn
	err := withShortPath(dir, func(path string) (err error) {
		conn, err = (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "unix", path)
		return err
	})
	socket := filepath.Join(dir, socketName)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTDIR):
		return nil, fmt.Errorf("%w: nothing answers at %s", ErrNoEngine, socket)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s is for the engine's own user only: %w", socket, fs.ErrPermission)
	case err != nil:
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://engine"+version+method, bytes.NewReader(body))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		_ = conn.Close() // the transport may have done so
		return nil, fmt.Errorf("asking the engine at %s: %w", socket, err)
	}
	return response, nil
}
