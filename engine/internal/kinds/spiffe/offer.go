package spiffe

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/protobuf/proto"

	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// Call is one of the Workload API's calls that answer with a stream. Stores hold the names.
type Call string

// The calls.
const (
	X509SVID    Call = "FetchX509SVID"
	X509Bundles Call = "FetchX509Bundles"
	JWTBundles  Call = "FetchJWTBundles"
)

var calls = []Call{X509SVID, X509Bundles, JWTBundles}

// Message is one whole answer on a stream. It never changes.
type Message struct {
	// Bytes is its protobuf encoding, which is the same for the same content.
	Bytes []byte

	marks   []resource.Mark
	summary string
}

// offer is all that an endpoint serves at one time. It never changes.
type offer struct {
	id, domain string
	messages   map[Call]*Message
	bundles    map[string]*bundle // by trust domain, the task's own too
	expires    time.Time          // of the leaf

	signer   jose.Signer // nil while the issuer has no key
	tokenTTL time.Duration
}

func (s sources) same(o sources) bool {
	return s.leaf == o.leaf && s.ca == o.ca && s.keys == o.keys && maps.Equal(s.foreign, o.foreign)
}

func domainID(domain string) string { return "spiffe://" + domain }

func newOffer(spec *jobspec.SPIFFE, from sources) (*offer, error) {
	pair := from.leaf.Answer.Certificate
	chain, err := pki.Decode([]byte(pair.Cert))
	if err != nil {
		return nil, err
	}
	// After an edit, the ID is the old one until the signer has given a new leaf.
	o := &offer{messages: map[Call]*Message{}, bundles: map[string]*bundle{}, expires: from.leaf.ExpiresAt, tokenTTL: spec.JWTTTL}
	if o.id, o.domain, err = idOf(chain[0]); err != nil {
		return nil, fmt.Errorf("the certificate that its signer gave is no X509-SVID: %w", err)
	}
	own := &bundle{}
	if own.roots, err = pki.Decode([]byte(pair.CA)); err != nil {
		return nil, fmt.Errorf("the roots of its signer: %w", err)
	}
	maps.Copy(o.bundles, from.foreign)
	o.bundles[o.domain] = own
	if err := o.addX509(chain, pair.Key, from.leaf.Marks); err != nil {
		return nil, err
	}
	if from.keys == nil {
		return o, nil
	}
	own.refresh = refreshHint(from.keys.Notice)
	if from.ca != nil {
		own.refresh = min(own.refresh, refreshHint(from.ca.Notice))
	}
	return o, o.addJWT(from.keys)
}

// idOf returns the SPIFFE ID and the trust domain of a leaf, if it is an X509-SVID.
func idOf(leaf *x509.Certificate) (id, domain string, err error) {
	switch {
	case len(leaf.URIs) != 1:
		return "", "", fmt.Errorf("it has %d URIs, and must have one", len(leaf.URIs))
	case leaf.IsCA || leaf.KeyUsage&(x509.KeyUsageCertSign|x509.KeyUsageCRLSign) != 0:
		return "", "", errors.New("it is that of a CA")
	case leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0:
		return "", "", errors.New("its key usage lacks digitalSignature")
	}
	id = leaf.URIs[0].String()
	if domain, err = jobspec.TrustDomainOf(id); err != nil {
		return "", "", fmt.Errorf("its URI %w", err)
	}
	return id, domain, nil
}

func (o *offer) addX509(chain []*x509.Certificate, keyPEM string, marks []resource.Mark) error {
	key, _ := pem.Decode([]byte(keyPEM)) // as PKCS #8
	if key == nil {
		return errors.New("its stored key does not decode")
	}
	all := map[string][]byte{}
	for domain, b := range o.bundles {
		if len(b.roots) > 0 {
			all[domainID(domain)] = concatDER(b.roots)
		}
	}
	foreign := maps.Clone(all)
	delete(foreign, domainID(o.domain))
	svid := &workload.X509SVID{SpiffeId: o.id, X509Svid: concatDER(chain), X509SvidKey: key.Bytes, Bundle: all[domainID(o.domain)]}
	roots := o.summarise("root", func(b *bundle) int { return len(b.roots) })
	trusts := slices.DeleteFunc(slices.Clone(marks), func(m resource.Mark) bool { return m.Role != resource.Trusts })
	return errors.Join(
		o.add(X509SVID, &workload.X509SVIDResponse{Svids: []*workload.X509SVID{svid}, FederatedBundles: foreign}, marks,
			fmt.Sprintf("serial %X and %s", chain[0].SerialNumber.Bytes(), roots)),
		o.add(X509Bundles, &workload.X509BundlesResponse{Bundles: all}, trusts, roots))
}

func (o *offer) addJWT(keys *tokenkey.Keys) (err error) {
	var marks []resource.Mark
	own := o.bundles[o.domain]
	for _, key := range keys.Ring.Keys() {
		var public jose.JSONWebKey
		if err := public.UnmarshalJSON(key.Public); err != nil {
			return fmt.Errorf("stored key %s: %w", key.ID, err)
		}
		own.addKey(public)
		marks = append(marks, resource.Mark{Subject: tokenkey.Address(tokenkey.SVIDAlgorithm), Role: resource.Trusts, ID: key.ID})
	}
	all := map[string][]byte{}
	for domain, b := range o.bundles {
		if len(b.keys) == 0 {
			continue
		}
		if all[domainID(domain)], err = b.jwks(); err != nil {
			return err
		}
	}
	o.signer = keys.Signer
	return o.add(JWTBundles, &workload.JWTBundlesResponse{Bundles: all}, marks, o.summarise("key", func(b *bundle) int { return len(b.keys) }))
}

func (o *offer) add(call Call, response proto.Message, marks []resource.Mark, summary string) error {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(response)
	o.messages[call] = &Message{Bytes: encoded, marks: marks, summary: summary}
	return err
}

// summarise counts the roots or keys of each trust domain, as "2 roots of a, 1 root of b".
func (o *offer) summarise(noun string, count func(*bundle) int) string {
	var parts []string
	for _, domain := range slices.Sorted(maps.Keys(o.bundles)) {
		switch n := count(o.bundles[domain]); {
		case n == 1:
			parts = append(parts, "1 "+noun+" of "+domain)
		case n > 1:
			parts = append(parts, strconv.Itoa(n)+" "+noun+"s of "+domain)
		}
	}
	return strings.Join(parts, ", ")
}

func concatDER(certs []*x509.Certificate) (der []byte) {
	for _, c := range certs {
		der = append(der, c.Raw...)
	}
	return der
}
