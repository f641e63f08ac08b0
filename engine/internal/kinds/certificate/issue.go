package certificate

import (
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// maxCommonName is the bound that RFC 5280 sets.
const maxCommonName = 64

// request is the part of a block that a leaf attests. A leaf is issued again when
// it changes, so the order of names and the ttl are left out.
type request struct {
	Signer     string          `json:"signer"`
	CommonName string          `json:"common_name,omitempty"`
	Names      []string        `json:"names,omitempty"` // host names and addresses
	URIs       []string        `json:"uris,omitempty"`
	Server     bool            `json:"server,omitempty"`
	Client     bool            `json:"client,omitempty"`
	KeyType    jobspec.KeyType `json:"key_type"`
}

func (r request) equal(o request) bool {
	return r.Signer == o.Signer && r.CommonName == o.CommonName && r.Server == o.Server && r.Client == o.Client &&
		r.KeyType == o.KeyType && slices.Equal(r.Names, o.Names) && slices.Equal(r.URIs, o.URIs)
}

func (n *node) request(fileNames []string) request {
	s := n.spec
	names := slices.Concat(s.DNSNames, fileNames)
	for _, ip := range s.IPAddresses {
		names = append(names, ip.String())
	}
	return request{
		Signer: s.Signer, CommonName: s.CommonName, Server: s.Server, Client: s.Client, KeyType: s.KeyType,
		Names: sortedSet(names), URIs: sortedSet(s.URIs),
	}
}

func sortedSet(s []string) []string { return slices.Compact(slices.Sorted(slices.Values(s))) }

// issue makes a key and its leaf, which ends no later than its signer does.
func (n *node) issue(want request, ca *signer.Authority, now time.Time) (query.Keypair, issuance, error) {
	private, err := n.Env.NewKey(want.KeyType)
	if err != nil {
		return query.Keypair{}, issuance{}, err
	}
	template, err := n.template(want)
	if err != nil {
		return query.Keypair{}, issuance{}, err
	}
	if _, isRSA := private.(*rsa.PrivateKey); isRSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	active := ca.Ring.Active
	template.NotBefore, template.NotAfter = pki.Validity(now, n.spec.TTL)
	template.NotAfter = resource.Earliest(template.NotAfter, active.NotAfter)
	if template.NotBefore.Before(active.NotBefore) {
		template.NotBefore = active.NotBefore
	}
	leaf, err := pki.Sign(template, private.Public(), ca.Certificate, ca.Private)
	if err != nil {
		return query.Keypair{}, issuance{}, err
	}
	key, err := pki.EncodeKey(private)

	// A leaf that was cut short is renewed as far through the life that it got.
	period := min(n.spec.RenewAfter, resource.Scale(leaf.NotAfter.Sub(now), float64(n.spec.RenewAfter)/float64(n.spec.TTL)))
	pair := query.Keypair{Cert: string(pki.Encode(leaf)) + string(pki.Encode(ca.Intermediates...)), Key: string(key)}
	return pair, issuance{
		Request: want, KeyID: active.ID, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
		From: n.Task.PeriodStart(now, period), Period: period,
	}, err
}

func (n *node) template(want request) (*x509.Certificate, error) {
	c := &x509.Certificate{Subject: pkix.Name{CommonName: n.commonName(want)}, KeyUsage: x509.KeyUsageDigitalSignature}
	if want.Server {
		c.ExtKeyUsage = append(c.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if want.Client {
		c.ExtKeyUsage = append(c.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, name := range want.Names {
		if ip, err := netip.ParseAddr(name); err == nil {
			c.IPAddresses = append(c.IPAddresses, ip.AsSlice())
		} else {
			c.DNSNames = append(c.DNSNames, name)
		}
	}
	for _, text := range want.URIs {
		uri, err := url.Parse(text)
		if err != nil {
			return nil, err
		}
		c.URIs = append(c.URIs, uri)
	}
	return c, nil
}

// commonName defaults to the first host name, or else to the task's name.
func (n *node) commonName(want request) string {
	if want.CommonName != "" {
		return want.CommonName
	}
	for _, name := range slices.Concat(n.spec.DNSNames, want.Names) {
		if len(name) <= maxCommonName {
			return name
		}
	}
	name := []rune(n.Task.Spec.Name)
	return string(name[:min(len(name), maxCommonName)])
}
