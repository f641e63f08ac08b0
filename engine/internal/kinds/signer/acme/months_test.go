package acme

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

var troubleDays = flag.Int("days", 7, "how long the CA's trouble lasts, from five days before a renewal")

const day = 24 * time.Hour

// limit is one of Let's Encrypt's: a bucket that refills by one each period.
type limit struct {
	name   string
	burst  int
	period time.Duration

	fullAt time.Time
	spent  int
}

func (l *limit) spend(t *testing.T, now time.Time) {
	l.fullAt, l.spent = now.Add(max(0, l.fullAt.Sub(now))+l.period), l.spent+1
	must.LessEq(t, time.Duration(l.burst)*l.period, l.fullAt.Sub(now), must.Sprint("over the limit on ", l.name))
}

type trouble string

const (
	down       trouble = "unreachable"
	limiting   trouble = "rateLimited"
	overloaded trouble = "HTTP 503"
	unproved   trouble = "no such token"
)

// modelCA speaks enough ACME for months to pass in seconds, and fails the test when its
// client goes over a limit. It checks no signature.
type modelCA struct {
	t       *testing.T
	w       *resourcetest.World
	url     string
	trouble trouble

	key    crypto.Signer
	root   *x509.Certificate
	orders []*modelOrder

	requests                            int
	notBefore                           time.Time
	accounts, placed, failed, failedRun limit
}

type modelOrder struct {
	status string
	chain  []byte
}

func newModelCA(t *testing.T, w *resourcetest.World) *modelCA {
	key, err := pki.NewKey(jobspec.ECDSAP256)
	must.NoError(t, err)
	root := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, NotBefore: w.Time, NotAfter: w.Time.Add(1000 * day)}
	root.Subject.CommonName = "model"
	root, err = pki.Sign(root, key.Public(), root, key)
	must.NoError(t, err)
	return &modelCA{
		t: t, w: w, url: "https://" + strings.ToLower(rand.Text()) + ".test", key: key, root: root,
		accounts: limit{name: "accounts", burst: 10, period: 18 * time.Minute}, placed: limit{name: "orders", burst: 300, period: 36 * time.Second},
		failed: limit{name: "failed validations", burst: 5, period: 12 * time.Minute}, failedRun: limit{name: "failures in a row", burst: 1152, period: day},
	}
}

func (m *modelCA) RoundTrip(r *http.Request) (*http.Response, error) {
	if m.requests++; m.trouble == down {
		return nil, errors.New("connection refused")
	}
	w := httptest.NewRecorder()
	w.Header().Set("Replay-Nonce", "nonce")
	w.Header().Set("Content-Type", "application/json")
	if body := m.answer(w, r); body != nil {
		must.NoError(m.t, json.NewEncoder(w).Encode(body))
	}
	return w.Result(), nil
}

func (m *modelCA) answer(w http.ResponseWriter, r *http.Request) any {
	now := m.w.Time
	path, id, _ := strings.Cut(r.URL.Path[1:], "/")
	switch {
	case m.trouble == overloaded:
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusServiceUnavailable)
		return nil
	case path == "directory":
		return acme.Directory{NewNonce: m.url + "/nonce", NewAccount: m.url + "/account", NewOrder: m.url + "/new"}
	case path == "nonce":
		return nil
	case path == "account":
		m.accounts.spend(m.t, now)
		w.Header().Set("Location", m.url+"/me")
		return acme.Account{Status: acme.StatusValid}
	case path == "new":
		must.False(m.t, now.Before(m.notBefore), must.Sprint("an order came before the time in Retry-After"))
		if m.placed.spend(m.t, now); m.trouble == limiting {
			m.notBefore = now.Add(34 * time.Hour)
			w.Header().Set("Retry-After", m.notBefore.Add(time.Second).Format(http.TimeFormat))
			w.WriteHeader(http.StatusTooManyRequests)
			return acme.Problem{Type: acme.ProblemTypeRateLimited, Detail: "too many certificates"}
		}
		id, m.orders = strconv.Itoa(len(m.orders)), append(m.orders, &modelOrder{status: acme.StatusPending})
		w.Header().Set("Location", m.url+"/order/"+id)
	}

	index, err := strconv.Atoi(id)
	must.NoError(m.t, err)
	o, link := m.orders[index], func(path string) string { return m.url + "/" + path + "/" + id }
	challenge := acme.Challenge{Type: acme.ChallengeTypeHTTP01, URL: link("challenge"), Token: "t" + id, Status: acme.StatusPending}
	switch path {
	case "challenge":
		if o.status = acme.StatusReady; m.trouble == unproved {
			m.failed.spend(m.t, now)
			m.failedRun.spend(m.t, now)
			o.status = acme.StatusInvalid
		}
		return challenge
	case "authorization":
		if o.status == acme.StatusInvalid {
			challenge.Error = &acme.Problem{Type: acme.ProblemTypeUnauthorized, Detail: string(unproved)}
		}
		return acme.Authorization{
			Identifier: acme.Identifier{Type: "dns", Value: "example.test"}, Challenges: []acme.Challenge{challenge},
			Status: strings.Replace(o.status, acme.StatusReady, acme.StatusValid, 1),
		}
	case "finalize":
		o.status, o.chain = acme.StatusValid, m.sign(r)
	case "certificate":
		w.Header().Set("Content-Type", "application/pem-certificate-chain")
		_, _ = w.Write(o.chain)
		return nil
	}
	return acme.Order{Status: o.status, Authorizations: []string{link("authorization")}, Finalize: link("finalize"), Certificate: link("certificate")}
}

