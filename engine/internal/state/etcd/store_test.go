//go:build unix

package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
)

func awaitRefusal(t *testing.T, s *Store, text string) {
	t.Helper()
	eventually(t, "it is refused", func() bool { return errors.Is(s.Health(), fault.ErrDenied) })
	must.ErrorContains(t, s.Health(), text)
}

func awaitCutOff(t *testing.T, s *Store) {
	t.Helper()
	eventually(t, "it is cut off", func() bool { return strings.Contains(fmt.Sprint(s.Health()), "cut off") })
}

func raw(t *testing.T, cluster *servers.Etcd, key string) *clientv3.GetResponse {
	t.Helper()
	answer, err := cluster.Client.Get(t.Context(), key, clientv3.WithPrefix())
	must.NoError(t, err)
	return answer
}

func TestHostsThatDoNotBelongAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 1)
	config, local := Config{URL: cluster.URL("p")}, newLocal(t)
	a := join(t, config, Host{Node: "a", Local: local})
	put(t, a, "signers/s", `1`)
	join(t, Config{URL: cluster.URL("p/other")}, Host{Node: "a"})
	_, err := cluster.Client.Put(t.Context(), "/newer/@shared/meta", `{"format":2}`)
	must.NoError(t, err)
	_, err = cluster.Client.Put(t.Context(), "/headless/@shared/signers/s", `x`)
	must.NoError(t, err)
	before := raw(t, cluster, "/").Header.Revision

	awaitRefusal(t, start(t, config, store.NewKey(), Host{Node: "b"}), "--key-file")
	awaitRefusal(t, start(t, config, testKey, Host{Node: "a"}), `another live host is named "a"`)
	awaitRefusal(t, start(t, Config{URL: cluster.URL("newer")}, testKey, Host{Node: "b"}), "newer release")
	awaitRefusal(t, start(t, Config{URL: cluster.URL("headless")}, testKey, Host{Node: "b"}), "missing or damaged")
	awaitRefusal(t, start(t, Config{URL: cluster.URL("typo")}, testKey, Host{Node: "b", Local: local}), "nothing is stored")
	awaitRefusal(t, start(t, Config{URL: cluster.URL("p/other")}, testKey, Host{Node: "b", Local: local}), "not the store that this host has followed")
	must.Eq(t, before, raw(t, cluster, "/").Header.Revision)
	must.NoError(t, a.Health())
}

func TestRestartKeepsWhatStillHoldsAndDeathFreesTheRest(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 1)
	config, local := Config{URL: cluster.URL("p"), Lease: 6 * time.Second}, newLocal(t)
	a, b := join(t, config, Host{Node: "a", Local: local}), join(t, Config{URL: config.URL}, Host{Node: "b"})
	claim := roll.Claim{Group: "j/g", Task: "t", Limit: 1}
	must.True(t, roll.New(a, "a").Take(t.Context(), claim))
	a.Announce("reports/s/a", []byte(`1`))
	a.Announce("services/a/gone", []byte(`1`))
	awaitValue(t, b, "services/a/gone", `1`)
	created := raw(t, cluster, "/p/@shared/reports/").Kvs[0].CreateRevision

	a.Close(false)
	// This engine must stay live for as long as the last one's lease takes to end.
	a = join(t, Config{URL: config.URL}, Host{Node: "a", Local: local})
	a.Announce("reports/s/a", []byte(`2`))
	turns := roll.New(a, "a")
	turns.Resume(claim)
	must.True(t, turns.Take(t.Context(), claim))
	awaitValue(t, b, "services/a/gone", ``)
	must.Eq(t, created, raw(t, cluster, "/p/@shared/reports/").Kvs[0].CreateRevision)
	must.False(t, roll.New(b, "b").Take(t.Context(), claim))

	// The one that dies has a short lease again.
	a.Close(false)
	a = join(t, config, Host{Node: "a", Local: local})
	a.Announce("reports/s/a", []byte(`3`))
	turns = roll.New(a, "a")
	turns.Resume(claim)
	must.True(t, turns.Take(t.Context(), claim))
	awaitValue(t, b, "reports/s/a", `3`)
	a.Close(false)
	awaitValue(t, b, "reports/s/a", ``)
	must.True(t, roll.New(b, "b").Take(t.Context(), claim))
}

func TestHostThatStaysLiveSendsItsLastAnnouncement(t *testing.T) {
	t.Parallel()
	config := Config{URL: servers.StartEtcd(t, 1).URL("p")}
	a := join(t, config, Host{Node: "a"})
	a.Announce(shared.Reports+"signer.s/a", []byte("1"))
	a.Close(false)
	awaitValue(t, join(t, config, Host{Node: "b"}), shared.Reports+"signer.s/a", "1")
}

func TestOneOfTwoCopiesOfADataDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	config, local := Config{URL: servers.StartEtcd(t, 1).URL("p")}, newLocal(t)
	first := join(t, config, Host{Node: "a", Local: local})
	clone, err := local.Fork()
	must.NoError(t, err)
	second := join(t, config, Host{Node: "a", Local: clone})
	awaitRefusal(t, first, "another live host")
	put(t, second, "variables/a", `1`)
}

