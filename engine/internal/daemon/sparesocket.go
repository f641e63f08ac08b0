package daemon

import (
	"context"
	"net/http"
	"time"

	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// openControl serves the control socket. If the disk will not take one, the engine
// still has tasks to restore and trouble to show, so it serves a spare.
func (r *runner) openControl() error {
	err := r.serveControl()
	if err == nil {
		return nil
	}
	spare, spareErr := control.ListenSpare(datadir.Control(r.config.DataDir))
	if spareErr != nil {
		return err
	}
	why := event.Event{Type: event.Warning, Reason: event.DiskFailing, Form: "the engine takes no command but status, events and logs for now: {error}", Err: err}
	mux := r.reportingCalls()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, why.Headline(), http.StatusServiceUnavailable)
	})
	r.serveCalls(spare, mux)
	r.onSpareSocket = true
	r.env.Emit(why)
	return nil
}

// regainControl opens the control socket once the disk takes it.
func (r *runner) regainControl(ctx context.Context) {
	for r.onSpareSocket {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if r.serveControl() == nil {
			r.onSpareSocket = false
			r.env.Emit(event.Event{Type: event.Recovered, Form: "the engine takes every command again"})
		}
	}
}
