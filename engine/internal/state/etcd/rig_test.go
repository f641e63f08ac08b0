package etcd

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"go.uber.org/goleak"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testKey = store.NewKey()

// longLease is for a host whose lease is not meant to end. It outlasts a stall.
const longLease = 40 * time.Second

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(condition), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)), must.Sprint("waiting until ", what))
}

func newLocal(t *testing.T) *store.Store {
	t.Helper()
	local, err := store.Open(&store.Memory{}, testKey)
	must.NoError(t, err)
	return local
}

// alarms notes who is woken.
type alarms struct {
	mu    sync.Mutex
	woken []loop.Address
}

func (a *alarms) wake(addresses ...loop.Address) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.woken = append(a.woken, addresses...)
}

func (a *alarms) rang(address loop.Address) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.woken, address)
}

func start(t *testing.T, config Config, key store.Key, host Host) *Store {
	t.Helper()
	if host.Local == nil {
		host.Local = newLocal(t)
	}
	if host.Wake == nil {
		host.Wake = func(...loop.Address) {}
	}
	config.Lease = cmp.Or(config.Lease, longLease)
	s, err := Open(config, key, host)
	must.NoError(t, err)
	s.Start(t.Context())
	t.Cleanup(func() { s.Close(false) })
	return s
}

// join starts a host and waits until it is live.
func join(t *testing.T, config Config, host Host) *Store {
	t.Helper()
	s := start(t, config, testKey, host)
	awaitHealthy(t, s)
	return s
}

func awaitHealthy(t *testing.T, s *Store) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.ErrorFunc(s.Health), wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond)))
}

func put(t *testing.T, s shared.Store, key, value string) {
	t.Helper()
	must.NoError(t, s.Swap(t.Context(), shared.Write{Key: key, Value: []byte(value), Revision: s.Get(key).Revision}))
}

func awaitValue(t *testing.T, s shared.Store, key, value string) {
	t.Helper()
	eventually(t, key+" is "+value, func() bool { return string(s.Get(key).Value) == value })
}
