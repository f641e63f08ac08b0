package main

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestStatusTableGroupsByTaskAndKeepsUsersTextAsText(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	in := now.Add
	got := formatStatus([]api.Resource{
		{Address: "issuer.ES256", Kind: "issuer", State: api.Ready, Step: "delivering the next key", NextAt: in(90 * time.Second), WaitingFor: strings.Fields("a b c d e f g")},
		{Address: "j/g.0/a", Kind: "task", State: api.Running, PID: 7, Healthy: true, StartedAt: in(-49 * time.Hour), Restarts: 1, Owed: []string{"restart"}, NextAt: now},
		{Address: "j/g.0/a-b", Kind: "task", State: api.Exited, ExitCode: new(0)},
		{Address: "j/g.0/a/certificate.c", Kind: "certificate", State: api.Ready, IssuedAt: in(-time.Hour), ExpiresAt: in(time.Hour), NextAt: in(20 * time.Minute)},
		{Address: "j/g.0/a/template.\x1b", Kind: "template", State: api.Failed, ExpiresAt: in(-time.Second), NextAt: in(time.Second), Error: "one\r\ntwo"},
	}, now, false)
	must.Eq(t, `RESOURCE         STATE    LIFE                       NEXT
j/g.0/a          running  up 2d1h, pid 7, 1 restart  act now
    owed: restart
  certificate.c  ready    █████░░░░░ 1h left         renew in 20m
  template.\x1b  failed   ░░░░░░░░░░ expired 1s ago  retry in 1s
    error: one\r
    error: two
j/g.0/a-b        exited   status 0
issuer.ES256     ready                               step in 1m30s
    rotation: delivering the next key
    waits for: a, b, c, d, e and 2 more
`, got)
}
