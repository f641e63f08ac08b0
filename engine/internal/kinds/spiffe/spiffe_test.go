package spiffe

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

func newRoot(t testing.TB) (*x509.Certificate, crypto.Signer) {
	key, err := pki.NewKey(jobspec.ECDSAP256)
	must.NoError(t, err)
	template := &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign}
	root, err := pki.Sign(template, key.Public(), template, key)
	must.NoError(t, err)
	return root, key
}

func TestABundleIsReadAsTheSpecificationSays(t *testing.T) {
	first, key := newRoot(t)
	second, _ := newRoot(t)
	a, b := base64.StdEncoding.EncodeToString(first.Raw), base64.StdEncoding.EncodeToString(second.Raw)
	jwk := func(k any, id, use string) string {
		text, err := json.Marshal(jose.JSONWebKey{Key: k, KeyID: id, Use: use})
		must.NoError(t, err)
		return string(text)
	}
	text := fmt.Sprintf(`{"spiffe_refresh_hint": 86400, "spiffe_sequence": 18446744073709551615, "more": 1, "keys": [
		{"kty": "EC", "use": "x509-svid", "x5c": [%q, %[2]q]},
		{"kty": "EC", "use": "x509-svid"}, {"kty": "EC", "use": "x509-svid", "x5c": []},
		{"kty": "EC", "use": "X509-SVID", "x5c": [%[2]q]}, {"kty": "new", "use": "x509-svid", "x5c": [%[2]q]},
		%s, %s, %s]}`, a, b, jwk(key.Public(), "k", jwtUse), jwk(key.Public(), "other", "sig"), jwk([]byte("secret"), "hmac", jwtUse))
	for _, saved := range []string{text, "\ufeff\r\n" + strings.ReplaceAll(text, "\n", "\r\n")} {
		got, err := parseFile([]byte(saved))
		must.NoError(t, err)
		must.True(t, got.sameKeys(&bundle{roots: []*x509.Certificate{first}, keys: []jose.JSONWebKey{{KeyID: "k"}}}))
		must.Eq(t, defaultRefresh, got.refresh)
	}
	got, err := parseFile(pki.Encode(first, second))
	must.NoError(t, err)
	must.Len(t, 2, got.roots)

	for bad, want := range map[string]string{
		"":            "not a SPIFFE bundle",
		"{}":          `list of "keys"`,
		`{"keys": [1`: `list of "keys"`,
		`{"keys": [{"kty": "EC", "use": "x509-svid", "x5c": ["AA"]}]}`: "key 1 of the bundle has no certificate",
		`{"keys": [` + jwk(key, "k", jwtUse) + `]}`:                    "not a public key",
		`{"keys": [` + jwk(key.Public(), "", jwtUse) + `]}`:            "with a kid",
		strings.Repeat(" ", MaxBundle+1):                               "larger than 256 KiB",
	} {
		_, err := parseFile([]byte(bad))
		must.ErrorContains(t, err, want)
	}
}

func FuzzBundle(f *testing.F) {
	root, key := newRoot(f)
	seed, err := (&bundle{roots: []*x509.Certificate{root}, keys: []jose.JSONWebKey{{Key: key.Public(), KeyID: "k"}}}).encode()
	must.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, text []byte) {
		if b, err := parseBundle(text); err == nil {
			_, err = b.jwks()
			must.NoError(t, err)
			must.Between(t, time.Second, b.refresh, defaultRefresh)
		}
	})
}

