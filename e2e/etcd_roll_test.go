package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestEtcdVariableRestartsReplicasOfAllHostsInTurn(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2} {
		t.Run(fmt.Sprint("max_parallel ", limit), func(t *testing.T) {
			t.Parallel()
			// All replicas append to one file, which puts their steps in order.
			ledger := filepath.Join(t.TempDir(), "ledger")
			script := fmt.Sprintf(`trap 'echo down >> %[1]s; sleep 0.3; exit 0' TERM
read -r value < local/value; echo "up $value" >> %[1]s
while :; do sleep 5 & wait $!; done`, ledger)
			hosts := newFleet(t).launch(3, oneGroup("", fmt.Sprintf("count = 2\nupdate {\nmax_parallel = %d\nmin_healthy_time = \"1500ms\"\n}\n", limit)+
				shellTask("t", script, fleetVariable)))
			h := hosts[0]
			for _, value := range []string{"one", "two"} {
				h.do(h.onStore("var", "put", "app", "k="+value)...)
				h.eventually("six replicas have "+value, func() bool { return strings.Count(h.read(ledger), "up "+value) == 6 })
			}

			down, most := 0, 0
			for line := range strings.Lines(h.read(ledger)) {
				switch line {
				case "down\n":
					down++
				case "up two\n":
					down--
				}
				most = max(most, down)
			}
			must.Between(t, 1, most, limit)
			must.Eq(t, 6, strings.Count(h.read(ledger), "down"))
		})
	}
}

func TestEtcdTurnOfADeadHostIsFreed(t *testing.T) {
	t.Parallel()
	// Whoever restarts first keeps the turn for an hour.
	hosts := newFleet(t).launch(2, oneGroup("", "update {\nmin_healthy_time = \"1h\"\nhealthy_deadline = \"2h\"\n}\n"+witness("t", fleetVariable)))
	hosts[0].do("var", "put", "app", "k=one")
	for _, h := range hosts {
		h.awaitNote(fleetTask, "start", "one")
	}
	hosts[0].do("var", "put", "app", "k=two")
	holder, waiter := hosts[0], hosts[1]
	holder.eventually("one restarts", func() bool {
		holder, waiter = waiter, holder
		return len(holder.journal(fleetTask, "start")) == 2
	})
	waiter.await(fleetTask, "waits for a turn", func(r api.Resource) bool { return strings.Contains(fmt.Sprint(r.WaitingFor), "a turn") })
	must.Len(t, 1, waiter.journal(fleetTask, "start"))
	holder.engine.kill()
	waiter.awaitNote(fleetTask, "start", "two")
}

func TestEtcdServicesOfAllLiveHostsAreListed(t *testing.T) {
	t.Parallel()
	hosts := newFleet(t).launch(3, oneGroup("", `network {
  port "http" {}
}
`+witness("t", `service {
  name     = "web"
  port     = "http"
  provider = "nomad"
}
template {
  destination = "local/value"
  data        = "{{ len (nomadService \"web\") }}"
  change_mode = "signal"
}`)))
	a := hosts[0]
	awaitListed := func(n string) {
		a.eventually(n+" are listed", func() bool { return a.read(a.taskPath(fleetTask, "local/value")) == n })
	}
	awaitListed("3")
	must.Eq(t, 0, hosts[1].engine.interrupt())
	awaitListed("2")
	hosts[2].engine.kill()
	awaitListed("1")
}
