package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

func scrape(m *Metrics) string {
	w := httptest.NewRecorder()
	m.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func TestSeriesByAddressAreLimitedToTheMostUrgent(t *testing.T) {
	const n = maxAddressed + 10
	text := scrape(New(Engine{Resources: func() (all []api.Resource) {
		for i := range n {
			all = append(all, api.Resource{Address: fmt.Sprint(i), Kind: "identity", State: "ready", ExpiresAt: time.Unix(int64(n-i), 0)})
		}
		all[0].State = api.Stale
		return all
	}}))
	must.Eq(t, maxAddressed, strings.Count(text, "\nreconcile_expiry_timestamp_seconds{"))
	must.StrContains(t, text, "\nreconcile_resources_omitted 10\n")
	must.StrContains(t, text, fmt.Sprintf(`reconcile_resources{kind="identity",state="ready"} %d`, n-1))
	must.StrContains(t, text, `reconcile_resources{kind="identity",state="stale"} 1`)
	must.StrContains(t, text, `troubled{address="0"`)
	must.StrContains(t, text, `address="11"`)
	must.StrNotContains(t, text, `address="10"`)
}

func TestCountersHoldNoAddressAndTimeOnlyWhatWasOwed(t *testing.T) {
	m := New(Engine{
		Resources: func() []api.Resource {
			return []api.Resource{{Address: "a\"\n\xff", Kind: "task", Owed: []string{"signal", "script"}}}
		},
		Kind: func(address loop.Address) string { return map[string]string{"here": "template"}[string(address)] },
	})
	m.Count(event.Event{Type: event.Failed, Address: "here"})
	m.Count(event.Event{Type: event.Failed})
	m.Count(event.Event{Type: event.Signalled, Address: "here"})
	m.Count(event.Event{Type: event.Signalled, Address: "here", Delay: 1500 * time.Millisecond})
	text := scrape(m)
	for _, line := range []string{
		`reconcile_failures_total{kind="template"} 1`,
		`reconcile_failures_total{kind="engine"} 1`,
		`reconcile_events_total{type="signalled"} 2`,
		`reconcile_delivery_seconds_count{action="signal"} 1`,
		`reconcile_delivery_seconds_sum{action="signal"} 1.5`,
		`reconcile_actions_owed 2`,
		`reconcile_task_actions_owed{address="a\"\n` + "\ufffd" + `"} 2`,
	} {
		must.StrContains(t, text, "\n"+line+"\n")
	}
	must.StrNotContains(t, text, `"here"`)
}