func TestLostLeaseIsTakenAgainWithAllAnnouncements(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 1)
	a := join(t, Config{URL: cluster.URL("p")}, Host{Node: "a"})
	const many = 300 // more than one transaction takes
	for i := range many {
		a.Announce(fmt.Sprint("services/a/", i), []byte(`1`))
	}
	announced := func() bool { return raw(t, cluster, "/p/@shared/services/").Count == many }
	eventually(t, "all are announced", announced)
	_, err := cluster.Client.Revoke(t.Context(), clientv3.LeaseID(raw(t, cluster, "/p/@claims/").Kvs[0].Lease))
	must.NoError(t, err)
	must.Len(t, many, a.List(shared.Services))
	eventually(t, "all are announced again", announced)
	_, err = cluster.Client.Delete(t.Context(), "/p/@shared/services/a/7")
	must.NoError(t, err)
	eventually(t, "a deleted one is put back", announced)
}

func TestHostCatchesUpAfterAnOutageAndACompaction(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 3)
	local, woken := newLocal(t), &alarms{}
	one := Config{URL: "etcd://" + cluster.Addresses[0] + "/p", Lease: 5 * time.Second}
	a := join(t, one, Host{Node: "a", Local: local, Wake: woken.wake})
	b := join(t, Config{URL: cluster.URL("p")}, Host{Node: "b"})
	put(t, a, "variables/kept", `1`)
	put(t, a, "variables/deleted", `1`)
	put(t, a, "variables/changed", `1`)
	awaitValue(t, b, "variables/changed", `1`)
	stale := a.Get("variables/changed").Revision

	cluster.Kill(0)
	awaitCutOff(t, a)
	a.Watch("reader", "variables/changed")
	must.ErrorContains(t, a.Swap(t.Context(), shared.Write{Key: "variables/new", Value: []byte(`1`)}), "cut off")
	eventually(t, "its lease has lapsed", func() bool { return !errors.Is(a.Health(), shared.ErrInterrupted) })
	must.True(t, roll.New(a, "a").Take(t.Context(), roll.Claim{Group: "j/g", Limit: 1}))
	restored, err := Open(one, testKey, Host{Node: "a", Local: local, Wake: woken.wake})
	must.NoError(t, err)
	must.Eq(t, a.List(shared.Variables), restored.List(shared.Variables))

	eventually(t, "the others take a write", func() bool {
		return b.Swap(t.Context(), shared.Write{Key: "variables/deleted", Revision: b.Get("variables/deleted").Revision}) == nil
	})
	put(t, b, "variables/changed", `2`)
	_, err = cluster.Client.Compact(t.Context(), raw(t, cluster, "/").Header.Revision)
	must.NoError(t, err)
	cluster.StartAll()
	awaitHealthy(t, a)
	must.Eq(t, b.List(shared.Variables), a.List(shared.Variables))
	must.True(t, woken.rang("reader"))
	must.ErrorIs(t, a.Swap(t.Context(), shared.Write{Key: "variables/changed", Revision: stale}), shared.ErrConflict)
	put(t, b, "variables/changed", `3`)
	awaitValue(t, a, "variables/changed", `3`)
}

func TestMemberThatHangsIsLeftForAnother(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 3)
	hung := (cluster.Leader() + 1) % 3
	var hosts []*Store
	for i := range 12 { // so that some watch through each member
		hosts = append(hosts, join(t, Config{URL: cluster.URL("p"), Lease: 5 * time.Second}, Host{Node: fmt.Sprint("h", i)}))
	}
	cluster.Signal(hung, syscall.SIGSTOP)
	eventually(t, "a write lands", func() bool {
		return hosts[0].Swap(t.Context(), shared.Write{Key: "variables/a", Value: []byte(`1`), Revision: hosts[0].Get("variables/a").Revision}) == nil
	})
	for _, h := range hosts {
		awaitValue(t, h, "variables/a", `1`)
	}
}

func TestValueThatIsMovedOrAlteredIsDamageAndKeepsItsLocalCopy(t *testing.T) {
	t.Parallel()
	cluster, local := servers.StartEtcd(t, 1), newLocal(t)
	a := join(t, Config{URL: cluster.URL("p")}, Host{Node: "a", Local: local})
	put(t, a, "variables/a", `1`)
	put(t, a, "variables/b", `2`)
	_, err := cluster.Client.Put(t.Context(), "/p/@shared/variables/a", string(raw(t, cluster, "/p/@shared/variables/b").Kvs[0].Value))
	must.NoError(t, err)
	eventually(t, "it is damaged", func() bool { return errors.Is(a.Get("variables/a").Err, store.ErrDamaged) })
	snapshot, err := Copy(local)
	must.NoError(t, err)
	must.Eq(t, `1`, string(snapshot.Values["variables/a"]))
	put(t, a, "variables/a", `3`)
	must.NoError(t, a.Get("variables/a").Err)
}

