package control

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// The paths and bodies are spelled out, as an engine of the first release has them.
func TestClientSpeaksAsTheFirstReleaseExpects(t *testing.T) {
	ctx, c := t.Context(), Client{DataDir: t.TempDir()}
	_, err := c.Status(ctx)
	must.ErrorIs(t, err, api.ErrNoEngine)

	replies := map[string]string{
		`/v1/status {}`:                                   `{"resources": [{"address": "j/g.0/t", "kind": "task", "state": "running"}]}`,
		`/v1/events {"tail":-1}`:                          `[{"id": 1, "type": "started", "message": "started t"}]`,
		`/v1/reload {"prune":true}`:                       `{"diagnostics": "line 1", "refusal": "no"}`,
		`/v1/signal {"address":"t","signal":"SIGHUP"}`:    `"j/g.0/t"`,
		`/v1/rotate {"address":"signer.s","revoke":true}`: `"signer.s"`,
		`/v1/variable {"verb":"delete","path":"db"}`:      `{"changed": true}`,
	}
	l, err := Listen(c.socketDir())
	must.NoError(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if reply, known := replies[r.URL.Path+" "+strings.TrimSpace(string(body))]; known {
			fmt.Fprintf(w, `{"reply": %s} {"done": true}`, reply)
		} else {
			http.NotFound(w, r)
		}
	})}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	status, err := c.Status(ctx)
	must.NoError(t, err)
	must.Eq(t, []api.Resource{{Address: "j/g.0/t", Kind: "task", State: api.Running, Reason: "unrecorded"}}, status.Resources)
	var got []api.Event
	must.NoError(t, c.Events(ctx, api.EventQuery{Tail: -1}, func(e api.Event) error {
		got = append(got, e)
		return nil
	}))
	must.Eq(t, []api.Event{{Type: "started", Reason: "unrecorded", Message: "started t"}}, got)
	var diagnostics string
	err = c.Reload(ctx, api.Reload{Prune: true, Applied: func(text string, _ []api.Change, _ bool) { diagnostics = text }})
	must.Eq(t, "line 1", diagnostics)
	must.EqError(t, err, "no")
	var accepted []string
	note := func(o api.Outcome) { accepted = append(accepted, o.Address) }
	must.NoError(t, c.Do(ctx, api.Command{Verb: api.Signal, Address: "t", Signal: "SIGHUP"}, note))
	must.NoError(t, c.Do(ctx, api.Command{Verb: api.Rotate, Address: "signer.s", Revoke: true}, note))
	must.Eq(t, []string{"j/g.0/t", "signer.s"}, accepted)
	reply, err := c.Variable(ctx, VariableRequest{Verb: DeleteVariable, Path: "db"})
	must.NoError(t, err)
	must.True(t, reply.Changed)
	_, err = c.Backup(ctx)
	must.ErrorContains(t, err, "is of an older release")
}
