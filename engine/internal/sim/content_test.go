package sim

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
)

type root struct {
	*x509.Certificate
	signer string
	key    *key
}

// credential is what a leaf and a token have in common.
type credential struct {
	key      *key // that signed it
	from, to time.Time

	// The ticks at which its block last left the job, and at which the clock last
	// jumped while it was not valid.
	left, lapsed int
}

func (c *credential) valid(now time.Time) bool { return !now.Before(c.from) && now.Before(c.to) }

type leaf struct {
	*x509.Certificate
	credential
	root *root // the one that it verifies against
}

type token struct {
	jwt.Claims
	credential
	signed   *jwt.JSONWebToken
	keyID    string
	verified bool
}

// content is the files of an input, taken apart.
type content struct {
	text   string
	plain  string // the text less its certificates
	roots  []*root
	leaves []*leaf
	tokens []*token
	leases []*lease // and tokens of Vault
}

func valid(c *x509.Certificate, now time.Time) bool {
	return !now.Before(c.NotBefore) && now.Before(c.NotAfter)
}

func (c *content) expired(now time.Time) bool {
	return c != nil && (slices.ContainsFunc(c.leaves, func(l *leaf) bool { return !now.Before(l.NotAfter) }) ||
		slices.ContainsFunc(c.tokens, func(t *token) bool { return !now.Before(t.Expiry.Time()) }) ||
		(len(c.roots) > 0 && !slices.ContainsFunc(c.roots, func(r *root) bool { return now.Before(r.NotAfter) })))
}

func (c *content) early(now time.Time) bool {
	return slices.ContainsFunc(c.leaves, func(l *leaf) bool { return now.Before(l.NotBefore) }) ||
		slices.ContainsFunc(c.tokens, func(t *token) bool { return now.Before(t.NotBefore.Time()) })
}

func (c *content) credentials() (all []*credential) {
	if c == nil {
		return nil
	}
	for _, l := range c.leaves {
		all = append(all, &l.credential)
	}
	for _, t := range c.tokens {
		all = append(all, &t.credential)
	}
	return all
}

func (c *content) trusts(signer string, now time.Time) bool {
	return slices.ContainsFunc(c.roots, func(r *root) bool { return r.signer == signer && valid(r.Certificate, now) })
}

// same reports whether two contents differ in nothing but expired roots.
func (w *world) same(a, b *content) bool {
	covers := func(a, b *content) bool {
		return !slices.ContainsFunc(b.roots, func(r *root) bool { return !r.key.lapsed && w.now.Before(r.NotAfter) && !slices.Contains(a.roots, r) })
	}
	return a == b || (a.plain == b.plain && slices.Equal(a.leaves, b.leaves) && covers(a, b) && covers(b, a))
}

// read takes an input's files apart, and checks that they belong together.
func (w *world) read(address string, files taskdir.Files) *content {
	if w.checked(wholeFiles); files.Folder == "" {
		return w.parse(string(files.List[0].Data))
	}
	named := map[string]string{}
	for _, f := range files.List {
		named[path.Base(f.Path)] = string(f.Data)
	}
	c := w.parse(named["ca.crt"] + named["tls.crt"])
	if len(c.leaves) != 1 || named["combined.pem"] != named["tls.key"]+named["tls.crt"] || !keyOf(named["tls.key"], c.leaves[0]) {
		w.violate(wholeFiles, "the files of %s are not from one issuance", address)
	}
	return c
}

// publicKeys has the public half of each private key in PEM.
var publicKeys sync.Map

func keyOf(text string, l *leaf) bool {
	public, known := publicKeys.Load(text)
	if !known {
		block, _ := pem.Decode([]byte(text))
		if block == nil {
			return false
		}
		private, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		if err != nil {
			return false
		}
		public = private.(crypto.Signer).Public()
		publicKeys.Store(text, public)
	}
	return public.(interface{ Equal(crypto.PublicKey) bool }).Equal(l.PublicKey)
}

// tokenPrefix is `{"alg"` in base64, and too long to turn up in a random key.
const tokenPrefix = "eyJhbGci"

func (w *world) parse(text string) *content {
	const begin, end = "-----BEGIN CERTIFICATE-----\n", "-----END CERTIFICATE-----\n"
	c := &content{text: text}
	for text != "" {
		before, rest, found := strings.Cut(text, begin)
		if c.plain += before; !found {
			break
		}
		var body string
		body, text, _ = strings.Cut(rest, end)
		if w.rootsBy[body] == nil && w.leaves[body] == nil {
			w.learn(body, begin+body+end)
		}
		if r := w.rootsBy[body]; r != nil {
			c.roots = append(c.roots, r)
		} else if l := w.leaves[body]; l != nil {
			c.leaves = append(c.leaves, l)
		}
	}
	for line := range strings.Lines(c.plain) {
		if i := strings.Index(line, tokenPrefix); i >= 0 {
			c.tokens = append(c.tokens, w.token(strings.TrimSpace(line[i:])))
		} else if i := strings.Index(line, leasePrefix); i >= 0 {
			c.leases = append(c.leases, w.vault.leasesBy[strings.TrimSpace(line[i:])])
		}
	}
	return c
}

// learn judges a certificate that has not been seen before.
func (w *world) learn(body, text string) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		w.violate(wholeFiles, "a certificate is torn")
		return
	}
	c, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		w.violate(wholeFiles, "%v", err)
		return
	}
	if c.IsCA {
		r := &root{Certificate: c, signer: strings.Fields(c.Subject.CommonName)[0], key: &key{from: c.NotBefore, to: c.NotAfter}}
		w.roots, w.rootsBy[body] = append(w.roots, r), r
		return
	}
	l := &leaf{Certificate: c, credential: credential{key: &key{}, from: c.NotBefore, to: c.NotAfter}, root: &root{Certificate: c}}
	w.leaves[body] = l
	i := slices.IndexFunc(w.roots, func(r *root) bool { return slices.Equal(r.RawSubject, c.RawIssuer) })
	if i < 0 {
		w.violate(trustFirst, "a leaf is signed by %s, which no signer has stored", c.Issuer)
		return
	}
	l.root, l.key = w.roots[i], w.roots[i].key
	pool := x509.NewCertPool()
	pool.AddCert(l.root.Certificate)
	// At its last moment, so that a leaf which outlives its root fails.
	if _, err := c.Verify(x509.VerifyOptions{Roots: pool, CurrentTime: c.NotAfter}); err != nil {
		w.violate(trustFirst, "a leaf does not verify to its end: %v", err)
	}
}

func (w *world) token(text string) *token {
	t := w.tokens[text]
	if t != nil {
		return t
	}
	t = &token{}
	var err error
	if t.signed, err = jwt.ParseSigned(text, []jose.SignatureAlgorithm{jose.ES256}); err == nil {
		t.keyID, err = t.signed.Headers[0].KeyID, t.signed.UnsafeClaimsWithoutVerification(&t.Claims)
	}
	if w.tokens[text] = t; err != nil {
		w.violate(wholeFiles, "the token %q does not parse: %v", text, err)
	}
	if t.credential = (credential{key: w.keys[t.keyID], from: t.NotBefore.Time(), to: t.Expiry.Time()}); t.key == nil {
		t.key = &key{}
		w.violate(trustFirst, "a token is signed by a key that was never published")
	}
	return t
}
