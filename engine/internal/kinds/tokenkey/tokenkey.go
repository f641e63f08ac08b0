// Package tokenkey is the keys that sign identities, one ring for each algorithm
// in use, and the documents through which others verify the tokens.
package tokenkey

import (
	"context"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the kind of an issuer's node, whose output is [Keys].
const Kind = keyring.IssuerKind

// Address returns the address of the issuer for an algorithm.
func Address(alg jobspec.Algorithm) loop.Address { return loop.NewAddress(Kind, string(alg)) }

// Keys is an issuer, ready to use.
type Keys struct {
	Ring   keyring.Ring
	Signer jose.Signer

	// Notice is as [keyring.Manager.Notice].
	Notice time.Duration

	phase func() string
}

// Describe implements [resource.Describer].
func (k *Keys) Describe() resource.Description {
	return resource.Description{IssuedAt: k.Ring.Active.CreatedAt, ExpiresAt: k.Ring.Active.NotAfter, Step: k.phase()}
}

type node struct {
	keyring.Manager
	algorithm jobspec.Algorithm
	keyTTL    time.Duration
	output    *Keys
}

// New returns an issuer's node. A key signs for up to keyTTL, and stays published
// until a token of longestToken that it signed last has expired.
func New(env *resource.Env, alg jobspec.Algorithm, keyTTL, longestToken time.Duration) loop.Spec {
	n := &node{algorithm: alg, keyTTL: keyTTL}
	n.Env, n.Address, n.Key = env, Address(alg), shared.Issuers+string(alg)
	// The margin is for a token that was being signed at the moment of the switch.
	n.RenewShare, n.Retain = 2.0/3, longestToken+2*time.Second
	return loop.Spec{Address: n.Address, Kind: Kind, Node: n}
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	ring, result := n.Sync(ctx, p, keyring.KeySource{New: n.generate})
	if ring.Active == nil {
		return result
	}
	if n.output == nil || !ring.SameKeys(n.output.Ring) {
		signer, err := n.signerFor(*ring.Active)
		if err != nil {
			return loop.Result{Err: fmt.Errorf("stored key %s: %w", ring.Active.ID, err)}
		}
		n.output = &Keys{Ring: ring, Signer: signer, Notice: n.Notice(ring), phase: n.Phase}
	}
	result.Output = n.output
	return result
}

func (n *node) signerFor(key keyring.Key) (jose.Signer, error) {
	private, err := pki.DecodeKey(key.Private)
	if err != nil {
		return nil, err
	}
	return jose.NewSigner(
		jose.SigningKey{Algorithm: jose.SignatureAlgorithm(n.algorithm), Key: jose.JSONWebKey{Key: private, KeyID: key.ID}},
		(&jose.SignerOptions{}).WithType("JWT"))
}

func (n *node) generate(now time.Time) (keyring.Key, error) {
	keyType := jobspec.ECDSAP256
	if n.algorithm == jobspec.RS256 {
		keyType = jobspec.RSA2048
	}
	private, err := n.Env.NewKey(keyType)
	if err != nil {
		return keyring.Key{}, err
	}
	jwk := jose.JSONWebKey{Key: private.Public(), KeyID: n.Env.Random.UUID(), Algorithm: string(n.algorithm), Use: "sig"}

	// A JWK has no start, so setting the clock back does not unseat it.
	key := keyring.Key{ID: jwk.KeyID, Anchor: jwk.KeyID, CreatedAt: now, NotAfter: now.Add(n.keyTTL)}
	if key.Public, err = jwk.MarshalJSON(); err != nil {
		return keyring.Key{}, err
	}
	key.Private, err = pki.EncodeKey(private)
	return key, err
}

// Facts implements [resource.Public].
func (k *Keys) Facts() []resource.Fact {
	all := []resource.Fact{{Name: "Signing key", Value: k.Ring.Active.ID}}
	for _, key := range k.Ring.Keys() {
		all = append(all, resource.Fact{Name: "Published key", Value: key.ID})
	}
	return all
}
