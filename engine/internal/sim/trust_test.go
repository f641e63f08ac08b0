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
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// trust is what the oracle has seen of certificates, tokens and keys. Each is
// parsed and verified once.
type trust struct {
	roots     []*root // in the order that they appeared
	leaves    map[string]*leaf
	rootsBy   map[string]*root
	tokens    map[string]*token
	published map[string]jose.JSONWebKey // by ID; nil when it has to be read again

	// rootExcuses counts the reasons for each signer to make a root before one is due.
	rootExcuses map[string]int

	// A signer's roots that end by revokedTo were made before its last revocation.
	revokedTo   map[string]time.Time
	revokedKeys map[string]bool

	// Until the engine has next settled, trust may be broken for the tasks that were
	// reported as lagging, and for all after the clock was set back.
	lagging    map[string]bool
	lagUnknown bool
	setBack    bool
	everBack   bool

	// A revocation does not wait for a write that stalls for its whole grace time, so
	// what that write holds may come from a key that has gone.
	writeHeldAt time.Time
	stalled     bool
}

func newTrust() trust {
	return trust{
		leaves: map[string]*leaf{}, rootsBy: map[string]*root{}, tokens: map[string]*token{},
		rootExcuses: map[string]int{}, lagging: map[string]bool{},
		revokedTo: map[string]time.Time{}, revokedKeys: map[string]bool{},
	}
}

type root struct {
	*x509.Certificate
	signer string
	lapsed bool // it had expired before the clock was set back
	signed bool // some leaf has come from it
}

type leaf struct {
	*x509.Certificate
	root *root // the one that it verifies against
	left bool  // its block has been out of the job, and the engine has not settled with it back
}

type token struct {
	jwt.Claims
	signed   *jwt.JSONWebToken
	keyID    string
	verified bool
	left     bool // its block has been out of the job, and the engine has not settled with it back
}

