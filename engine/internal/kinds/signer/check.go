package signer

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// maxSkew is how far ahead a CA's clock may be. Its leaf is put to use once it is valid here.
const maxSkew = time.Hour

// CSR returns the request in DER, as a CA takes it. It asks for no usage.
func (r Request) CSR() ([]byte, error) {
	c, err := r.template()
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: c.Subject, DNSNames: c.DNSNames, IPAddresses: c.IPAddresses, URIs: c.URIs,
	}, r.Key)
}

// Check says what is wrong with the chain that an outside signer gave for a request. A
// leaf may have more names and usages than were asked for, and any subject.
func (a *Authority) Check(r Request, chain []*x509.Certificate, now time.Time) error {
	err := r.check(chain, now)
	if err == nil && a.Withdrawn(chain) {
		err = errors.New("its root has been revoked")
	}
	if err != nil {
		return fmt.Errorf("the CA gave a certificate that cannot be used: %w", err)
	}
	return nil
}

func (r Request) check(chain []*x509.Certificate, now time.Time) error {
	if len(chain) == 0 {
		return errors.New("it is empty")
	}
	leaf := chain[0]
	switch {
	case !pki.IsFor(leaf, r.Key):
		return errors.New("it is for another key")
	case leaf.IsCA:
		return errors.New("it is that of a CA")
	case len(chain) == 1:
		return errors.New("it comes without its issuer")
	case r.Server && !allows(leaf, x509.ExtKeyUsageServerAuth):
		return errors.New("it lacks the server usage")
	case r.Client && !allows(leaf, x509.ExtKeyUsageClientAuth):
		return errors.New("it lacks the client usage")
	}
	if err := r.checkNames(leaf); err != nil {
		return err
	}
	for i, c := range chain {
		switch {
		case i > 0 && !pki.Issued(c, chain[i-1]):
			return fmt.Errorf("its chain is out of order: certificate %d did not issue certificate %d", i+1, i)
		case !now.Before(c.NotAfter), c.NotBefore.After(now.Add(maxSkew)), !c.NotBefore.Before(c.NotAfter):
			return fmt.Errorf("certificate %d of its chain is not valid now; check the CA's clock and this host's", i+1)
		}
	}
	return nil
}

func allows(c *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(c.ExtKeyUsage)+len(c.UnknownExtKeyUsage) == 0 || slices.Contains(c.ExtKeyUsage, usage) || slices.Contains(c.ExtKeyUsage, x509.ExtKeyUsageAny)
}

func (r Request) checkNames(leaf *x509.Certificate) error {
	asked, err := r.template()
	if err != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(leaf.DNSNames, func(got string) bool { return strings.EqualFold(got, name) }) ||
			slices.ContainsFunc(leaf.IPAddresses, net.ParseIP(name).Equal)
	}
	for _, name := range r.Names {
		if !has(name) {
			return fmt.Errorf("it lacks the name %s", name)
		}
	}
	for _, uri := range asked.URIs {
		if !slices.ContainsFunc(leaf.URIs, func(got *url.URL) bool { return got.String() == uri.String() }) {
			return fmt.Errorf("it lacks the URI %s", uri)
		}
	}
	if name := r.CommonName; name != "" && !strings.EqualFold(leaf.Subject.CommonName, name) && !has(name) {
		return fmt.Errorf("it lacks the common name %s", name)
	}
	return nil
}
