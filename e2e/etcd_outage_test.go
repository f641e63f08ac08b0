package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

func TestEtcdOutageLongerThanALeafExpiresAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	const life = 12 * time.Second
	f := newFleet(t)
	// The second template needs both a variable and each new leaf.
	hosts := f.launch(3, fleetJob("", "ttl = \"12s\"\nrenew_after = \"3s\"", fleetVariable+`template {
  destination = "local/both"
  data        = "{{ with nomadVar \"app\" }}{{ .k }}{{ end }} {{ (certificate \"c\").Cert }}"
  change_mode = "noop"
}`))
	hosts[0].do("var", "put", "app", "k=one")
	for _, h := range hosts {
		h.awaitNote(fleetTask, "start", "one")
	}

	f.etcd.KillAll()
	down := time.Now()
	restarted := hosts[2]
	restarted.engine.kill()
	earlier := restarted.engine.output()
	restarted.boot().expect("restored", 1)
	for _, h := range hosts {
		h.awaitStale("store", "cut off")
	}
	output, code := hosts[0].try("rotate", "signer.s")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "cut off")

	for _, h := range hosts {
		h.eventually("a leaf and a token are issued a whole life into the outage", func() bool {
			for _, other := range hosts {
				must.True(t, time.Now().Before(other.leaf().NotAfter))
			}
			return h.leaf().NotBefore.After(down.Add(life))
		})
		h.await(fleetTask+"/identity.default", "is renewed", func(r api.Resource) bool { return r.IssuedAt.After(down.Add(life)) })
		h.eventually("the template has the newest leaf", func() bool {
			return h.read(h.taskPath(fleetTask, "local/both")) == "one "+h.read(h.taskPath(fleetTask, "secrets/c/tls.crt"))
		})
		must.Eq(t, 1, h.engine.count("store: this host is cut off"))
	}

	f.etcd.StartAll()
	for _, h := range hosts {
		h.awaitState("store", api.Ready)
		must.Len(t, 1, h.certificates("ca.crt"))
		must.Len(t, 1, h.journal(fleetTask, "start"))
		output := h.engine.output()
		if h == restarted {
			output += earlier
		}
		for line := range strings.Lines(output) {
			if strings.Contains(line, "signalled") {
				must.StrContains(t, line, "certificate.c renewed")
			}
		}
	}
	hosts[0].do("var", "put", "app", "k=two")
	restarted.awaitNote(fleetTask, "start", "two")
}

func TestEtcdWrongKeyThatShowsLateDoesNotKeepTheRightOneOut(t *testing.T) {
	t.Parallel()
	f := &fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}
	h := f.host("a", fleetJob("", "", ""))
	h.do(h.onStore("var", "put", "app", "k=v")...)
	f.etcd.KillAll()

	h.write("shared.key", newFleetKey())
	h.boot().expect("cut off", 1)
	began := time.Now()
	h.eventually("the start of the run is over", func() bool { return time.Since(began) > 10*time.Second })
	f.etcd.StartAll()
	must.Eq(t, 1, h.engine.wait())
	must.StrContains(t, h.engine.output(), "the key does not open the store")

	h.write("shared.key", f.key)
	h.boot()
	h.awaitState(fleetTask, api.Running)
}
