package control

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// oneConn is a listener with one connection waiting.
type oneConn struct {
	net.Listener
	conn net.Conn
}

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConn) Close() error { return nil }

func stopOver(t *testing.T, conn net.Conn) error {
	return Stop.converse(t.Context(), newExchange(conn, "dir"), None{}, nil, func(None) error { return nil })
}

func TestFrozenEngineIsNeverSentTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, engine := net.Pipe()
		unread := make(chan []byte)
		go func() {
			r, _ := http.ReadRequest(bufio.NewReader(engine))
			body, _ := io.ReadAll(r.Body)
			unread <- body
		}()
		began := time.Now()
		must.ErrorContains(t, stopOver(t, client), "did not answer in time; nothing was done")
		must.Eq(t, maxSilence, time.Since(began))
		must.SliceEmpty(t, <-unread)
	})
}

func TestCallLastsForAsLongAsTheEngineWorksOnIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, engine := net.Pipe()
		mux := http.NewServeMux()
		Stop.Handle(mux, func(ctx context.Context, _ None) (None, error) {
			<-time.After(time.Hour)
			return None{}, ctx.Err()
		})
		_ = http.Serve(&oneConn{conn: engine}, mux)
		must.NoError(t, stopOver(t, client))
	})
}

func TestEngineThatFreezesDuringACallIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, engine := net.Pipe()
		_ = http.Serve(&oneConn{conn: engine}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			_ = newReplier[None](w, 0).write(frame[None]{})
			<-r.Context().Done()
		}))
		must.ErrorContains(t, stopOver(t, client), "it may still carry out the command")
	})
}

func serve(t *testing.T, handler http.Handler) Client {
	c := Client{DataDir: t.TempDir()}
	l, err := Listen(c.socketDir())
	must.NoError(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return c
}

func TestEngineOfTheFirstReleaseDoesNoLessAndNoMoreThanItIsAsked(t *testing.T) {
	mux := http.NewServeMux()
	var calls atomic.Int32
	Stop.Handle(mux, func(context.Context, None) (None, error) { calls.Add(1); return None{}, nil })
	Reload.Handle(mux, func(context.Context, ReloadRequest) (ReloadReply, error) { calls.Add(1); return ReloadReply{}, nil })
	Actions[api.Restart].Handle(mux, func(_ context.Context, q ActionRequest) (string, error) {
		calls.Add(1)
		return "j/g.0/" + q.Address, nil
	})
	c := serve(t, mux)
	var got []api.Outcome
	note := func(o api.Outcome) { got = append(got, o) }

	must.ErrorIs(t, c.Do(t.Context(), api.Command{Verb: api.Stop, Address: "t"}, note), errUnknownMethod)
	must.ErrorIs(t, c.Do(t.Context(), api.Command{Verb: api.Restart, Address: "t", Wait: true}, note), errUnknownMethod)
	must.ErrorIs(t, c.Reload(t.Context(), api.Reload{Wait: note}), errUnknownMethod)
	must.Zero(t, calls.Load())

	must.NoError(t, c.Do(t.Context(), api.Command{Verb: api.Restart, Address: "t"}, note))
	must.Eq(t, []api.Outcome{{Address: "j/g.0/t", Result: api.Accepted}}, got)
}

func TestStopThatMeetsAnEndingEngineGoesByWhatIsLeft(t *testing.T) {
	for left, want := range map[bool]error{false: nil, true: ErrTasksLeft} {
		var dir atomic.Pointer[datadir.Dir]
		c := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_ = conn.Close()
			if d := dir.Swap(nil); d != nil {
				_ = d.Close()
			}
		}))
		d, err := datadir.Open(c.DataDir, "")
		must.NoError(t, err)
		dir.Store(d)
		if left {
			must.NoError(t, os.MkdirAll(filepath.Join(datadir.Processes(c.DataDir), "id"), 0o700))
		}
		must.ErrorIs(t, c.Stop(t.Context()), want)
	}
}
