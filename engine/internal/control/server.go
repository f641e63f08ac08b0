package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// stallLimit is how long a caller may leave its replies unread.
const stallLimit = time.Minute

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

// HandleStream serves a method that has any number of replies.
func (m Method[Request, Reply]) HandleStream(mux *http.ServeMux, fn func(ctx context.Context, request Request, send func(Reply) error) error) {
	mux.HandleFunc("POST "+version+string(m), func(w http.ResponseWriter, r *http.Request) {
		out := newReplier[Reply](w, stallLimit)
		var request Request
		err := out.receive(func() error {
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
			if err != nil {
				return err
			}
			return json.Unmarshal(body, &request)
		})
		if err == nil {
			err = out.whileAlive(r.Context(), func(ctx context.Context) error { return fn(ctx, request, out.send) })
		}
		out.finish(err)
	})
}

// replier is the engine's end of one call. Its replies may come from many goroutines.
type replier[Reply any] struct {
	control  *http.ResponseController
	patience time.Duration // with a caller that does not read, or 0 for no limit

	mu      sync.Mutex
	encoder *json.Encoder
}

func newReplier[Reply any](w http.ResponseWriter, patience time.Duration) *replier[Reply] {
	w.Header().Set(heartbeatHeader, heartbeatEvery.String())
	return &replier[Reply]{control: http.NewResponseController(w), patience: patience, encoder: json.NewEncoder(w)}
}

// receive bounds the reading of a request. The time counts from now, as the call may
// have waited for the engine to start.
func (r *replier[Reply]) receive(read func() error) error {
	return errors.Join(r.control.SetReadDeadline(time.Now().Add(maxSilence)), read(), r.control.SetReadDeadline(time.Time{}))
}

func (r *replier[Reply]) write(f frame[Reply]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.patience > 0 {
		if err := r.control.SetWriteDeadline(time.Now().Add(r.patience)); err != nil {
			return err
		}
	}
	return errors.Join(r.encoder.Encode(f), r.control.Flush())
}

func (r *replier[Reply]) send(reply Reply) error { return r.write(frame[Reply]{Reply: &reply}) }

// whileAlive runs fn, and meanwhile shows the caller that the engine is at work. The
// context of fn ends if the caller has gone.
func (r *replier[Reply]) whileAlive(ctx context.Context, fn func(context.Context) error) error {
	if err := r.write(frame[Reply]{}); err != nil {
		return err
	}
	var heartbeat sync.WaitGroup
	defer heartbeat.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	heartbeat.Go(func() {
		for ticks := time.Tick(heartbeatEvery); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-ticks:
				if r.write(frame[Reply]{}) != nil {
					cancel()
				}
			}
		}
	})
	return fn(ctx)
}

func (r *replier[Reply]) finish(err error) {
	last := frame[Reply]{Done: true}
	if err != nil {
		last.Error = err.Error()
	}
	_ = r.write(last) // the caller has gone
}
