package certificate

import (
	"cmp"
	"crypto"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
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

// keyToReuse returns the key in use, in PEM, if the next leaf is to have it too.
func (n *node) keyToReuse(want request) string {
	current, had := n.Current()
	has := had.Request.KeyType
	if had.Leaf != nil && n.spec.Stated.KeyType {
		has = cmp.Or(had.Leaf.KeyType, has)
	}
	if n.spec.ReuseKey && current.Version != 0 && has == want.KeyType {
		return current.Answer.Certificate.Key
	}
	return ""
}

func (n *node) nextKey(want request) (crypto.Signer, error) {
	if key := n.keyToReuse(want); key != "" {
		return pki.DecodeKey([]byte(key))
	}
	return n.Env.NewKey(want.KeyType)
}

// issue asks a signer of this host for a leaf.
func (n *node) issue(want request, ca loop.Input[signer.Authority], now time.Time) outcome {
	failed := func(err error) outcome { return outcome{result: loop.Result{Err: fmt.Errorf("issuing: %w", err)}} }
	key, err := n.nextKey(want)
	if err != nil {
		return failed(err)
	}
	answer, err := ca.Value.Issuer.Issue(signer.Request{
		Key: key, Now: now, TTL: n.spec.TTL,
		CommonName: n.commonName(want), Names: want.Names, URIs: want.URIs, Server: want.Server, Client: want.Client,
	})
	if err != nil {
		return failed(err)
	}
	issued, ok := answer.(signer.Issued)
	if !ok {
		return outcome{result: resource.Blocked(ca)}
	}
	encoded, err := pki.EncodeKey(key)
	if err != nil {
		return failed(err)
	}

	// A leaf that was cut short is renewed as far through the life that it got.
	leaf := issued.Chain[0]
	period := min(n.spec.RenewAfter, resource.Scale(leaf.NotAfter.Sub(now), float64(n.spec.RenewAfter)/float64(n.spec.TTL)))
	return outcome{
		pair: query.Keypair{Cert: string(pki.Encode(issued.Chain...)), Key: string(encoded)}, issuedAt: now, current: true,
		issued: &issuance{
			Request: want, KeyID: issued.KeyID, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
			From: n.Task.PeriodStart(now, period), Period: period,
		},
	}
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
