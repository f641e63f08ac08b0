package daemon

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/daemon/liveness"
	"github.com/reconcile/reconcile/engine/internal/daemon/metrics"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// healthTimeout is how long a health check gives the loop.
const healthTimeout = 5 * time.Second

// openMonitors prepares what lets other programs see how the engine is doing.
func (r *runner) openMonitors() {
	r.heartbeat = liveness.New(r.graph.Loop, r.env.Now)
	r.graph.AddNodes(r.heartbeat.Spec())
	r.onClose(r.heartbeat.Close)
	if r.config.Listen != "" {
		r.metrics = metrics.New(metrics.Engine{Resources: func() []api.Resource { return r.status().Resources }, Kind: r.graph.Loop.Kind})
	}
}

func (r *runner) serveMonitors(mux *http.ServeMux) {
	mux.Handle("GET /metrics", r.metrics)
	mux.HandleFunc("GET /healthz", r.handleHealth)
}

// handleHealth says whether the engine works, and nothing of its resources: whoever
// restarts it for a bad answer would cure no outage of theirs.
func (r *runner) handleHealth(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(request.Context(), healthTimeout)
	defer cancel()
	w.Header().Set("Cache-Control", "no-store")
	if err := r.heartbeat.Beat(ctx); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // the caller has gone
}

// tellSystemd reports readiness once the loop turns, whatever the tasks wait for,
// and then feeds the watchdog.
func (r *runner) tellSystemd(ctx context.Context) {
	if r.config.Systemd == nil || r.heartbeat.Beat(ctx) != nil {
		return
	}
	r.tellReady(nil)
	r.config.Systemd.FeedWatchdog(ctx, r.heartbeat.Beat)
}

func (r *runner) tellReady(refusal error) {
	if refusal != nil {
		r.config.Systemd.Ready("running on after a refused reload: " + refusal.Error())
	} else {
		r.config.Systemd.Ready("running the job files")
	}
}

func (r *runner) tellMended(key string) {
	r.env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "damaged record {label}: using its other copy; check the disk", Label: strconv.Quote(key)})
}
