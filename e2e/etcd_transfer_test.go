package e2e

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/api"
)

func (h *fleetHost) fails(want string, args ...string) {
	h.t.Helper()
	output, code := h.try(args...)
	must.Eq(h.t, 1, code, must.Sprint(output))
	must.StrContains(h.t, output, want)
}

// runAlone runs the job on the embedded store, and leaves its task running.
func (h *fleetHost) runAlone(flags ...string) {
	h.t.Helper()
	h.do(append([]string{"var", "put", "app", "k=" + h.name}, flags...)...)
	alone := h.start(append([]string{"run", "job.hcl", "--keep-tasks"}, flags...)...)
	h.awaitNote(fleetTask, "start", h.name)
	must.Eq(h.t, 0, alone.interrupt())
}

func TestEtcdMigrationChangesNoTrust(t *testing.T) {
	t.Parallel()
	f, job := newFleet(t), fleetJob("", "", fleetVariable)
	a := f.host("a", job)
	a.runAlone()
	leaf, root := a.leaf(), a.certificates("ca.crt")[0]
	must.StrContains(t, a.refused(), "store migrate")
	must.StrContains(t, a.do(a.onStore("store", "migrate")...), "moved signers/s")
	must.StrNotContains(t, a.do(a.onStore("store", "migrate")...), "moved")
	a.fails("pass --store", "run", "job.hcl", "--key-file", "shared.key")
	a.fails("pass --store", "var", "put", "app", "k=lost", "--key-file", "shared.key")
	a.boot().expect("joined", 1)

	b := f.host("b", job)
	b.boot()
	b.awaitNote(fleetTask, "start", "a")
	must.NoError(t, b.leaf().CheckSignatureFrom(root))
	must.True(t, a.awaitState(fleetTask, api.Running).Restored)
	must.True(t, leaf.Equal(a.leaf()))
	must.Len(t, 1, a.journal(fleetTask, ""))

	// A third host has signers of its own, which it has to give up by name.
	c := f.host("c", job)
	c.runAlone("--key-file", "shared.key")
	must.StrContains(t, c.refused(), "store migrate")
	c.fails("already has other values for issuers/ES256, signers/s, variables/app", c.onStore("store", "migrate")...)
	c.do(c.onStore("store", "migrate", "--discard-local")...)
	c.boot()
	c.awaitNote(fleetTask, "start", "a")
	c.eventually("its leaf has moved", func() bool { return c.leaf().CheckSignatureFrom(root) == nil })
}

func TestEtcdBackupRestoresTheSameTrustToEtcdOrToOneHost(t *testing.T) {
	t.Parallel()
	f, job := newFleet(t), fleetJob("", "", fleetVariable)
	a := f.launch(1, job)[0]
	a.do("var", "put", "app", "k=one")
	a.awaitNote(fleetTask, "start", "one")
	root := a.certificates("ca.crt")[0]
	a.fails("is not a backup", a.onStore("store", "backup", "shared.key")...)
	a.do("store", "backup", "copy")
	a.do(a.onStore("store", "backup", "backup")...)

	_, err := f.etcd.Client.Delete(t.Context(), "/fleet/", clientv3.WithPrefix())
	must.NoError(t, err)
	must.StrContains(t, a.awaitState("store", api.Failed).Error, "store restore")
	a.fails("no signer", a.onStore("store", "backup", "backup")...)
	a.write("torn", a.read("backup")[:100])
	a.fails("not a whole file", a.onStore("store", "restore", "torn")...)
	a.write("other.key", newFleetKey())
	a.fails("the key does not open it", "store", "restore", "backup", "--store", a.url, "--key-file", "other.key")
	must.Eq(t, 3, strings.Count(a.do(a.onStore("store", "restore", "backup")...), "restored"))
	a.awaitState("store", api.Ready)
	must.Len(t, 1, a.journal(fleetTask, ""))

	a.do("var", "put", "app", "k=two")
	a.awaitNote(fleetTask, "start", "two")
	a.fails("--force", a.onStore("store", "restore", "backup")...)
	a.do(a.onStore("store", "restore", "--force", "backup")...)
	a.awaitNote(fleetTask, "start", "one")

	b := f.host("b", job)
	b.do("store", "restore", a.path("copy"), "--key-file", "shared.key")
	b.start("run", "job.hcl", "--key-file", "shared.key")
	b.awaitNote(fleetTask, "start", "one")
	must.NoError(t, b.leaf().CheckSignatureFrom(root))

	a.engine.kill()
	a.fails("pass --store", "store", "restore", "backup", "--key-file", "shared.key")
	a.do("store", "restore", "backup", "--force", "--key-file", "shared.key")
	a.start("run", "job.hcl", "--key-file", "shared.key")
	a.awaitState("signer.s", api.Ready)
	must.True(t, root.Equal(a.certificates("ca.crt")[0]))
}

func TestEtcdPlanReadsTheStoreAndWritesNothing(t *testing.T) {
	t.Parallel()
	f, job := newFleet(t), fleetJob(`ttl = "15m"`, "", "")
	b := f.host("b", job)
	before := f.revision()
	must.StrContains(t, b.do(b.onStore("plan", "job.hcl")...), "signer.s")
	must.Eq(t, before, f.revision())

	a := f.launch(1, job)[0]
	a.awaitNote(fleetTask, "start", "")
	must.StrNotContains(t, a.do(a.onStore("plan", "job.hcl")...), "certificate.c")
	future := b.do(b.onStore("plan", "job.hcl", "--until", "12m")...)
	must.StrContains(t, future, "switch")
	must.StrNotContains(t, future, "node h0")
	must.Eq(t, 0, a.engine.interrupt())
	before = f.revision()
	output := b.do(b.onStore("plan", "job.hcl")...)
	must.StrContains(t, output, "certificate.c")
	must.StrNotContains(t, output, "signer.s")
	must.Eq(t, before, f.revision())
}
