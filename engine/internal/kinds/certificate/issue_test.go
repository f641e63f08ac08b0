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
	asked  []signer.Request
}

func (s *standIn) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	result := s.Node.Reconcile(ctx, p)
	authority := *result.Output.(*signer.Authority)
	s.real, authority.Issuer, result.Output = authority.Issuer, s, &authority
	return result
}

func (s *standIn) Issue(r signer.Request) (signer.Answer, error) {
	if s.asked = append(s.asked, r); s.answer != nil || s.err != nil {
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

func TestPendingOrderKeepsItsKeyUntilItIsIssued(t *testing.T) {
	s := newSite(t, signer.Pending{})
	must.Nil(t, s.view().Output)
	must.Eq(t, []string{"signer.ca"}, s.view().Waiting)
	first, asked := s.issuer.asked[0], len(s.issuer.asked)
	must.Eq(t, address, first.Requester)
	s.pass(time.Hour)
	must.SliceLen(t, asked, s.issuer.asked)

	s.load()
	s.issuer.answer = nil
	s.wake()
	must.True(t, pki.IsFor(s.leaf(), first.Key))
	must.SliceEmpty(t, s.view().Waiting)

	s.pass(41 * time.Minute)
	must.False(t, pki.IsFor(s.leaf(), first.Key))
}

func TestIssuerIsNotAskedBeforeTheTimeThatItNames(t *testing.T) {
	s := newSite(t, nil)
	old, until := s.pair(), s.now.Add(50*time.Minute)
	s.issuer.answer, s.issuer.asked = signer.NotBefore{Time: until}, nil
	s.pass(45 * time.Minute)
	must.Eq(t, []string{"signer.ca, which is not to be asked before 2030-01-01T00:50:00Z"}, s.view().Waiting)

	s.issuer.answer, s.spec.DNSNames = nil, []string{"b.test"}
	s.load()
	s.rotate()
	s.pass(5*time.Minute - time.Second)
	must.SliceLen(t, 1, s.issuer.asked)
	must.Eq(t, old, s.pair())
	must.True(t, s.view().Output.(*resource.Value).Outdated)

	s.pass(time.Second)
	must.Eq(t, []string{"b.test"}, s.leaf().DNSNames)
	must.False(t, s.view().Output.(*resource.Value).Outdated)
}

func TestIssuerThatNamesATimeInThePastIsPaced(t *testing.T) {
	s := newSite(t, signer.NotBefore{})
	s.pass(10 * time.Second)
	must.SliceLen(t, 11, s.issuer.asked)
}

func TestValidLeafStaysAndItsRootsMoveOnUntilThereIsANewOne(t *testing.T) {
	for name, refuse := range map[string]func(*site){
		"pending":     func(s *site) { s.issuer.answer = signer.Pending{} },
		"not before":  func(s *site) { s.issuer.answer = signer.NotBefore{Time: s.now.Add(time.Minute)} },
		"error":       func(s *site) { s.issuer.err = errors.New("down") },
		"no chain":    func(s *site) { s.issuer.answer = signer.Issued{} },
		"another key": func(s *site) { s.issuer.answer = signer.Issued{Chain: []*x509.Certificate{s.leaf()}} },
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

func TestLeafThatIsNotValidNowIsRefused(t *testing.T) {
	for _, skew := range []time.Duration{-2 * time.Minute, 10 * time.Minute} {
		s := newSite(t, signer.Pending{})
		s.pass(time.Hour)
		r := s.issuer.asked[0]
		r.Now, r.TTL = s.now.Add(skew), time.Minute
		s.issuer.answer, s.issuer.err = s.issuer.real.Issue(r)
		s.wake()
		must.ErrorContains(t, s.view().Err, "not valid now")
		must.Nil(t, s.view().Output)
	}
}
