package signer

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// Authority is a signer, ready to use.
type Authority struct {
	Address loop.Address
	Ring    keyring.Ring

	// Issuer signs with the key in use, unless Outside is set.
	Issuer  Issuer
	Outside *Outside

	// BehindSince is set while this host catches up with the others. Leaves that can
	// wait do so, and so bundles come first.
	BehindSince time.Time

	// Notice is as [keyring.Manager.Notice], or zero for an outside signer.
	Notice time.Duration

	roots []*x509.Certificate
	phase func() string
}

func newAuthority(address loop.Address, ring keyring.Ring, phase func() string) (*Authority, error) {
	a := &Authority{Address: address, Ring: ring, phase: phase}
	issuer := &localIssuer{key: *ring.Active}
	for _, key := range ring.Keys() {
		chain, err := pki.Decode(key.Public)
		if err != nil {
			return nil, fmt.Errorf("stored key %s: %w", key.ID, err)
		}
		a.roots = append(a.roots, chain[len(chain)-1])
		if key.ID == ring.Active.ID {
			issuer.certificate = chain[0]
			issuer.intermediates = slices.DeleteFunc(chain, pki.SelfSigned)
		}
	}
	var err error
	// An outside signer's root has no private half.
	if a.Issuer = issuer; ring.Active.Private != nil {
		issuer.private, err = pki.DecodeKey(ring.Active.Private)
	}
	return a, err
}

// Describe implements [resource.Describer].
func (a *Authority) Describe() (d resource.Description) {
	if active := a.Ring.Active; active != nil {
		d = resource.Description{IssuedAt: active.CreatedAt, ExpiresAt: active.NotAfter, Step: a.phase()}
	}
	if a.Outside != nil {
		a.Outside.describe(&d)
	}
	return d
}

// Roots returns what a bundle holds of the signer. A public CA has none.
func (a *Authority) Roots() []*x509.Certificate { return pki.Bundle(a.roots) }

// Trust is the roots of some signers.
type Trust struct {
	Roots []*x509.Certificate
	Marks []resource.Mark

	// ExpiresAt is when the first of the signers has no valid root left.
	ExpiresAt time.Time
}

// ReadTrust reads the signers with the given names. If one is not ready, the
// result says why.
func ReadTrust(p *loop.Pass, names []string) (Trust, *loop.Result) {
	var t Trust
	for _, name := range names {
		in := loop.Read[Authority](p, Address(name))
		if in.Value == nil {
			blocked := resource.Blocked(in)
			return Trust{}, &blocked
		}
		t.Roots = append(t.Roots, in.Value.roots...)
		var end time.Time
		for _, key := range in.Value.Ring.Keys() {
			t.Marks = append(t.Marks, resource.Mark{Subject: in.Address, Role: resource.Trusts, ID: key.ID})
			if key.NotAfter.After(end) {
				end = key.NotAfter
			}
		}
		t.ExpiresAt = resource.Earliest(t.ExpiresAt, end)
	}
	t.Roots = pki.Bundle(t.Roots)
	return t, nil
}

// newKey wraps a chain, which runs from the signing certificate to its anchor.
func newKey(chain []*x509.Certificate, private crypto.Signer, now time.Time) (keyring.Key, error) {
	key := publicKey(chain, now)
	var err error
	key.Private, err = pki.EncodeKey(private)
	return key, err
}

func publicKey(chain []*x509.Certificate, now time.Time) keyring.Key {
	key := keyring.Key{Public: pki.Encode(chain...), Anchor: pki.Fingerprint(chain[len(chain)-1].Raw), CreatedAt: now}
	key.ID = pki.Fingerprint(key.Public)
	for _, c := range chain {
		key.NotAfter = resource.Earliest(key.NotAfter, c.NotAfter)
		if c.NotBefore.After(key.NotBefore) {
			key.NotBefore = c.NotBefore
		}
	}
	return key
}
