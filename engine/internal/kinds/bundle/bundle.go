// Package bundle is the ca_bundle blocks: the roots of signers and files, in one file.
package bundle

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// extras is the last good content of the block's files, so that a bad one does
// not hold up a signer's rotation.
type extras struct {
	PEM []byte `json:"pem,omitempty"`
}

type node struct {
	resource.Output[extras]
	spec *jobspec.CABundle
}

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	return n.Sync(p, func() loop.Result { return n.update(p) })
}

func (n *node) update(p *loop.Pass) loop.Result {
	current, meta := n.Current()
	certs, marks, result := n.readFiles(p)
	if result.Err != nil || result.Waiting != nil {
		if current.Version == 0 {
			return result
		}
		certs, _ = pki.Decode(meta.PEM) // none, if the files are new to the block
	}
	trust, blocked := signer.ReadTrust(p, n.spec.Signers)
	if blocked != nil {
		return *blocked
	}
	roots := pki.Bundle(slices.Concat(trust.Roots, certs))
	u := resource.Update[extras]{
		Content: resource.Content{
			Files:     taskdir.Files{List: []taskdir.File{n.Task.Public(n.spec.Destination, pki.Encode(roots...))}},
			ExpiresAt: trust.ExpiresAt,
			Marks:     append(marks, trust.Marks...),
		},
		Meta: extras{pki.Encode(certs...)},
		Type: event.Updated, Verb: "updated", Why: event.InputChanged.Because("its roots changed").List(),
		Quiet: pki.OnlyExpiredLeft(current.File(n.spec.Destination), roots, n.Env.Now()),
	}
	if current.Version == 0 {
		u.Verb, u.Why = "created", nil
	}
	if err := n.Commit(u); err != nil {
		return loop.Result{Err: err}
	}
	return result
}

func (n *node) readFiles(p *loop.Pass) (certs []*x509.Certificate, marks []resource.Mark, result loop.Result) {
	for _, path := range n.spec.Files {
		in := file.Named(n.Env, p, n.Task, path)
		if blocked := resource.Missing(in); blocked != nil {
			result = *blocked
			continue
		}
		found, err := pki.Decode(in.Value.Answer.Text)
		if err != nil {
			result = loop.Result{Err: fmt.Errorf("%s: %w", path, err)}
		}
		certs, marks = append(certs, found...), append(marks, in.Value.Marks...)
	}
	return certs, marks, result
}
