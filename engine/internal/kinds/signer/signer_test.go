package signer

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// rig is a loop on a clock that the test moves, with its stores and files in memory.
type rig struct {
	*loop.Loop
	t   *testing.T
	env *resource.Env
	now time.Time
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	r.env = &resource.Env{
		Now: func() time.Time { return r.now }, Random: resource.NewRandom([32]byte{}), NewKey: pki.NewKey, Node: "n",
		Store: local, Files: taskdir.Overlay(nil), Publish: func(event.Event) {}, Watch: func(loop.Address, ...string) {},
	}
	r.Loop = loop.New(r.env.Now, func(_, _ loop.View) {})
	r.env.Shared, err = shared.OpenEmbedded(local, r.Poke)
	must.NoError(t, err)
	return r
}

// pass runs all that is due within d.
func (r *rig) pass(d time.Duration) {
	end := r.now.Add(d)
	for next := r.Drain(r.t.Context()); !next.IsZero() && !next.After(end); next = r.Drain(r.t.Context()) {
		r.now = next
	}
	r.now = end
}

func (r *rig) authority() *Authority { return r.Views()[0].Output.(*Authority) }

func (r *rig) key() crypto.Signer {
	key, err := pki.NewKey(jobspec.ECDSAP256)
	must.NoError(r.t, err)
	return key
}

// issue asks for a leaf, and checks it against the signer's roots.
func (r *rig) issue(ttl time.Duration) Issued {
	key := r.key()
	answer, err := r.authority().Issuer.Issue(Request{
		Key: key, CommonName: "a", Names: []string{"10.0.0.1", "a.test"}, URIs: []string{"spiffe://x/a"}, Client: true, Now: r.now, TTL: ttl,
	})
	must.NoError(r.t, err)
	issued := answer.(Issued)
	must.True(r.t, pki.IsFor(issued.Chain[0], key))
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: r.now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	options.Roots.AppendCertsFromPEM(pki.Encode(r.authority().roots...))
	options.Intermediates.AppendCertsFromPEM(pki.Encode(issued.Chain[1:]...))
	_, err = issued.Chain[0].Verify(options)
	must.NoError(r.t, err)
	return issued
}

// ca makes a CA that lasts an hour. With no parent it is a root.
func (r *rig) ca(name string, parent *x509.Certificate, by crypto.Signer, edit func(*x509.Certificate)) (*x509.Certificate, crypto.Signer) {
	key, c := r.key(), &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, NotBefore: r.now, NotAfter: r.now.Add(time.Hour)}
	if parent == nil {
		parent, by = c, key
	}
	if edit != nil {
		edit(c)
	}
	c, err := pki.Sign(c, key.Public(), parent, by)
	must.NoError(r.t, err)
	return c, key
}

// useFiles writes a CA's files, and loads a signer that reads them.
func (r *rig) useFiles(key crypto.Signer, certs ...*x509.Certificate) {
	encoded, err := pki.EncodeKey(key)
	must.NoError(r.t, err)
	_, err = r.env.Files.Put(taskdir.Dir{Path: "/ca"}, taskdir.Files{List: []taskdir.File{{Path: "local/crt", Data: pki.Encode(certs...)}, {Path: "local/key", Data: encoded}}})
	must.NoError(r.t, err)
	r.Apply([]loop.Spec{New(r.env, &jobspec.Signer{Name: "ca", CertFile: "/ca/local/crt", KeyFile: "/ca/local/key"})})
	r.pass(0)
}

func generated(t *testing.T) *rig {
	r := newRig(t)
	r.Apply([]loop.Spec{New(r.env, &jobspec.Signer{Name: "ca", KeyType: jobspec.ECDSAP256, TTL: 3 * time.Hour, RenewAfter: 2 * time.Hour})})
	r.pass(0)
	return r
}

func TestLeafSaysWhatWasAskedAndEndsWithItsSigner(t *testing.T) {
	r := generated(t)
	issued, active := r.issue(24*time.Hour), r.authority().Ring.Active
	must.SliceLen(t, 1, issued.Chain)
	must.Eq(t, active.ID, issued.KeyID)
	leaf := issued.Chain[0]
	must.Eq(t, []string{"a", "a.test", "10.0.0.1", "spiffe://x/a"}, []string{leaf.Subject.CommonName, leaf.DNSNames[0], leaf.IPAddresses[0].String(), leaf.URIs[0].String()})
	must.Eq(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, leaf.ExtKeyUsage)
	must.False(t, leaf.IsCA)
	must.Eq(t, active.NotAfter, leaf.NotAfter)
	must.Eq(t, r.now.Add(time.Minute), r.issue(time.Minute).Chain[0].NotAfter)

	for _, now := range []time.Time{active.NotBefore.Add(-time.Second), active.NotAfter} {
		answer, err := r.authority().Issuer.Issue(Request{Key: r.key(), Now: now, TTL: time.Hour})
		must.NoError(t, err)
		must.Eq[Answer](t, Pending{}, answer)
	}
}

func TestNextRootIsTrustedBeforeItSignsAndTheOldOneUntilItEnds(t *testing.T) {
	r := generated(t)
	first := r.issue(time.Hour).KeyID
	r.pass(2*time.Hour + time.Second)
	must.SliceLen(t, 2, r.authority().roots)
	must.Eq(t, first, r.issue(time.Hour).KeyID)
	r.pass(30 * time.Minute)
	must.SliceLen(t, 2, r.authority().roots)
	must.NotEq(t, first, r.issue(time.Hour).KeyID)
	r.pass(30 * time.Minute)
	must.SliceLen(t, 1, r.authority().roots)
}

func TestIntermediateFromFilesGoesAfterTheLeafAndItsRootDoesNot(t *testing.T) {
	r := newRig(t)
	root, rootKey := r.ca("root", nil, nil, nil)
	intermediate, key := r.ca("intermediate", root, rootKey, nil)
	r.useFiles(key, root, intermediate)
	chain := r.issue(time.Hour).Chain
	must.Eq(t, pki.Encode(intermediate), pki.Encode(chain[1:]...))
	must.Eq(t, intermediate.NotBefore, chain[0].NotBefore)
	must.Eq(t, pki.Encode(root), pki.Encode(r.authority().roots...))
}

func TestBadFilesAreReportedAndTheLastGoodCAGoesOnSigning(t *testing.T) {
	for want, edit := range map[string]func(*x509.Certificate){
		"lack CA:TRUE":       func(c *x509.Certificate) { c.IsCA = false },
		"lacks keyCertSign":  func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageDigitalSignature },
		"expired at":         func(c *x509.Certificate) { c.NotAfter = c.NotBefore },
		"is not valid until": func(c *x509.Certificate) { c.NotBefore = c.NotBefore.Add(time.Minute) },
		"does not match":     nil,
	} {
		r := newRig(t)
		good, goodKey := r.ca("good", nil, nil, nil)
		r.useFiles(goodKey, good)
		bad, badKey := r.ca("bad", nil, nil, edit)
		if edit == nil {
			badKey = goodKey
		}
		r.useFiles(badKey, bad)
		must.ErrorContains(t, r.Views()[0].Err, want)
		must.Eq(t, "good", r.issue(time.Minute).Chain[0].Issuer.CommonName)
	}
}
