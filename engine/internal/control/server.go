package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
)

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
