// Package control is the socket through which commands reach a running engine:
// JSON over HTTP, in a folder that only the engine's user can enter. The kernel is
// also asked who each caller is, in case that folder's mode is changed.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"
)

const (
	socketName = "engine.sock"

	// version starts every path. A call that changes meaning gets a new one.
	version = "/v1/"

	maxRequest = 64 << 20
)

var (
	// ErrNoEngine says that nothing answers on the socket.
	ErrNoEngine = errors.New("no engine is running")

	// ErrCutOff says that a connection ended before its call did.
	ErrCutOff = errors.New("the engine went away")
)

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
	if response.StatusCode == http.StatusServiceUnavailable {
		why, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // whatever came is the best there is
		return errors.New(strings.TrimSpace(string(why)))
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the running engine does not know %q (%s); it may be an older release", string(m), strings.ToLower(response.Status))
	}
	for decoder := json.NewDecoder(response.Body); ; {
		var f frame[Reply]
		switch err := decoder.Decode(&f); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return fmt.Errorf("%w: %w", ErrCutOff, err)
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
	conn, err := dial(ctx, dir)
	if err != nil {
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
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("the engine at %s did not answer in time: %w", filepath.Join(dir, socketName), ctx.Err())
		}
		return nil, fmt.Errorf("%w: asking at %s: %w", ErrCutOff, filepath.Join(dir, socketName), err)
	}
	return response, nil
}
