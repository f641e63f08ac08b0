package keyring

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

// rotating starts a rotation on a host that does not coordinate, while the host "silent" confirms nothing.
func (f *fleet) rotating() (hosts []*host, old string) {
	hosts = f.start(make([]time.Duration, maxCoordinators+3)...)
	f.store.Announce(reportPrefix(address)+"silent", []byte(`{}`))
	old = f.ring().Active.ID
	must.NoError(f.t, hosts[len(hosts)-1].Rotate(false))
	f.settle()
	must.NotNil(f.t, f.ring().Next)
	return hosts, old
}

func TestOnlyTheCoordinatorsConfirmARotation(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		hosts, old := f.rotating()
		for _, h := range hosts[:maxCoordinators] {
			must.Eq(t, []string{"node silent"}, h.result.Waiting)
		}
		for _, h := range hosts[maxCoordinators:] {
			must.Eq(t, []string{"the hosts that node h0 waits for"}, h.result.Waiting)
		}
		must.Eq(t, map[string][]Lag{"silent": {{Address: address}}}, Lags(f.store.List("")))

		// With the coordinators gone, the others take over.
		f.stop(hosts[:maxCoordinators]...)
		f.pass(maxGrace)
		must.Eq(t, []string{"node silent"}, hosts[maxCoordinators].result.Waiting)
		must.Eq(t, old, f.ring().Active.ID)

		f.store.Announce(reportPrefix(address)+"silent", nil)
		f.settle()
		f.pass(maxGrace)
		must.NotEq(t, old, f.ring().Active.ID)
		must.SliceEmpty(t, f.store.List(shared.Progress))
	})
}

func TestARotationEndsThoughNoCoordinatorActs(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		hosts, old := f.rotating()
		f.hosts = hosts[maxCoordinators:] // the others stay live, and have no pass
		wait := time.Until(hosts[0].result.WakeAt)
		f.pass(wait)
		must.Eq(t, old, f.ring().Active.ID)
		f.pass(maxGrace)
		must.NotEq(t, old, f.ring().Active.ID)
	})
}

func TestHostsOfTheFirstReleaseAreAwaitedAndNotTakenForCoordinators(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		h, revoked := f.start(0)[0], f.ring().Active.ID
		olderHostsSay := func(r Report) {
			whole, err := json.Marshal(r)
			must.NoError(t, err)
			for i := range maxCoordinators {
				f.store.Announce(fmt.Sprint(reportPrefix(address), "a", i), whole)
			}
			f.settle()
			f.pass(revokedGrace)
		}
		olderHostsSay(Report{})
		must.NoError(t, h.Rotate(true))
		olderHostsSay(Report{})
		must.Eq(t, revoked, f.ring().Active.ID)

		olderHostsSay(Report{Trusts: f.ring().Next.ID})
		must.NotEq(t, revoked, f.ring().Active.ID)
		must.Len(t, 1, f.ring().Old)
		olderHostsSay(Report{Released: []string{revoked}})
		must.SliceEmpty(t, f.ring().Old)
	})
}
