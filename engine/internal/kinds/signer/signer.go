// Package signer is the certificate authorities: generated and rotated here, or
// read from the user's files or from an outside signer and moved to in the same order.
package signer

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the kind of a signer's node, whose output is an [Authority].
const Kind = keyring.SignerKind

// Address returns the address of the signer with a name.
func Address(name string) loop.Address { return loop.NewAddress(Kind, name) }

type node struct {
	keyring.Manager
	spec   *jobspec.Signer
	output *Authority

	// lastFile is the CA that the user's files held when they were last read, and
	// edited says that they have changed while this node watched.
	lastFile string
	edited   bool
}

// New returns a signer's node.
func New(env *resource.Env, spec *jobspec.Signer) loop.Spec {
	n := &node{spec: spec}
	n.Env, n.Address, n.Key = env, Address(spec.Name), shared.Signers+spec.Name
	if spec.CertFile != "" {
		n.Spec, n.RenewShare = "a CA from files", 1
	} else {
		n.Spec = fmt.Sprintf("%s with ttl %s, renewed after %s", spec.KeyType, spec.TTL, spec.RenewAfter)
		n.RenewShare = float64(spec.RenewAfter) / float64(spec.TTL)
	}
	return loop.Spec{Address: n.Address, Kind: Kind, Node: n}
}

func (n *node) Rotate(revoke bool) error {
	if n.spec.CertFile != "" && !revoke {
		return fmt.Errorf("%s comes from %s; replace that file to rotate it", n.Address, n.spec.CertFile)
	}
	return n.Manager.Rotate(revoke)
}

// Inherit implements [loop.Heir].
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok && n.spec.CertFile != "" {
		n.lastFile, n.edited = old.lastFile, old.edited
	}
}

func (n *node) Drop(ctx context.Context) {
	n.Env.Watch(n.Address)
	n.Manager.Drop(ctx)
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	source := keyring.KeySource{New: n.generate, Wants: func(r keyring.Ring) event.Cause {
		if newest(r).Imported {
			return event.Edited.Because("it no longer comes from files")
		}
		return event.Cause{}
	}}
	var fileErr error
	if n.spec.CertFile != "" {
		source, fileErr = n.fromFiles()
	}

	ring, result := n.Sync(ctx, p, source)
	if fileErr == nil && slices.Contains(ring.Banned, n.lastFile) {
		fileErr = fmt.Errorf("the CA in %s is revoked; put a new one in cert_file and key_file", n.spec.CertFile)
	}
	if fileErr != nil {
		result.Err, result.Passive = fileErr, false
	}
	if ring.Active == nil {
		return result
	}
	if n.output == nil || !ring.SameKeys(n.output.Ring) || !n.BehindSince().Equal(n.output.BehindSince) {
		output, err := newAuthority(n.Address, ring, n.Phase)
		if err != nil {
			return loop.Result{Err: errors.Join(result.Err, err)}
		}
		n.output, output.BehindSince, output.Notice = output, n.BehindSince(), n.Notice(ring)
	}
	result.Output = n.output
	return result
}

func newest(r keyring.Ring) *keyring.Key {
	if r.Next != nil {
		return r.Next
	}
	return r.Active
}

// generate makes a root. Each generation has a subject of its own, because some
// verifiers pick an issuer by name alone.
func (n *node) generate(now time.Time) (keyring.Key, error) {
	private, err := n.Env.NewKey(n.spec.KeyType)
	if err != nil {
		return keyring.Key{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{
			Organization: []string{"reconcile"},
			CommonName:   fmt.Sprintf("%.50s %.8s", n.spec.Name, n.Env.Random.UUID()),
		},
		IsCA:           true,
		MaxPathLenZero: true,
		KeyUsage:       x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	template.NotBefore, template.NotAfter = pki.Validity(now, n.spec.TTL)
	cert, err := pki.Sign(template, private.Public(), template, private)
	if err != nil {
		return keyring.Key{}, err
	}
	return newKey([]*x509.Certificate{cert}, private, now)
}
