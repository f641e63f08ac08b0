package certificate

import (
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

func facts(v *resource.Value) []resource.Fact {
	if v.Answer.Certificate == nil {
		return nil
	}
	chain, err := pki.Decode([]byte(v.Answer.Certificate.Cert))
	if err != nil {
		return nil
	}
	return resource.CertificateFacts(chain[0])
}