func TestATokenIsValidatedAsTheSpecificationSays(t *testing.T) {
	_, key := newRoot(t)
	_, other := newRoot(t)
	rsa, err := pki.NewKey(jobspec.RSA2048)
	must.NoError(t, err)
	edwards, err := pki.NewKey(jobspec.Ed25519)
	must.NoError(t, err)
	bundles := map[string]*bundle{
		"a": {keys: []jose.JSONWebKey{{Key: key.Public(), KeyID: "k"}, {Key: rsa.Public(), KeyID: "r"}, {Key: edwards.Public(), KeyID: "e"}}},
		"b": {keys: []jose.JSONWebKey{{Key: other.Public(), KeyID: "k"}}},
	}
	signed := func(alg jose.SignatureAlgorithm, by any, id, typ, claims string) *jose.JSONWebSignature {
		options := new(jose.SignerOptions)
		if typ != "" {
			options.WithType(jose.ContentType(typ))
		}
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: alg, Key: jose.JSONWebKey{Key: by, KeyID: id}}, options)
		must.NoError(t, err)
		signature, err := signer.Sign([]byte(claims))
		must.NoError(t, err)
		return signature
	}
	sign := func(alg jose.SignatureAlgorithm, by any, id, typ, claims string) string {
		token, err := signed(alg, by, id, typ, claims).CompactSerialize()
		must.NoError(t, err)
		return token
	}
	with := func(claims string) string { return sign(jose.ES256, key, "k", "JWT", claims) }
	const good = `{"sub": "spiffe://a/w", "aud": ["x", "me"], "exp": 1001, "own": {"n": [1, null]}}`
	for _, token := range []string{
		with(good), sign(jose.ES256, key, "", "", good), sign(jose.PS384, rsa, "r", "JOSE", good), with(strings.Replace(good, `["x", "me"]`, `"me"`, 1)),
	} {
		response, err := validate(token, "me", bundles, time.Unix(1000, 0))
		must.NoError(t, err)
		must.Eq(t, "spiffe://a/w", response.GetSpiffeId())
		must.MapContainsKeys(t, response.GetClaims().AsMap(), []string{"sub", "aud", "exp", "own"})
	}
	raw := base64.RawURLEncoding.EncodeToString
	for _, c := range []struct{ token, want string }{
		{raw([]byte(`{"alg":"none"}`)) + "." + raw([]byte(good)) + ".", "signed with RSA or ECDSA"},
		{sign(jose.HS256, make([]byte, 32), "k", "JWT", good), "signed with RSA or ECDSA"},
		{sign(jose.EdDSA, edwards, "e", "JWT", good), "signed with RSA or ECDSA"},
		{signed(jose.ES256, key, "k", "JWT", good).FullSerialize(), "not a compact JWT"},
		{sign(jose.ES256, key, "k", "at+jwt", good), "its typ"},
		{sign(jose.ES256, other, "k", "JWT", good), "no key of the trust domain a"},
		{sign(jose.ES256, key, "r", "JWT", good), "no key of the trust domain a"},
		{with(`{"sub": "spiffe://c/w", "aud": "me", "exp": 1001}`), "no bundle of the trust domain c"},
		{with(`{"sub": "global:default:j:g:t:default", "aud": "me", "exp": 1001}`), "its subject"},
		{with(`{"aud": "me", "exp": 1001}`), "its subject"},
		{with(`{"sub": "spiffe://a/w", "aud": "me"}`), "no exp"},
		{with(`{"sub": "spiffe://a/w", "aud": "me", "exp": 1000}`), "expired"},
		{with(`{"sub": "spiffe://a/w", "aud": "me", "exp": 2000, "nbf": 1061}`), "not valid yet"},
		{with(`{"sub": "spiffe://a/w", "exp": 1001}`), "another audience"},
		{with(`{"sub": "spiffe://a/w", "aud": "men", "exp": 1001}`), "another audience"},
	} {
		_, err := validate(c.token, "me", bundles, time.Unix(1000, 0))
		must.ErrorContains(t, err, c.want)
	}
}

func TestCallsBeyondTheRateAreShed(t *testing.T) {
	e := newEndpoint(nil, nil)
	e.offer = &offer{}
	var err error
	var allowed int
	for ; err == nil && allowed < 1000*maxCallRate; allowed++ {
		_, err = e.begin()
	}
	must.Greater(t, maxCallRate, allowed)
	must.ErrorContains(t, err, "code = Unavailable desc = a task may make 1000 calls a second")
}
