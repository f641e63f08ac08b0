// Package metrics serves the engine's state and counts to Prometheus.
//
// Counters are labelled by fixed sets of words. Series with an address are made
// at each scrape from the resources that then exist, so none outlives its resource.
package metrics

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// maxAddressed is how many resources get series of their own.
const maxAddressed = 5000

// maxError is how many bytes of an error a label holds.
const maxError = 300

// Engine is what is measured.
type Engine struct {
	Resources func() []api.Resource

	// Kind returns the kind of the resource at an address, or "" if there is none.
	Kind func(address loop.Address) string
}

// Metrics counts events, and is the handler of a scrape.
type Metrics struct {
	http.Handler
	engine                     Engine
	events, renewals, failures *prometheus.CounterVec
	delivery                   *prometheus.HistogramVec
}

var actions = map[event.Type]string{event.Signalled: "signal", event.Scripted: "script", event.Restarted: "restart", event.ServiceReloaded: "reload"}

// New returns metrics with a registry of their own.
func New(e Engine) *Metrics {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := &Metrics{
		engine:   e,
		events:   counter("reconcile_events_total", "Events, by type.", "type"),
		renewals: counter("reconcile_renewals_total", "Renewals, by kind of resource.", "kind"),
		failures: counter("reconcile_failures_total", "Failures, by kind of resource. One that repeats unchanged counts once.", "kind"),
		delivery: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "reconcile_delivery_seconds", Help: "Time from an action being owed to its being done.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120, 600},
		}, []string{"action"}),
	}
	// A series that first appears at 1 shows no increase.
	for _, action := range actions {
		m.delivery.WithLabelValues(action)
	}
	m.events.WithLabelValues(string(event.Exited))
	m.events.WithLabelValues(string(event.Warning))
	m.failures.WithLabelValues("engine")

	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m}, m.events, m.delivery,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.Handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, ErrorHandling: promhttp.ContinueOnError})
	return m
}

// Count takes note of an event. A nil Metrics does nothing.
func (m *Metrics) Count(e event.Event) {
	if m == nil {
		return
	}
	m.events.WithLabelValues(string(e.Type)).Inc()
	switch action := actions[e.Type]; {
	case e.Type == event.Renewed:
		m.renewals.WithLabelValues(m.kind(e.Address)).Inc()
	case e.Type == event.Failed:
		m.failures.WithLabelValues(m.kind(e.Address)).Inc()
	case action != "" && e.Delay > 0: // a signal by hand was never owed
		m.delivery.WithLabelValues(action).Observe(e.Delay.Seconds())
	}
}

func (m *Metrics) kind(address loop.Address) string { return cmp.Or(m.engine.Kind(address), "engine") }

var (
	byAddress = []string{"address", "kind"}

	resources = prometheus.NewDesc("reconcile_resources", "Resources, by kind and state.", []string{"kind", "state"}, nil)
	owed      = prometheus.NewDesc("reconcile_actions_owed", "Signals, scripts and restarts that tasks are owed.", nil, nil)
	omitted   = prometheus.NewDesc("reconcile_resources_omitted", "Resources that are past the limit on series by address.", nil, nil)
	troubled  = prometheus.NewDesc("reconcile_resource_troubled", "Present while a resource is stale or failed, or a task has an error.", byAddress, nil)
	issued    = prometheus.NewDesc("reconcile_issued_timestamp_seconds", "When a resource was issued.", byAddress, nil)
	expiry    = prometheus.NewDesc("reconcile_expiry_timestamp_seconds", "When a resource expires.", byAddress, nil)
	attempt   = prometheus.NewDesc("reconcile_next_attempt_timestamp_seconds", "When a resource that is in trouble is next tried.", byAddress, nil)
	certError = prometheus.NewDesc("reconcile_certificate_error", "Present while a certificate has an error.", []string{"address", "reason", "error"}, nil)
	streams   = prometheus.NewDesc("reconcile_spiffe_streams", "Streams of a task's Workload API socket, by state.", []string{"address", "state"}, nil)
	taskOwed  = prometheus.NewDesc("reconcile_task_actions_owed", "Actions that a task is owed.", byAddress[:1], nil)
	restarts  = prometheus.NewDesc("reconcile_task_restarts_total", "Times that a task was started again in this run.", byAddress[:1], nil)
)

// collector also holds the counters by kind, to give each kind that exists a zero.
type collector struct{ *Metrics }

func (c collector) Describe(to chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{resources, owed, omitted, troubled, issued, expiry, attempt, certError, streams, taskOwed, restarts} {
		to <- d
	}
	c.renewals.Describe(to)
	c.failures.Describe(to)
}

func (c collector) Collect(to chan<- prometheus.Metric) {
	send := func(d *prometheus.Desc, t prometheus.ValueType, value float64, labels ...string) {
		if m, err := prometheus.NewConstMetric(d, t, value, labels...); err == nil {
			to <- m
		}
	}
	all, counts, totalOwed := c.engine.Resources(), map[[2]string]int{}, 0
	for _, r := range all {
		counts[[2]string{r.Kind, string(r.State)}]++
		totalOwed += len(r.Owed)
		if c.failures.WithLabelValues(r.Kind); !r.ExpiresAt.IsZero() {
			c.renewals.WithLabelValues(r.Kind)
		}
	}
	for key, n := range counts {
		send(resources, prometheus.GaugeValue, float64(n), key[0], key[1])
	}
	c.renewals.Collect(to)
	c.failures.Collect(to)

	all = slices.DeleteFunc(all, func(r api.Resource) bool {
		return !r.Troubled() && r.Kind != resource.TaskKind && r.Kind != api.CertificateKind && r.ExpiresAt.IsZero()
	})
	if len(all) > maxAddressed {
		slices.SortStableFunc(all, byUrgency)
	}
	send(owed, prometheus.GaugeValue, float64(totalOwed))
	send(omitted, prometheus.GaugeValue, float64(max(0, len(all)-maxAddressed)))
	for _, r := range all[:min(len(all), maxAddressed)] {
		address := strings.ToValidUTF8(r.Address, "\ufffd")
		if r.Troubled() {
			send(troubled, prometheus.GaugeValue, 1, address, r.Kind)
		}
		if r.Error != "" && !r.NextAt.IsZero() {
			send(attempt, prometheus.GaugeValue, float64(r.NextAt.Unix()), address, r.Kind)
		}
		if r.Error != "" && r.Kind == api.CertificateKind {
			send(certError, prometheus.GaugeValue, 1, address, r.Reason, strings.ToValidUTF8(r.Error[:min(len(r.Error), maxError)], ""))
		}
		if !r.IssuedAt.IsZero() {
			send(issued, prometheus.GaugeValue, float64(r.IssuedAt.Unix()), address, r.Kind)
		}
		if !r.ExpiresAt.IsZero() {
			send(expiry, prometheus.GaugeValue, float64(r.ExpiresAt.Unix()), address, r.Kind)
		}
		if r.Socket != nil {
			for state, n := range r.Socket.Count() {
				send(streams, prometheus.GaugeValue, float64(n), address, string(state))
			}
		}
		if r.Kind == resource.TaskKind {
			send(taskOwed, prometheus.GaugeValue, float64(len(r.Owed)), address)
			send(restarts, prometheus.CounterValue, float64(r.Restarts), address)
		}
	}
}

// byUrgency puts trouble first, then tasks, which have no expiry, and then what
// expires soonest.
func byUrgency(a, b api.Resource) int {
	switch {
	case a.Troubled() == b.Troubled():
		return a.ExpiresAt.Compare(b.ExpiresAt)
	case a.Troubled():
		return -1
	}
	return 1
}
