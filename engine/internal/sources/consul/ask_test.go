package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

var key = query.Query{Kind: query.ConsulKey, Path: "k"}

func TestNoRunOfRestartsLeavesAnAgentShortOfConnections(t *testing.T) {
	// Each engine is killed just as it has sent all the queries that it may. The worst
	// case is lives that shrink no faster than those queries end.
	for _, shrink := range []float64{1, 0.9, 0.5, 0.3, 0.19, 0.1} {
		for _, life := range []time.Duration{time.Hour, 2 * time.Minute, 10 * time.Second, time.Second, 0} {
			synctest.Test(t, func(t *testing.T) {
				var ends []time.Time
				for range 100 {
					const toStart = 100 * time.Millisecond
					time.Sleep(toStart)
					c := newClient(hclog.NewNullLogger())
					c.wait()
					open := maxBlocking + maxBrief
					for _, end := range ends {
						if end.After(time.Now()) {
							open += maxBlocking
						}
					}
					must.LessEq(t, 180, open)
					time.Sleep(life)
					ends, life = append(ends, time.Now().Add(c.wait()*17/16)), time.Duration(float64(life)*shrink)
				}
			})
		}
	}
}

func TestAbandonedQueryKeepsItsPlaceUntilTheAgentEndsIt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := stub(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	c.began = time.Now().Add(-time.Hour)
	_, _, f := c.ask(ctx, key, position{wait: 1})
	must.NotNil(t, f)
	must.Eq(t, 1, len(c.blocking))
}

func TestAnyServerIsReadButNoneTakesAValueBack(t *testing.T) {
	for name, c := range map[string]struct {
		lagMillis, seen int
		leader          bool
		want            string // empty for a failure
	}{
		"in step":               {0, 5, true, "old"},
		"lagging":               {60_000, 5, true, "new"},
		"no leader":             {60_000, 5, false, "old"},
		"behind what was seen":  {0, 6, true, "new"},
		"behind with no leader": {60_000, 6, false, ""},
	} {
		client := stub(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Query().Has("stale"):
				w.Header().Set("X-Consul-Index", "5")
				w.Header().Set("X-Consul-LastContact", fmt.Sprint(c.lagMillis))
				fmt.Fprint(w, `[{"Key": "k", "Value": "b2xk"}]`)
			case c.leader:
				reply(w, 9, `[{"Key": "k", "Value": "bmV3"}]`)
			default:
				http.Error(w, "No cluster leader", http.StatusInternalServerError)
			}
		})
		answer, _, f := client.ask(t.Context(), key, position{seen: uint64(c.seen)})
		must.Eq(t, c.want, string(answer.Text), must.Sprint(name))
		must.Eq(t, c.want == "", f != nil, must.Sprint(name))
	}
}

func TestListIsDeniedOnlyIfPartOfItIsHidden(t *testing.T) {
	for _, c := range []struct{ hidden, visible, denial string }{
		{"app-secrets/k", `[]`, ""},
		{"app-secrets/k", `[{"Key": "app/a"}]`, ""},
		{"app/secret", `[{"Key": "app/a"}]`, "its ACLs hide some of the results"},
		{"app/secret", `[]`, "its ACLs hide every result"},
	} {
		client := stub(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix("/v1/kv/"+c.hidden, r.URL.Path) {
				w.Header().Set("X-Consul-Results-Filtered-By-ACLs", "true")
			}
			reply(w, 1, c.visible)
		})
		_, _, f := client.ask(t.Context(), tree, position{})
		if c.denial == "" {
			must.Nil(t, f)
			continue
		}
		must.True(t, errors.Is(f, fault.ErrDenied))
		must.StrContains(t, f.Error(), c.denial)
	}
}
