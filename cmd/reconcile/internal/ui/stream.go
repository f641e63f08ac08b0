package ui

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	// maxStreams is two for each of 32 pages in view.
	maxStreams = 64

	// stallLimit is how long a browser may leave a message unread.
	stallLimit = 30 * time.Second

	// retryEvery is how often a stream looks for an engine that is not there.
	retryEvery = 250 * time.Millisecond
)

// stream is one response of server-sent events. Many goroutines may send on it.
type stream struct {
	end context.CancelFunc

	mu sync.Mutex
	w  http.ResponseWriter
}

// streaming returns a handler whose response lasts until fill returns. The context of
// fill ends when the browser has gone.
func (s *Server) streaming(fill func(context.Context, *stream)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case s.streams <- struct{}{}:
			defer func() { <-s.streams }()
		default:
			http.Error(w, fmt.Sprintf("At most %d streams can be open. Close some pages.", maxStreams), http.StatusServiceUnavailable)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		w.Header().Set("Content-Type", "text/event-stream")
		out := &stream{end: cancel, w: w}
		if send(out, "hello", time.Now()) == nil { // the page measures its clock against ours
			fill(ctx, out)
		}
	}
}

// send writes one event. If that fails, the stream ends.
func send[T any](s *stream, name string, message T) error {
	data, err := json.Marshal(message) // which is one line
	s.mu.Lock()
	defer s.mu.Unlock()
	control := http.NewResponseController(s.w)
	if err == nil {
		err = control.SetWriteDeadline(time.Now().Add(stallLimit))
	}
	if err == nil {
		_, err = fmt.Fprintf(s.w, "event: %s\ndata: %s\n\n", name, data)
	}
	if err == nil {
		err = control.Flush()
	}
	if err != nil {
		s.end()
	}
	return err
}

// keepTrying calls fn again whenever it returns, until the context ends.
func keepTrying(ctx context.Context, fn func()) {
	for ctx.Err() == nil {
		fn()
		select {
		case <-ctx.Done():
		case <-time.After(retryEvery):
		}
	}
}