func TestHostsWaitOutAWipedStoreAndFollowItsRestore(t *testing.T) {
	t.Parallel()
	cluster, local := servers.StartEtcd(t, 1), newLocal(t)
	config := Config{URL: cluster.URL("p")}
	a := join(t, config, Host{Node: "a", Local: local})
	put(t, a, "signers/s", `1`)
	_, err := cluster.Client.Delete(t.Context(), "/p/", clientv3.WithPrefix())
	must.NoError(t, err)
	awaitRefusal(t, a, "nothing is stored")
	must.Eq(t, `1`, string(a.Get("signers/s").Value))

	snapshot, err := Copy(local)
	must.NoError(t, err)
	for i := range 150 { // more keys and more bytes than one transaction takes
		snapshot.Values[fmt.Sprint("variables/", i)] = []byte(`"` + strings.Repeat("x", 20<<10) + `"`)
	}
	changed, err := Import(t.Context(), config, testKey, snapshot, false)
	must.NoError(t, err)
	must.Len(t, 151, changed)
	awaitHealthy(t, a)
	must.Len(t, 151, a.List(""))

	put(t, a, "signers/s", `2`)
	_, err = Import(t.Context(), config, testKey, snapshot, false)
	must.ErrorIs(t, err, shared.ErrDiffers)
	changed, err = Import(t.Context(), config, testKey, snapshot, true)
	must.NoError(t, err)
	must.Eq(t, []string{"signers/s"}, changed)
	awaitValue(t, a, "signers/s", `1`)
}

func TestOneBackupServesEachTimeThatEtcdIsLost(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 1)
	config, local := Config{URL: cluster.URL("p")}, newLocal(t)
	a := join(t, config, Host{Node: "a", Local: local})
	put(t, a, "signers/s", `1`)
	backup, err := Copy(local)
	must.NoError(t, err)
	for range 2 {
		_, err := cluster.Client.Delete(t.Context(), "/p/", clientv3.WithPrefix())
		must.NoError(t, err)
		awaitRefusal(t, a, "nothing is stored")
		_, err = Import(t.Context(), config, testKey, backup, false)
		must.NoError(t, err)
		_, err = Preview(t.Context(), config, testKey, local)
		must.NoError(t, err)
		awaitHealthy(t, a)
	}
}

func TestBadSettingsAreNamedAndAPasswordIsNot(t *testing.T) {
	t.Parallel()
	const url = "etcd://127.0.0.1:2379/p"
	must.NoError(t, Config{URL: "etcds://[::1]:2379,localhost:2379/a/b/"}.Check())
	for config, want := range map[Config]string{
		{URL: "http://127.0.0.1:2379/p"}:              "does not start with etcd://",
		{URL: "etcd://127.0.0.1/p"}:                   "is not HOST:PORT",
		{URL: "etcd://127.0.0.1:2379,/p"}:             "is not HOST:PORT",
		{URL: "etcd://127.0.0.1:65536/p"}:             "is not HOST:PORT",
		{URL: "etcd://127.0.0.1:2379"}:                "no prefix",
		{URL: "etcd://127.0.0.1:2379/a//b"}:           "a prefix is",
		{URL: "etcd://me:hunter2@127.0.0.1:2379/p"}:   "ETCDCTL_PASSWORD",
		{URL: url, User: "me:hunter2", Password: "x"}: "a name alone",
		{URL: url, Password: "hunter2"}:               "needs both",
		{URL: url, CertFile: "c"}:                     "needs both",
		{URL: url, CAFile: "store_test.go"}:           "no certificate",
		{URL: url, Lease: time.Second}:                "from 3s",
	} {
		err := config.Check()
		must.ErrorContains(t, err, want)
		must.StrNotContains(t, err.Error(), "hunter2")
	}
	must.ErrorContains(t, CheckNode("a/b"), "--node")
}

// Current releases of etcd, though not 3.4.23, ignore a request for progress on a
// watch that starts after the last write.
func TestConnectionToAQuietStoreLasts(t *testing.T) {
	t.Parallel()
	config := Config{URL: servers.StartEtcd(t, 1).URL("p"), Lease: 10 * time.Second}
	s := join(t, config, Host{Node: "a"})
	state := func() (*session, time.Time) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.session, s.heard
	}
	var last *session
	var since time.Time
	eventually(t, "a heartbeat is answered", func() bool {
		n, heard := state()
		if n != last {
			last, since = n, heard
		}
		return n != nil && heard.After(since)
	})
}

func TestConnectionThroughTheGRPCProxyLasts(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 1)
	s := join(t, Config{URL: "etcd://" + cluster.StartProxy() + "/p", Lease: 5 * time.Second}, Host{Node: "a"})
	var last *session
	var beats []time.Time
	eventually(t, "one session has opened, closed and opened a probe", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.session != last {
			last, beats = s.session, nil
		}
		beats = slices.Compact(append(beats, s.heard))
		return last != nil && len(beats) > 3
	})
	put(t, join(t, Config{URL: cluster.URL("p")}, Host{Node: "b"}), "variables/a", `1`)
	awaitValue(t, s, "variables/a", `1`)
}
