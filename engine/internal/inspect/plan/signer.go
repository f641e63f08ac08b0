package plan

import (
	"context"
	"crypto/x509"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// offlineCA returns an outside signer that is asked nothing.
func offlineCA(ca signer.CA) signer.CA {
	if private, ok := ca.(signer.PrivateCA); ok {
		return unaskedPrivateCA{unaskedCA{ca}, private}
	}
	return unaskedCA{ca}
}

type unaskedCA struct{ signer.CA }

func (unaskedCA) Sign(context.Context, *signer.Order) (signer.Answer, error) {
	return nil, resource.ErrNotAsked
}

func (unaskedCA) Advise(context.Context, signer.Leaf) (signer.Advice, error) {
	return signer.Advice{}, resource.ErrNotAsked
}

func (unaskedCA) Abandon(context.Context, *signer.Order) error { return nil }
func (unaskedCA) Revoke(context.Context, signer.Leaf) error    { return nil }

type unaskedPrivateCA struct {
	unaskedCA
	private signer.PrivateCA
}

func (unaskedPrivateCA) Chain(context.Context) ([]*x509.Certificate, error) {
	return nil, resource.ErrNotAsked
}

func (c unaskedPrivateCA) Login(p *loop.Pass, t *resource.Task) (signer.Login, *loop.Result) {
	return c.private.Login(p, t)
}

func (unaskedPrivateCA) LoginByHand(string) []byte { return nil }
