package check

import (
	"context"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

func targetOf(s *httptest.Server, path string) Target {
	c := jobspec.Check{Type: jobspec.CheckHTTP, Protocol: "http", Method: http.MethodGet, Path: path, Timeout: time.Minute}
	if s.TLS != nil {
		c.Protocol = "https"
	}
	return Target{Check: c, Host: "127.0.0.1", PortNumber: s.Listener.Addr().(*net.TCPAddr).Port}
}

func TestHTTPCheckPassesBelow400AndStaysOnItsOwnServer(t *testing.T) {
	var strayed atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Store(true) }))
	defer other.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/ok", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/endless", func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write(make([]byte, 4096))
		}
	})
	mux.HandleFunc("/sick", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "canary", http.StatusServiceUnavailable) })
	mux.HandleFunc("/hung", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/busy", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	mux.HandleFunc("/same", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotModified) })
	mux.Handle("/ailing", http.RedirectHandler("/sick", http.StatusFound))
	mux.Handle("/moved", http.RedirectHandler("/ok", http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.Handle("/away", http.RedirectHandler(other.URL, http.StatusFound))
	server := httptest.NewServer(mux)
	defer server.Close()

	for path, want := range map[string]string{
		"/ok": "", "/moved": "", "/endless": "", "/same": "", "/away": "",
		"/sick?token=canary": "/sick: status 503 Service Unavailable",
		"/loop":              "redirects more than 10 times",
		"/ailing":            "status 503",
		"/busy":              "status 429",
		"/hung":              "no answer in time",
	} {
		check := targetOf(server, path)
		if path == "/hung" {
			check.Timeout = 20 * time.Millisecond
		}
		o := check.probe(t.Context(), "", nil, "")
		got := o.Failure
		must.Eq(t, path == "/busy", o.Warning)
		must.Eq(t, want == "", got == "", must.Sprint(path, ": ", got))
		must.StrContains(t, got, want)
		must.StrNotContains(t, got, "canary")
	}
	must.False(t, strayed.Load())
}

func TestHTTPCheckSendsWhatItsBlockSays(t *testing.T) {
	got := make(chan []string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- append([]string{r.Method, r.Host, r.RequestURI, string(body)}, r.Header["X-Two"]...)
	}))
	defer server.Close()
	check := targetOf(server, "/p?q=1")
	check.Method, check.Body, check.Header = http.MethodPost, "body", map[string][]string{"host": {"app.test"}, "x-two": {"a", "b"}}
	must.Eq(t, "", check.probe(t.Context(), "", nil, "").Failure)
	must.Eq(t, []string{"POST", "app.test", "/p?q=1", "body", "a", "b"}, <-got)
}

// Loading the system's roots is slow, and probe would call a failure inconclusive after a stall.
func TestHTTPSCheckVerifiesUnlessToldNotTo(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	roots := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	check := targetOf(server, "/")
	must.StrContains(t, check.connect(t.Context(), "").Failure, "unknown authority")
	must.Eq(t, "", check.probe(t.Context(), "", nil, roots).Failure)
	check.TLSServerName = "other.test"
	must.StrContains(t, check.connect(t.Context(), roots).Failure, "not other.test")
	check.TLSSkipVerify = true
	must.Eq(t, "", check.probe(t.Context(), "", nil, "").Failure)
}

func TestTCPCheckPassesWhileThePortIsOpen(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	check := targetOf(server, "")
	check.Type = jobspec.CheckTCP
	must.Eq(t, "", check.probe(t.Context(), "", nil, "").Failure)
	server.Close()
	must.Eq(t, "connecting to "+check.address()+": connection refused", check.probe(t.Context(), "", nil, "").Failure)
}

// exiting is a driver whose scripts all end in one way.
type exiting struct {
	task.Driver
	code     int
	timedOut bool
	err      error
}

func (d exiting) Script(context.Context, string, []string, time.Duration) (driver.ScriptResult, error) {
	return driver.ScriptResult{Code: d.code, TimedOut: d.timedOut}, d.err
}

func TestScriptThatExitsWithOneIsAWarning(t *testing.T) {
	check := Target{Check: jobspec.Check{Type: jobspec.CheckScript, Command: "c", Timeout: time.Minute}}
	for code := range 3 {
		o := check.probe(t.Context(), "", exiting{code: code}, "")
		must.Eq(t, code == 0, o.Failure == "")
		must.Eq(t, code == 1, o.Warning)
	}
}

func TestOnlyTheDriverSaysThatAScriptTookTooLong(t *testing.T) {
	check := Target{Check: jobspec.Check{Type: jobspec.CheckScript, Command: "c", Timeout: time.Nanosecond}}
	must.Eq(t, "c took more than 1ns", check.probe(t.Context(), "", exiting{code: -1, timedOut: true}, "").Failure)
	must.Eq(t, Outcome{Inconclusive: true}, check.probe(t.Context(), "", exiting{err: driver.ErrRetry}, ""))
	must.Eq(t, Outcome{}, check.probe(t.Context(), "", exiting{}, ""))
}
