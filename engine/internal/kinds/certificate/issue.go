package certificate

import (
	"crypto"
	"errors"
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

// order is a request that has yet to give a stored leaf. Its key stays the same, so that
// an issuer need not start again each time that it is asked.
type order struct {
	request request
	key     crypto.Signer
}

// backoff is an issuer's word, given at since, that it is not to be asked before until.
type backoff struct {
	signer       string
	since, until time.Time
}

// holds is false once the clock has been set back, as until may then be far off.
func (b backoff) holds(signer string, now time.Time) bool {
	return b.signer == signer && !resource.Elapsed(now, b.since, b.until.Sub(b.since))
}

// minBackoff paces an issuer that names a time which has come already.
const minBackoff = time.Second

// issue asks for a leaf. If there is none for now, the result says why.
func (n *node) issue(want request, ca loop.Input[signer.Authority], now time.Time) (query.Keypair, issuance, *loop.Result) {
	var result loop.Result
	switch answer, err := n.ask(want, ca.Value.Issuer, now); answer := answer.(type) {
	case signer.Issued:
		pair, meta, err := n.accept(answer, now)
		if err == nil {
			return pair, meta, nil
		}
		n.order, result.Err = order{}, fmt.Errorf("issuing: %w", err)
	case signer.Pending:
		result = resource.Blocked(ca)
	case signer.NotBefore:
		result.WakeAt = answer.Time
		result.Waiting = []string{fmt.Sprintf("%s, which is not to be asked before %s", ca.Address, answer.Time.UTC().Format(time.RFC3339))}
	default:
		result.Err = fmt.Errorf("issuing: %w", err)
	}
	return query.Keypair{}, issuance{}, &result
}

// ask puts the order to the issuer, unless that has said to wait. Neither an edit nor a
// rotation by hand cuts such a wait short. The answer is nil with an error.
func (n *node) ask(want request, issuer signer.Issuer, now time.Time) (signer.Answer, error) {
	if n.backoff.holds(want.Signer, now) {
		return signer.NotBefore{Time: n.backoff.until}, nil
	}
	if n.order.key == nil || !n.order.request.equal(want) {
		key, err := n.Env.NewKey(want.KeyType)
		if err != nil {
			return nil, err
		}
		n.order = order{want, key}
	}
	answer, err := issuer.Issue(signer.Request{
		Requester: n.Address, Key: n.order.key, Now: now, TTL: n.spec.TTL,
		CommonName: n.commonName(want), Names: want.Names, URIs: want.URIs, Server: want.Server, Client: want.Client,
	})
	if err != nil {
		return nil, err
	}
	if wait, ok := answer.(signer.NotBefore); ok {
		n.backoff = backoff{want.Signer, now, now.Add(max(wait.Time.Sub(now), minBackoff))}
		return signer.NotBefore{Time: n.backoff.until}, nil
	}
	return answer, nil
}

// accept checks that a chain can take the place of the stored one.
func (n *node) accept(issued signer.Issued, now time.Time) (query.Keypair, issuance, error) {
	if len(issued.Chain) == 0 || !pki.IsFor(issued.Chain[0], n.order.key) {
		return query.Keypair{}, issuance{}, errors.New("the signer gave no certificate for the key that it was asked about")
	}
	leaf := issued.Chain[0]
	if now.Before(leaf.NotBefore) || !now.Before(leaf.NotAfter) {
		return query.Keypair{}, issuance{}, errors.New("the signer gave a certificate that is not valid now; check its clock and this host's")
	}
	key, err := pki.EncodeKey(n.order.key)

	// A leaf that was cut short is renewed as far through the life that it got.
	period := min(n.spec.RenewAfter, resource.Scale(leaf.NotAfter.Sub(now), float64(n.spec.RenewAfter)/float64(n.spec.TTL)))
	return query.Keypair{Cert: string(pki.Encode(issued.Chain...)), Key: string(key)}, issuance{
		Request: n.order.request, KeyID: issued.KeyID, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
		From: n.Task.PeriodStart(now, period), Period: period,
	}, err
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
