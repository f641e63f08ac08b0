package e2e

import (
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const refusesRevoked = "has gone back to a key of signer.s that was revoked"

// revokeSigner revokes the signer "s", and returns the root that is then the only one.
func (h *fleetHost) revokeSigner() *x509.Certificate {
	h.t.Helper()
	roots := h.certificates("ca.crt")
	leaked := roots[0]
	h.do("rotate", "--revoke", "signer.s")
	h.eventually("the revoked root is gone", func() bool {
		roots = h.certificates("ca.crt")
		return !slices.ContainsFunc(roots, leaked.Equal)
	})
	return roots[0]
}

func (h *fleetHost) trustsOnly(root *x509.Certificate) {
	h.t.Helper()
	h.awaitState("signer.s", api.Ready)
	h.awaitState(fleetTask+"/certificate.c", api.Ready)
	must.True(h.t, slices.EqualFunc([]*x509.Certificate{root}, h.certificates("ca.crt"), (*x509.Certificate).Equal))
	must.NoError(h.t, h.leaf().CheckSignatureFrom(root))
}

func TestEtcdThatIsPutBackIsRepairedByAHostThatSawTheRevocation(t *testing.T) {
	t.Parallel()
	f, job := &fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}, fleetJob("", "", "")
	a := f.launch(1, job)[0]
	a.awaitNote(fleetTask, "start", "")
	a.do(a.onStore("store", "backup", "backup")...)
	putBack := f.etcd.Snapshot()
	a.eventually("it has joined again", func() bool { _, code := a.try("var", "put", "app", "k=v"); return code == 0 })
	root := a.revokeSigner()
	leaf := a.leaf()

	must.StrContains(t, a.do(a.onStore("store", "restore", "--force", "backup")...), "kept the newer signers/s")
	a.engine.kill()
	putBack()
	a.boot().expect(refusesRevoked, 1)
	a.trustsOnly(root)
	must.True(t, leaf.Equal(a.leaf()))

	a.awaitState("store", api.Ready)
	b := f.host("b", job)
	b.boot()
	b.trustsOnly(root)
	must.Eq(t, 0, b.engine.count(refusesRevoked))
}

func TestOldStoreOrBackupBringsBackNoRevokedKey(t *testing.T) {
	t.Parallel()
	// The template waits for its file, so what the old store has of it cannot be made again.
	h, listen := &fleetHost{site: newSite(t)}, servers.FreeAddress(t)
	h.write("gate", "")
	h.write("job.hcl", fleetJob("", "", fmt.Sprintf(`template {
  destination = "local/roots"
  data        = "{{ file \"%s\" }}{{ (certificate \"c\").CA }}"
  change_mode = "noop"
}
`, h.path("gate"))))
	boot := func() *run { return h.start("run", "job.hcl", "--listen", listen) }
	r := boot()
	h.awaitNote(fleetTask, "start", "")
	h.do("store", "backup", "backup")
	r.kill()
	old := h.read(".reconcile/store.db")

	r = boot()
	h.awaitState("issuer.ES256", api.Ready)
	leaked, leakedRoots := fleetKeys(t, listen).Keys[0].KeyID, h.read(h.taskPath(fleetTask, "local/roots"))
	h.do("rotate", "--revoke", "issuer.ES256")
	root := h.revokeSigner()
	r.expect("dropped an old key", 2)
	var roots string
	h.eventually("the template has the new root alone", func() bool {
		roots = h.read(h.taskPath(fleetTask, "local/roots"))
		return roots == h.read(h.taskPath(fleetTask, "secrets/c/ca.crt")) && roots != leakedRoots
	})
	r.kill()
	must.NoError(t, os.Remove(h.path("gate")))

	h.write(".reconcile/store.db", old)
	h.do("store", "backup", "of-the-old-store")
	r = boot()
	r.expect(refusesRevoked, 1)
	h.trustsOnly(root)
	h.await(fleetTask+"/template.local/roots", "waits for its file", func(r api.Resource) bool { return len(r.WaitingFor) > 0 })
	must.Eq(t, roots, h.read(h.taskPath(fleetTask, "local/roots")))
	keys := fleetKeys(t, listen)
	must.SliceEmpty(t, keys.Key(leaked))
	r.kill()

	must.NoError(t, os.Remove(h.path(".reconcile/store.db")))
	must.StrContains(t, h.do("store", "restore", "backup"), "kept the newer issuers/ES256")
	boot()
	h.trustsOnly(root)
	must.Eq(t, keys.Keys[0].KeyID, fleetKeys(t, listen).Keys[0].KeyID)

	other, keyFile := &fleetHost{site: newSite(t)}, h.path(".reconcile/key")
	other.write("job.hcl", fleetJob("", "", ""))
	other.do("store", "restore", h.path("of-the-old-store"), "--key-file", keyFile)
	other.start("run", "job.hcl", "--key-file", keyFile)
	other.trustsOnly(root)
}

func TestEveryCommandRefusesAStoreThatIsCutShort(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "true", "identity {}")))
	s.do("run", "job.hcl")
	s.do("store", "backup", "backup")
	whole := s.read(".reconcile/store.db")
	for _, size := range []int{0, 100, 2*os.Getpagesize() + 1} {
		s.write(".reconcile/store.db", whole[:size])
		for _, args := range [][]string{{"run", "job.hcl"}, {"plan", "job.hcl"}, {"var", "list"}, {"var", "put", "a", "k=v"}, {"store", "backup", "new"}, {"store", "restore", "backup"}} {
			output, code := s.try(args...)
			must.Eq(t, 1, code, must.Sprint(args, output))
			must.StrContains(t, output, "store.db is ")
			must.StrContains(t, output, "move it aside")
		}
	}
}

func TestEngineWhoseStoreIsCutShortUnderItSaysSoAndStillStops(t *testing.T) {
	t.Parallel()
	h := &fleetHost{site: newSite(t)}
	h.write("job.hcl", fleetJob("", "", ""))
	r := h.start("run", "job.hcl")
	h.awaitNote(fleetTask, "start", "")
	pid := h.awaitState(fleetTask, api.Running).PID
	must.NoError(t, os.Truncate(h.path(".reconcile/store.db"), 0))
	h.fails("damaged while in use", "var", "put", "a", "k=v")
	must.True(t, alive(pid))
	must.Eq(t, 1, r.interrupt())
	must.StrContains(t, r.output(), "damaged while in use")
	must.False(t, alive(pid))
}
