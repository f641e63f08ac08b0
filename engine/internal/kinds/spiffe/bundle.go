package spiffe

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// MaxBundle is the size of the largest bundle of another trust domain.
const MaxBundle = 256 << 10

// defaultRefresh is how often a bundle with no hint is fetched, and the least often that any is.
const defaultRefresh = 5 * time.Minute

// The values of a key's use.
const (
	x509Use = "x509-svid"
	jwtUse  = "jwt-svid"
)

// bundle is the public keys of one trust domain.
type bundle struct {
	roots []*x509.Certificate
	keys  []jose.JSONWebKey // for JWT-SVIDs, by ID, with no use

	refresh  time.Duration
	sequence *uint64
}

// document is the SPIFFE bundle format.
type document[Key any] struct {
	Keys     []Key   `json:"keys"`
	Refresh  int64   `json:"spiffe_refresh_hint,omitempty"`
	Sequence *uint64 `json:"spiffe_sequence,omitempty"`
}

func (b *bundle) addKey(key jose.JSONWebKey) {
	if i, has := slices.BinarySearchFunc(b.keys, key.KeyID, func(k jose.JSONWebKey, id string) int { return cmp.Compare(k.KeyID, id) }); !has {
		b.keys = slices.Insert(b.keys, i, jose.JSONWebKey{Key: key.Key, KeyID: key.KeyID})
	}
}

// union adds another bundle of the same trust domain to b, which may be nil.
func (b *bundle) union(other *bundle) *bundle {
	if b == nil {
		b = &bundle{refresh: other.refresh}
	}
	b.roots, b.refresh = pki.Bundle(append(b.roots, other.roots...)), min(b.refresh, other.refresh)
	for _, key := range other.keys {
		b.addKey(key)
	}
	return b
}

func (b *bundle) sameKeys(other *bundle) bool {
	return slices.EqualFunc(b.roots, other.roots, (*x509.Certificate).Equal) &&
		slices.EqualFunc(b.keys, other.keys, func(x, y jose.JSONWebKey) bool { return x.KeyID == y.KeyID })
}

func (b *bundle) jwks() ([]byte, error) { return json.Marshal(jose.JSONWebKeySet{Keys: b.keys}) }

func (b *bundle) encode() ([]byte, error) {
	d := document[jose.JSONWebKey]{Keys: []jose.JSONWebKey{}, Refresh: int64(b.refresh / time.Second)}
	for _, root := range b.roots {
		d.Keys = append(d.Keys, jose.JSONWebKey{Key: root.PublicKey, Use: x509Use, Certificates: []*x509.Certificate{root}})
	}
	for _, key := range b.keys {
		key.Use = jwtUse
		d.Keys = append(d.Keys, key)
	}
	return json.Marshal(d)
}

// parseFile reads a file that has a SPIFFE bundle, or roots in PEM.
func parseFile(saved []byte) (*bundle, error) {
	text, err := jobspec.DecodeText(saved)
	if err != nil {
		return nil, err
	}
	if len(text) > MaxBundle || bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		return parseBundle(text)
	}
	roots, err := pki.Decode(text)
	if err != nil {
		return nil, fmt.Errorf("it is not a SPIFFE bundle in JSON, and %w", err)
	}
	return &bundle{roots: pki.Bundle(roots)}, nil
}

// parseBundle reads a SPIFFE bundle. One with no keys is how a trust domain withdraws them all.
func parseBundle(text []byte) (*bundle, error) {
	var d document[json.RawMessage]
	switch {
	case len(text) > MaxBundle:
		return nil, fmt.Errorf("it is larger than %d KiB", MaxBundle>>10)
	case json.Unmarshal(text, &d) != nil || d.Keys == nil:
		return nil, errors.New(`it is not a SPIFFE bundle, which is a JSON object with a list of "keys"`)
	}
	b := &bundle{refresh: defaultRefresh, sequence: d.Sequence}
	if 0 < d.Refresh && d.Refresh < int64(defaultRefresh/time.Second) {
		b.refresh = time.Duration(d.Refresh) * time.Second
	}
	for i, raw := range d.Keys {
		if err := b.read(raw); err != nil {
			return nil, fmt.Errorf("key %d of the bundle %w", i+1, err)
		}
	}
	b.roots = pki.Bundle(b.roots)
	return b, nil
}

// read adds one entry, unless it is of a type or a use that the specification has a client ignore.
func (b *bundle) read(raw json.RawMessage) error {
	var entry struct {
		Type  string   `json:"kty"`
		Use   string   `json:"use"`
		Chain []string `json:"x5c"`
	}
	if json.Unmarshal(raw, &entry) != nil {
		return errors.New("is not a JSON web key")
	}
	switch {
	case !slices.Contains([]string{"EC", "RSA", "OKP"}, entry.Type):
	case entry.Use == x509Use && len(entry.Chain) > 0:
		der, _ := base64.StdEncoding.DecodeString(entry.Chain[0]) // a part of it does not parse
		root, err := x509.ParseCertificate(der)
		if err != nil {
			return errors.New("has no certificate in its x5c")
		}
		b.roots = append(b.roots, root)
	case entry.Use == jwtUse && entry.Type != "OKP":
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || key.KeyID == "" {
			return errors.New("is not a public key with a kid")
		}
		b.addKey(key)
	}
	return nil
}
