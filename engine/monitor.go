package engine

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/reconcile/reconcile/engine/internal/daemon/liveness"
	"github.com/reconcile/reconcile/engine/internal/daemon/metrics"
	"github.com/reconcile/reconcile/engine/internal/daemon/systemd"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// healthTimeout is how long a health check gives the loop.
const healthTimeout = 5 * time.Second

// openMonitors prepares what lets other programs see how the engine is doing.
func (r *runner) openMonitors() {
	r.pulse = liveness.New(r.graph.Loop, r.env.Now)
	r.graph.AddNodes(r.pulse.Spec())
	r.onClose(r.pulse.Close)
	if r.config.Listen != "" {
		r.metrics = metrics.New(metrics.Engine{Resources: r.measure, Kind: r.graph.Loop.Kind})
	}
	if r.config.NotifySystemd {
		r.systemd = systemd.FromEnvironment(r.config.Logger)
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
	if err := r.pulse.Beat(ctx); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // the caller has gone
}

func (r *runner) measure() []metrics.Resource {
	all := r.status().Resources
	measured := make([]metrics.Resource, len(all))
	for i, x := range all {
		measured[i] = metrics.Resource{
			Address: x.Address, Kind: x.Kind, State: string(x.State), Troubled: x.Troubled(),
			IssuedAt: x.IssuedAt, ExpiresAt: x.ExpiresAt,
			Task: x.Kind == resource.TaskKind, Owed: len(x.Owed), Restarts: x.Restarts,
		}
	}
	return measured
}

// tellSystemd reports readiness once the loop turns, whatever the tasks wait for,
// and then feeds the watchdog.
func (r *runner) tellSystemd(ctx context.Context) {
	if r.systemd == nil || r.pulse.Beat(ctx) != nil {
		return
	}
	r.tellReady(nil)
	r.systemd.FeedWatchdog(ctx, r.pulse.Beat)
}

func (r *runner) tellReady(refusal error) {
	if refusal != nil {
		r.systemd.Ready("running on after a refused reload: " + refusal.Error())
	} else {
		r.systemd.Ready("running the job files")
	}
}

func (r *runner) tellMended(key string) {
	r.env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "damaged record {label}: using its other copy; check the disk", Label: strconv.Quote(key)})
}
