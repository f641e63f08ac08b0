package template

import (
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// leases returns the marks of the Vault tokens and leases that are still as they were read.
// Those are all that a template which renders once holds: they must not be revoked under
// its task, while no rotation of a key could wait for it.
func (r *reader) leases(was []read) (marks []resource.Mark) {
	for _, old := range was {
		v := r.inputs[old.Query].Value
		if v == nil || v.Version != old.Version {
			continue
		}
		for _, m := range v.Marks {
			// The subject of a key is a signer or an issuer, whose output is no Value.
			if m.Role == resource.Uses && loop.Observe[resource.Value](r.pass, m.Subject).Value != nil {
				marks = resource.MergeMarks(marks, []resource.Mark{m})
			}
		}
	}
	return marks
}

// revokedAt returns when a subject of the marks gave up its credential, or zero.
func revokedAt(p *loop.Pass, marks []resource.Mark) (at time.Time) {
	for _, m := range marks {
		if v := loop.Observe[resource.Value](p, m.Subject).Value; v != nil && v.Revoked {
			at = resource.Earliest(at, v.ExpiresAt)
		}
	}
	return at
}
