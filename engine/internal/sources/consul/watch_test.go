package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// stub stands in for the faults that a real Consul cannot be made to show. It cannot
// be asked what a token may do.
func stub(t *testing.T, handler http.HandlerFunc) *client {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/", handler)
	mux.Handle(authorizePath, http.NotFoundHandler())
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv(api.HTTPAddrEnvName, server.URL)
	t.Setenv(api.HTTPTokenEnvName, "canary")
	t.Setenv(api.HTTPTokenFileEnvName, "")
	t.Setenv(api.HTTPSSLEnvName, "")
	return newClient(hclog.NewNullLogger())
}

func reply(w http.ResponseWriter, index int, body string) {
	w.Header().Set("X-Consul-Index", strconv.Itoa(index))
	w.Header().Set("X-Consul-LastContact", "0")
	fmt.Fprint(w, body)
}

var tree = query.Query{Kind: query.ConsulTree, Path: "app"}

func TestWatchStartsOverWhenTheIndexGoesBackOrAQueryIsCut(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	const cut = -1
	indexes, asked := []int{7, 9, 3, 3, cut, 0, 0, 0}, make(chan string, 16)
	c := stub(t, func(w http.ResponseWriter, r *http.Request) {
		asked <- r.URL.Query().Get("index")
		if n := len(asked); n >= len(indexes) {
			cancel()
		} else if indexes[n-1] == cut {
			w.WriteHeader(http.StatusGatewayTimeout)
		} else {
			reply(w, indexes[n-1], "[]")
		}
	})
	c.watch(ctx, tree, 0, func(_ query.Answer, _ uint64, err error) { must.NoError(t, err) })
	for _, want := range []string{"", "7", "9", "", "3", "", "", "1"} {
		must.Eq(t, want, <-asked)
	}
}

func TestWatchOfAServerThatNeverBlocksIsRateLimited(t *testing.T) {
	c := stub(t, func(w http.ResponseWriter, _ *http.Request) { reply(w, 1, "[]") })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	began, answers := time.Now(), 0
	c.watch(ctx, tree, 0, func(query.Answer, uint64, error) {
		if answers++; answers == burst+2 {
			cancel()
		}
	})
	must.Greater(t, minInterval, time.Since(began))
}

func TestQueriesBeyondTheConnectionLimitAreStillAnswered(t *testing.T) {
	var blocked, polled atomic.Int64
	const queries = maxBlocking + 4
	c := stub(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("index") {
			blocked.Add(1)
			<-r.Context().Done()
			return
		}
		polled.Add(1)
		reply(w, 1, "[]")
	})
	// The queries of a new client are short, and one that timed out would be counted again.
	c.began = time.Now().Add(-time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	for range queries {
		group.Go(func() { c.watch(ctx, tree, 0, func(query.Answer, uint64, error) {}) })
	}
	must.Wait(t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.BoolFunc(func() bool {
		return polled.Load() >= queries+4 && blocked.Load() >= maxBlocking
	})))
	must.Eq(t, maxBlocking, blocked.Load())
}

func TestFailuresAreToldApartAndHoldNoSecret(t *testing.T) {
	status := func(code int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, code) }
	}
	for want, c := range map[string]struct {
		handler http.HandlerFunc
		denied  bool
	}{
		"refuses to read tree app for the token in CONSUL_HTTP_TOKEN (403 no [hidden] here)": {status(403, "no canary\nhere"), true},
		"its ACLs hide every result": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Consul-Results-Filtered-By-ACLs", "true")
			reply(w, 1, "[]")
		}, true},
		"is unreachable: it answers 500 No cluster leader":   {status(500, "No cluster leader"), false},
		"is unreachable: it answers 503 Service Unavailable": {status(503, "<html>"), false},
		"is unreachable: it answers 404 Not Found":           {http.NotFound, false},
		"could not read tree app: 302":                       {http.RedirectHandler("/elsewhere", http.StatusFound).ServeHTTP, false},
		"does not answer as Consul would":                    {func(w http.ResponseWriter, _ *http.Request) { reply(w, 1, "canary") }, false},
		"has more than 1 MiB for tree app": {func(w http.ResponseWriter, _ *http.Request) {
			reply(w, 1, `["`)
			for range 17 {
				fmt.Fprintf(w, "%65536s", "")
			}
		}, false},
	} {
		client := stub(t, c.handler)
		client.maxAnswer = 1 << 20
		_, _, f := client.ask(t.Context(), tree, position{})
		must.NotNil(t, f, must.Sprint(want))
		must.StrContains(t, f.Error(), want)
		must.StrNotContains(t, f.Error(), "canary")
		must.Eq(t, c.denied, errors.Is(f, fault.ErrDenied))
	}
}