// content is the files of an input, taken apart.
type content struct {
	text   string
	plain  string // the text less its certificates
	roots  []*root
	leaves []*leaf
	tokens []*token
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

func (c *content) trusts(signer string, now time.Time) bool {
	return slices.ContainsFunc(c.roots, func(r *root) bool { return r.signer == signer && valid(r.Certificate, now) })
}

// same reports whether two contents differ in nothing but expired roots.
func (w *world) same(a, b *content) bool {
	covers := func(a, b *content) bool {
		return !slices.ContainsFunc(b.roots, func(r *root) bool { return !r.lapsed && w.now.Before(r.NotAfter) && !slices.Contains(a.roots, r) })
	}
	return a == b || (a.plain == b.plain && slices.Equal(a.leaves, b.leaves) && covers(a, b) && covers(b, a))
}

// read takes an input's files apart, and checks that they belong together.
func (w *world) read(address string, files taskdir.Files) *content {
	if files.Folder == "" {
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
		if i := strings.Index(line, "eyJ"); i >= 0 {
			c.tokens = append(c.tokens, w.token(strings.TrimSpace(line[i:])))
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
		r := &root{Certificate: c, signer: strings.Fields(c.Subject.CommonName)[0]}
		w.checkNewRoot(r)
		w.roots, w.rootsBy[body] = append(w.roots, r), r
		return
	}
	l := &leaf{Certificate: c, root: &root{Certificate: c}}
	w.leaves[body] = l
	i := slices.IndexFunc(w.roots, func(r *root) bool { return slices.Equal(r.RawSubject, c.RawIssuer) })
	if i < 0 {
		w.violate(trustFirst, "a leaf is signed by %s, which is in no bundle", c.Issuer)
		return
	}
	l.root = w.roots[i]
	l.root.signed = true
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
		w.violate(wholeFiles, "a token does not parse: %v", err)
	}
	return t
}

// through returns how far through a life the clock is.
func (w *world) through(from, to time.Time) float64 {
	return float64(w.now.Sub(from)) / float64(to.Sub(from))
}

func (w *world) checkNewRoot(r *root) {
	fresh := slices.ContainsFunc(w.roots, func(o *root) bool {
		// Roots that arrive together are in no order.
		return o.signer == r.signer && w.through(o.NotBefore, o.NotAfter) < 0.6 && w.through(r.NotBefore, r.NotAfter) < 0.6
	})
	if fresh && !w.everBack {
		if w.rootExcuses[r.signer]--; w.rootExcuses[r.signer] < 0 {
			w.violate(noNeedlessAction, "signer %s has a new root, and one that is not due", r.signer)
		}
	}
}

// checkIssuance asks for the reason behind a new leaf or token.
func (w *world) checkIssuance(address string, s *slot, old *content) {
	next, due := s.content, true
	switch {
	case old == nil || w.broken != nil:
	case strings.Contains(address, "/certificate.") && old.leaves[0] != next.leaves[0]:
		l := old.leaves[0]
		due = w.through(l.NotBefore, l.NotAfter) > 0.55 || w.now.Before(l.NotBefore) || l.root.lapsed || w.revoked(l.root)
	case strings.Contains(address, "/identity."):
		t := old.tokens[0]
		due = w.through(t.IssuedAt.Time(), t.Expiry.Time()) > 0.44 || w.now.Before(t.IssuedAt.Time()) || w.revokedKeys[t.keyID]
	}
	if !due {
		if s.excuses--; s.excuses < 0 {
			w.violate(noNeedlessAction, "%s was issued before it was due", address)
		}
	}
}

func (w *world) rotated(address string, revoke bool) {
	w.disturb()
	name, isSigner := strings.CutPrefix(address, "signer.")
	switch {
	case isSigner:
		w.rootExcuses[name]++
	case !strings.HasPrefix(address, "issuer."):
		w.slot(address).excuses++
	}
	if revoke && isSigner {
		w.revokedTo[name] = latest(w.revokedTo[name], w.now.Add(w.job.signerTTL+time.Second))
	} else if revoke {
		for id := range w.jwks() {
			w.revokedKeys[id] = true
		}
	}
}

func (w *world) revoked(r *root) bool {
	to, ever := w.revokedTo[r.signer]
	return ever && (w.everBack || !r.NotAfter.After(to))
}

func (w *world) beforeSettingBack() {
	w.setBack, w.everBack = true, true
	for _, r := range w.roots {
		r.lapsed = r.lapsed || !w.now.Before(r.NotAfter)
	}
	for _, s := range w.slots {
		s.excuses++
	}
}

func (w *world) noteLag(e event.Event) {
	if names := e.Detail; e.Why() == event.TrustLagging && e.Type == event.Warning {
		for name := range strings.SplitSeq(names, ", ") {
			w.lagging[name] = true
		}
	}
	// A key that has expired is replaced with no grace time, so any write outlasts it.
	if e.Type == event.Rotation && e.Why() == event.Expired && !w.writeHeldAt.IsZero() {
		w.stalled = true
	}
}

// leftTheJob is for a block that an edit removed. A revocation does not wait for what
// it issued, which an edit that brings it back may find still there.
func (w *world) leftTheJob(task, address string) { w.setLeft(task, address, true) }

func (w *world) setLeft(task, address string, left bool) {
	contents := []*content{w.slot(address).content}
	if p := w.processOf(task); p != nil {
		contents = append(contents, p.holds[address])
	}
	for _, c := range contents {
		if c == nil {
			continue
		}
		for _, l := range c.leaves {
			l.left = left
		}
		for _, t := range c.tokens {
			t.left = left
		}
	}
}

func (w *world) writeStalled() bool {
	return w.stalled || (!w.writeHeldAt.IsZero() && w.now.Sub(w.writeHeldAt) >= 2*time.Second)
}

// trustAgain ends the exceptions.
func (w *world) trustAgain() {
	w.setBack, w.lagUnknown, w.stalled = false, false, false
	clear(w.lagging)
	for _, t := range w.job.tasks {
		for _, in := range t.inputs {
			w.setLeft(t.address, in.address(t.address), false)
		}
	}
	w.checkTrust()
}

// checkTrust has every live leaf and token, whether on disk or in a process, meet
// everyone who might be shown it.
func (w *world) checkTrust() {
	if w.setBack || w.broken != nil || len(w.jobs) == 0 {
		return
	}
	type holding struct {
		*content
		task, name string
	}
	var bundles []holding
	var signing []*root
	for _, t := range w.current().tasks {
		p := w.processOf(t.address)
		if p == nil && w.stopping {
			continue // it has ended, and nothing will read its files before they are renewed
		}
		for _, in := range t.inputs {
			address := in.address(t.address)
			var held *content
			if p != nil && w.slot(address).content != nil {
				held = p.holds[address]
			}
			if held != nil && len(held.roots) > 0 && !w.lagging[t.address] && !w.lagUnknown {
				bundles = append(bundles, holding{held, t.address, in.name})
			}
			for _, c := range [...]*content{held, w.slot(address).content} {
				if c == nil {
					continue
				}
				for _, l := range c.leaves {
					if valid(l.Certificate, w.now) && (!l.left || !w.revoked(l.root)) && !slices.Contains(signing, l.root) {
						signing = append(signing, l.root)
					}
				}
				for _, token := range c.tokens {
					w.checkToken(address, token)
				}
			}
		}
	}
	for _, b := range bundles {
		for _, r := range signing {
			if !slices.Contains(b.roots, r) && w.reliesOn(b.content, r.signer) && (!w.revoked(r) || !w.writeStalled()) {
				w.violate(trustFirst, "a live leaf of %q does not verify against %s, as %s has it", r.Subject.CommonName, b.name, b.task)
			}
		}
	}
}

// reliesOn is false for a bundle that does not trust a signer, or slept past its end:
// that of its newest root, not counting a next key that was withdrawn before it signed.
func (w *world) reliesOn(c *content, signer string) bool {
	for _, r := range slices.Backward(w.roots) {
		if r.signer == signer && slices.Contains(c.roots, r) && (r.signed || !w.revoked(r)) {
			return valid(r.Certificate, w.now)
		}
	}
	return false
}

func (w *world) checkToken(address string, t *token) {
	if !w.now.Before(t.Expiry.Time()) || (w.revokedKeys[t.keyID] && (t.left || w.writeStalled())) {
		return
	}
	key, found := w.jwks()[t.keyID]
	if !found {
		w.violate(trustFirst, "the key of a live token in %s is not published", address)
	} else if !t.verified {
		if t.verified = true; t.signed.Claims(key) != nil {
			w.violate(trustFirst, "a token in %s does not verify", address)
		}
	}
}

// jwks returns the keys that the issuer serves.
func (w *world) jwks() map[string]jose.JSONWebKey {
	if w.published != nil {
		return w.published
	}
	set, err := tokenkey.Published(w.openShared())
	w.must(err)
	w.published = map[string]jose.JSONWebKey{}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		w.must(key.UnmarshalJSON(raw))
		w.published[key.KeyID] = key
	}
	return w.published
}
