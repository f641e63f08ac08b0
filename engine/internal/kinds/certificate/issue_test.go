package certificate

import (
	"context"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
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

// standIn is a signer's node whose issuer gives a set answer, and signs when it has none.
type standIn struct {
	loop.Node
	real   signer.Issuer
	answer signer.Answer
	err    error
}

func (s *standIn) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	result := s.Node.Reconcile(ctx, p)
	authority := *result.Output.(*signer.Authority)
	s.real, authority.Issuer, result.Output = authority.Issuer, s, &authority
	return result
}

func (s *standIn) Issue(r signer.Request) (signer.Answer, error) {
	if s.answer != nil || s.err != nil {
		return s.answer, s.err
	}
	return s.real.Issue(r)
}

// site has one certificate, which lasts an hour and is renewed after 40 minutes.
type site struct {
	*rig
	issuer *standIn
	spec   jobspec.Certificate
}

const address loop.Address = "j/g.0/t/certificate.tls"

func newSite(t *testing.T, first signer.Answer) *site {
	s := &site{rig: newRig(t), issuer: &standIn{answer: first}, spec: jobspec.Certificate{
		Name: "tls", Signer: "ca", Trust: []string{"ca"}, DNSNames: []string{"a.test"}, KeyType: jobspec.ECDSAP256, TTL: time.Hour, RenewAfter: 40 * time.Minute,
	}}
	s.issuer.Node = signer.New(s.env, &jobspec.Signer{Name: "ca", KeyType: jobspec.ECDSAP256, TTL: 1000 * time.Hour, RenewAfter: 600 * time.Hour}).Node
	s.load()
	return s
}

func (s *site) load() {
	spec, task := s.spec, &resource.Task{Address: address.Task(), Spec: &jobspec.Task{Name: "t"}, Dir: taskdir.Dir{Path: "/alloc/t"}}
	n := &node{Output: resource.NewOutput[issuance](s.env, task, address), spec: &spec}
	s.Apply([]loop.Spec{{Address: signer.Address("ca"), Node: s.issuer}, {Address: address, Node: n}})
	s.pass(0)
}

func (s *site) wake() {
	s.Poke(address)
	s.pass(0)
}

func (s *site) rotate() {
	s.Do(context.Background(), address, loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(false) }})
	s.pass(0)
}

func (s *site) view() loop.View { return s.Views()[0] }

func (s *site) pair() query.Keypair { return *s.view().Output.(*resource.Value).Answer.Certificate }

func (s *site) leaf() *x509.Certificate {
	chain, err := pki.Decode([]byte(s.pair().Cert))
	must.NoError(s.t, err)
	return chain[0]
}

func TestReuseKeyKeepsTheKeyUntilItsTypeChanges(t *testing.T) {
	s := newSite(t, nil)
	s.spec.ReuseKey = true
	s.load()
	first := s.pair()
	s.pass(41 * time.Minute)
	must.NotEq(t, first.Cert, s.pair().Cert)
	must.Eq(t, first.Key, s.pair().Key)

	s.spec.KeyType = jobspec.Ed25519
	s.load()
	must.Eq(t, x509.Ed25519, s.leaf().PublicKeyAlgorithm)
}

func TestValidLeafStaysAndItsRootsMoveOnUntilThereIsANewOne(t *testing.T) {
	for name, refuse := range map[string]func(*site){
		"pending": func(s *site) { s.issuer.answer = signer.Pending{} },
		"error":   func(s *site) { s.issuer.err = errors.New("down") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, nil)
			old := s.pair()
			refuse(s)
			s.rotate()
			s.Do(t.Context(), signer.Address("ca"), loop.Call{Before: func(loop.Node) error { return s.issuer.Node.(resource.Rotator).Rotate(false) }})
			s.pass(0)
			must.True(t, s.view().Err != nil || len(s.view().Waiting) > 0)
			must.Eq(t, old.Cert+old.Key, s.pair().Cert+s.pair().Key)
			roots, err := pki.Decode([]byte(s.pair().CA))
			must.NoError(t, err)
			must.SliceLen(t, 2, roots)

			// The rotation that was asked for is still owed.
			s.issuer.answer, s.issuer.err = nil, nil
			s.wake()
			s.pass(time.Minute)
			must.NoError(t, s.view().Err)
			must.NotEq(t, old.Cert, s.pair().Cert)
		})
	}
}