func (m *modelCA) sign(r *http.Request) []byte {
	decode := func(text string) []byte {
		raw, err := base64.RawURLEncoding.DecodeString(text)
		must.NoError(m.t, err)
		return raw
	}
	var body struct{ Payload, CSR string }
	must.NoError(m.t, json.NewDecoder(r.Body).Decode(&body))
	must.NoError(m.t, json.Unmarshal(decode(body.Payload), &body))
	request, err := x509.ParseCertificateRequest(decode(body.CSR))
	must.NoError(m.t, err)
	leaf, err := pki.Sign(&x509.Certificate{DNSNames: request.DNSNames, NotBefore: m.w.Time, NotAfter: m.w.Time.Add(90 * day)}, request.PublicKey, m.root, m.key)
	must.NoError(m.t, err)
	return pki.Encode(leaf, m.root)
}

// Eight certificates have the same name, so that each backing off by itself is not enough.
func TestLongTroubleStaysWithinLetsEncryptsLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes a few seconds")
	}
	const address = "j/g.0/t/certificate.c0"
	for _, trouble := range []trouble{down, limiting, overloaded, unproved} {
		t.Run(string(trouble), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := resourcetest.New(t)
				m, webroot := newModelCA(t, w), t.TempDir()
				w.Env.Host.Folders = []string{webroot}
				spec := &jobspec.Signer{Name: "s", Outside: jobspec.Outside{ACME: &jobspec.ACME{Directory: m.url + "/directory", HTTP01: &jobspec.HTTP01{Webroot: webroot}}}}
				for i := range map[bool]int{false: 1, true: 8}[trouble == unproved] {
					w.Task.Spec.Certificates = append(w.Task.Spec.Certificates, &jobspec.Certificate{
						Name: fmt.Sprint("c", i), Signer: "s", Trust: []string{"s"}, KeyType: jobspec.ECDSAP256, DNSNames: []string{"example.test", fmt.Sprint(i, ".example.test")},
					})
				}
				restart := func() {
					var err error
					w.Loop = loop.New(w.Env.Now, func(_, _ loop.View) {})
					w.Env.Shared, err = shared.OpenEmbedded(w.Env.Store, w.Loop.Poke)
					must.NoError(t, err)
					ca := New(w.Env, spec.ACME)
					ca.dial = func() (http.RoundTripper, func(), error) { return m, func() {}, nil }
					w.Add(certificate.Kind, signer.NewOutside(w.Env, spec, ca))
				}
				pass := func(d time.Duration) loop.View {
					end := w.Time.Add(d)
					for next := w.Loop.Drain(t.Context()); !next.IsZero() && next.Before(end); next = w.Loop.Drain(t.Context()) {
						w.Time = next
					}
					w.Time = end
					return w.Settle(t, address)
				}
				served := func() string { return w.Disk.Files[w.Task.Dir.Abs("secrets/c0/tls.crt")] }

				restart()
				must.NoError(t, pass(55*day).Err)
				first := served()
				must.StrContains(t, first, "CERTIFICATE")

				m.trouble, m.requests, m.placed.spent = trouble, 0, 0
				for age := 56; age <= 55+*troubleDays; age++ {
					restart()
					view := pass(day)
					if age > 60 {
						must.ErrorContains(t, view.Err, string(trouble))
					}
					if age < 90 {
						must.Eq(t, first, served())
					}
				}
				t.Logf("%d requests, %d orders, %d failed validations", m.requests, m.placed.spent, m.failed.spent)
				must.Between(t, 2, m.requests, *troubleDays*24*3)

				m.trouble = ""
				must.NoError(t, pass(2*day).Err)
				must.NotEq(t, first, served())
				must.Eq(t, 1, m.accounts.spent)
			})
		})
	}
}
