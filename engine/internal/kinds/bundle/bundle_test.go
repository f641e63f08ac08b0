package bundle

import (
	"crypto/rand"
	"crypto/x509"
	"math/big"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

const address = "j/g.0/t/ca_bundle.b"

var extraFile = filepath.FromSlash("/job/extra.pem")

func root(t *testing.T, w *resourcetest.World) string {
	t.Helper()
	key, err := pki.NewKey(jobspec.ECDSAP256)
	must.NoError(t, err)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, SerialNumber: big.NewInt(1), NotBefore: w.Time, NotAfter: w.Time.Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must.NoError(t, err)
	return string(pki.Encode(&x509.Certificate{Raw: der}))
}

func start(t *testing.T) *resourcetest.World {
	w := resourcetest.New(t)
	w.Task.Spec.CABundles = []*jobspec.CABundle{{Name: "b", Signers: []string{"ca"}, Files: []string{"extra.pem"}, Destination: "local/b.crt"}}
	w.Add(Kind, signer.New(w.Env, &jobspec.Signer{Name: "ca", KeyType: jobspec.ECDSAP256, TTL: 24 * time.Hour, RenewAfter: 12 * time.Hour}))
	return w
}

func written(w *resourcetest.World) string { return w.Disk.Files[w.Task.Dir.Abs("local/b.crt")] }

func TestBundleWaitsForItsFilesAndThenHoldsEachRootOnce(t *testing.T) {
	w := start(t)
	must.SliceNotEmpty(t, w.Settle(t, address).Waiting)
	must.Eq(t, "", written(w))

	extra := root(t, w)
	w.Disk.Files[extraFile] = extra + extra
	must.NoError(t, w.Settle(t, address).Err)
	must.StrContains(t, written(w), extra)
	must.Eq(t, 2, strings.Count(written(w), "BEGIN CERTIFICATE"))
}

func TestBadFileKeepsItsLastRootsAndHoldsUpNoRotation(t *testing.T) {
	w := start(t)
	extra := root(t, w)
	w.Disk.Files[extraFile] = extra
	w.Settle(t, address)
	before := written(w)

	w.Disk.Files[extraFile] = "not PEM"
	w.Loop.Do(t.Context(), signer.Address("ca"), loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(false) }})
	must.ErrorContains(t, w.Settle(t, address).Err, "extra.pem")
	must.StrContains(t, written(w), extra)
	must.NotEq(t, before, written(w))
}
