package e2e

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

var etcdLoad = flag.Int("etcd-load", 0, "measure the load on etcd with this many engines")

// etcdCost is what a cluster has done, by its own metrics.
type etcdCost struct {
	calls, beats, commits, events, sent, received float64
}

func (f *fleet) cost() (c etcdCost) {
	for _, member := range f.etcd.Metrics() {
		for name, value := range member {
			switch {
			case strings.HasPrefix(name, "grpc_server_started_total"):
				c.calls += value
			case strings.HasPrefix(name, "grpc_server_msg_received_total") && strings.Contains(name, "bidi_stream"):
				c.beats += value
			}
		}
		c.commits = max(c.commits, member["etcd_server_proposals_committed_total"])
		c.events += member["etcd_debugging_mvcc_events_total"]
		c.sent += member["etcd_network_client_grpc_sent_bytes_total"]
		c.received += member["etcd_network_client_grpc_received_bytes_total"]
	}
	return c
}

// TestEtcdLoad prints the figures of docs/many-hosts.md.
func TestEtcdLoad(t *testing.T) {
	n := *etcdLoad
	if n == 0 {
		t.Skip("it is a measurement: pass -etcd-load 50")
	}
	f := newFleet(t)
	var hosts []*fleetHost
	measure := func(what string, work func()) etcdCost {
		before := f.cost()
		work()
		// The last summaries come a second after the work.
		for last := -1.0; last != f.cost().commits; time.Sleep(2 * time.Second) {
			last = f.cost().commits
		}
		after, per := f.cost(), float64(n)
		c := etcdCost{after.calls - before.calls, after.beats - before.beats, after.commits - before.commits,
			after.events - before.events, after.sent - before.sent, after.received - before.received}
		t.Logf("%-22s per host: %6.1f calls %6.1f stream messages %6.1f commits %7.1f watch events %8.0f B out %7.0f B in",
			what, c.calls/per, c.beats/per, c.commits/per, c.events/per, c.sent/per, c.received/per)
		return c
	}
	all := func(each func(*fleetHost)) {
		for _, h := range hosts {
			each(h)
		}
	}

	job := fleetJob("ttl = \"1h\"\nrenew_after = \"5m\"", "ttl = \"5m\"\nrenew_after = \"20s\"",
		strings.Replace(fleetVariable, `"restart"`, `"signal"`, 1))
	seed := f.host("seed", job)
	seed.do(seed.onStore("var", "put", "app", "k=one")...)
	measure("all start", func() {
		hosts = f.launch(n, job)
		all(func(h *fleetHost) { h.awaitNote(fleetTask, "start", "one") })
	})
	idle := measure("a minute of renewals", func() { time.Sleep(58 * time.Second) })
	must.Eq(t, 0, idle.events)
	measure("a variable changes", func() {
		hosts[0].do("var", "put", "app", "k=two")
		all(func(h *fleetHost) { h.awaitNote(fleetTask, "HUP", "two") })
	})
	measure("a signer rotates", func() {
		old := hosts[0].leaf().Issuer.String()
		hosts[0].do("rotate", "signer.s")
		all(func(h *fleetHost) {
			h.eventually("its leaf has moved", func() bool { return h.leaf().Issuer.String() != old })
		})
	})
	measure("one engine restarts", func() {
		hosts[0].engine.kill()
		hosts[0].boot().expect("joined", 1)
	})
	f.etcd.KillAll()
	all(func(h *fleetHost) { h.awaitState("store", api.Stale) })
	f.etcd.StartAll()
	all(func(h *fleetHost) { h.awaitState("store", api.Ready) })
	c := f.cost()
	t.Logf("%-22s per host: %6.1f calls %7.1f watch events %8.0f B out %7.0f B in", "all reconnect",
		c.calls/float64(n), c.events/float64(n), c.sent/float64(n), c.received/float64(n))
}
