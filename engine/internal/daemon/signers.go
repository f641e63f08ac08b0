package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/order"
	"github.com/reconcile/reconcile/engine/internal/loop"
)

// handleSigners serves the calls that use a signer for something other than a task.
func (r *runner) handleSigners(mux *http.ServeMux) {
	control.Bundle.Handle(mux, func(_ context.Context, name string) (api.Bundle, error) {
		ca, err := r.signerNamed(name)
		if err != nil {
			return api.Bundle{}, r.redactor.Load().Err(err)
		}
		bundle := api.Bundle{Signer: string(ca.Address)}
		for _, root := range ca.Roots() {
			bundle.Roots = append(bundle.Roots, certificate.Summary(root))
		}
		return bundle, nil
	})
	control.Issue.Handle(mux, func(ctx context.Context, q api.IssueRequest) (issued api.Issued, err error) {
		ca, err := r.signerNamed(q.Signer)
		if err == nil {
			issued, err = certificate.IssueByHand(ctx, r.env, ca, q)
			r.graph.Loop.Poke(ca.Address)
		}
		return issued, r.redactor.Load().Err(err)
	})
}

// signerNamed returns a signer that has roots. With no name it is the only one, or else "default".
func (r *runner) signerNamed(name string) (*signer.Authority, error) {
	views, public := map[string]loop.View{}, map[string]bool{}
	for _, v := range r.graph.Loop.Views() {
		if ca, _ := v.Output.(*signer.Authority); ca != nil && ca.Ring.Active == nil {
			public[v.Address.Parts().Name] = true
		} else if v.Kind == signer.Kind {
			views[v.Address.Parts().Name] = v
		}
	}
	names, asked := slices.Sorted(maps.Keys(views)), name != ""
	if name = strings.TrimPrefix(name, signer.Kind+"."); !asked {
		if name = "default"; len(names) == 1 {
			name = names[0]
		}
	}
	v, found := views[name]
	switch ca, _ := v.Output.(*signer.Authority); {
	case ca != nil:
		return ca, nil
	case v.Err != nil:
		return nil, fmt.Errorf("%s is not ready: %w", v.Address, v.Err)
	case found:
		return nil, fmt.Errorf("%s is not ready yet", v.Address)
	case public[name]:
		return nil, fmt.Errorf("%s publishes no roots, and signs only for tasks", signer.Address(name))
	case len(names) == 0:
		return nil, errors.New("the running jobs have no signer that publishes its roots")
	case !asked:
		return nil, fmt.Errorf("name a signer: %s", strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("the running jobs have no signer %q; they have %s", name, strings.Join(names, ", "))
}

// revoke has the certificates that an address stands for revoked and replaced. It notes
// all their leaves first, so that it does not revoke the replacement of one that they share.
func (r *runner) revoke(ctx context.Context, c api.Command) ([]api.Outcome, error) {
	targets, err := r.toRotate(c.Address)
	if err != nil && !errors.Is(err, errNoCredential) {
		return nil, err
	}
	targets = slices.DeleteFunc(targets, func(a loop.Address) bool { return r.graph.Loop.Kind(a) != api.CertificateKind })
	if len(targets) == 0 {
		return nil, fmt.Errorf("%q has no certificate to revoke; for a signer or an issuer key, use `reconcile rotate --revoke`", c.Address)
	}
	leaves, answers := make([]order.Leaf, len(targets)), make([]<-chan error, len(targets))
	for i, a := range targets {
		answers[i] = r.graph.Loop.Do(ctx, a, loop.Call{
			Before: func(n loop.Node) (err error) {
				leaves[i], err = certificate.Revocable(n)
				return err
			},
			After: func(error) error { return nil },
		})
	}
	outcomes, byOrder := make([]api.Outcome, len(targets)), map[string][]order.Leaf{}
	for i, answer := range answers {
		if outcomes[i] = outcomeOf(targets[i], <-answer); outcomes[i].Result == api.Accepted {
			byOrder[leaves[i].Order] = append(byOrder[leaves[i].Order], leaves[i])
		}
	}
	revocations := map[string]<-chan error{}
	for id, leaves := range byOrder {
		revocations[id] = r.graph.Loop.Do(ctx, order.Address(id), order.Revocation(ctx, leaves))
	}
	for id, answer := range revocations {
		err := <-answer
		for i := range targets {
			if leaves[i].Order != id {
				continue
			}
			outcomes[i] = outcomeOf(targets[i], err)
			if _, owed := errors.AsType[order.OwedError](err); owed {
				outcomes[i].Result = api.PutOff
			}
		}
	}
	return outcomes, nil
}
