package workload

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/spiffe/go-spiffe/v2/bundle/spiffebundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

var partner = spiffeid.RequireTrustDomainFromString("partner")

func newPartner(t *testing.T) *rig {
	r := newRigAt(t, -rotationTime, "/", "id = \"spiffe://partner/server\"\njwt_ttl = \"1h\"")
	r.until("it has keys", func() bool { return r.published("partner").Code == http.StatusOK })
	return r
}

func (r *rig) svid() *x509svid.SVID {
	svid, err := r.judge().FetchX509SVID(r.t.Context())
	must.NoError(r.t, err)
	return svid
}

// trusts reports whether the certificate of another rig verifies against what this one is given.
func (r *rig) trusts(svid *x509svid.SVID) bool {
	got, err := r.judge().FetchX509Context(r.t.Context())
	must.NoError(r.t, err)
	_, _, err = x509svid.Verify(svid.Certificates, got.Bundles, x509svid.WithTime(svid.Certificates[0].NotBefore))
	return err == nil
}

// moveToNextKey has the next key of a rotation sign the rig's leaf.
func (r *rig) moveToNextKey() {
	r.skip(rotationTime)
	r.until("the next key signs", func() bool { return r.view("signer.").Output.(*signer.Authority).Ring.Next == nil })
	r.rotate(address)
}

func TestOurBundleMeetsTheSpecification(t *testing.T) {
	r := newPartner(t)
	answer := r.published("partner")
	must.Eq(t, "application/json", answer.Header().Get("Content-Type"))
	must.Eq(t, 1, strings.Count(answer.Body.String(), `"kid"`)) // a root has none
	must.StrNotContains(t, answer.Body.String(), `"d"`)
	bundle, err := spiffebundle.Parse(partner, answer.Body.Bytes())
	must.NoError(t, err)
	must.Len(t, 1, bundle.X509Authorities())
	must.MapLen(t, 1, bundle.JWTAuthorities())
	must.Eq(t, http.StatusNotFound, r.published("other").Code)

	hint, _ := bundle.RefreshHint()
	must.Between(t, time.Second, hint, 5*time.Minute)
	r.rotate("signer.default")
	r.until("the next root is published", func() bool { return strings.Count(r.published("partner").Body.String(), "x509-svid") == 2 })
	r.skip(3 * hint)
	r.rotate("signer.default") // which waits for a pass
	r.rotate(address)
	_, _, err = x509svid.Verify(r.svid().Certificates, bundle, x509svid.WithTime(r.now()))
	must.NoError(t, err)
}

func TestFederationByFile(t *testing.T) {
	them, dir := newPartner(t), t.TempDir()
	us := newRig(t, dir, `federate "partner" { file = "partner.json" }`)
	must.True(t, us.value().Outdated)
	write := func(text string) {
		must.NoError(t, os.WriteFile(filepath.Join(dir, "partner.json"), []byte(text), 0o600))
		us.poke()
	}
	write(them.published("partner").Body.String())
	us.until("its task may start", func() bool { return !us.value().Outdated })
	must.True(t, us.trusts(them.svid()))
	must.False(t, them.trusts(us.svid()))
	must.Eq(t, 1, strings.Count(us.published("reconcile").Body.String(), "x509-svid")) // bundles are never merged
	must.Eq(t, http.StatusNotFound, us.published("partner").Code)
	token, err := them.judge().FetchJWTSVID(t.Context(), jwtsvid.Params{Audience: "us"})
	must.NoError(t, err)
	must.NoError(t, errOf(us.judge().ValidateJWTSVID(t.Context(), token.Marshal(), "us")))
	keys, err := us.judge().FetchJWTBundles(t.Context())
	must.NoError(t, err)
	must.NoError(t, errOf(jwtsvid.ParseAndValidate(token.Marshal(), keys, []string{"us"})))

	write("{")
	us.untilError("partner.json: it is not a SPIFFE bundle")
	us.restart()
	must.True(t, us.trusts(them.svid()))

	write(`{"keys": []}`)
	us.until("the keys are withdrawn", func() bool { return us.view(address).Err == nil })
	must.False(t, us.trusts(them.svid()))
	must.Error(t, errOf(us.judge().ValidateJWTSVID(t.Context(), token.Marshal(), "us")))
}

func startTLS(t *testing.T, config *tls.Config, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestFederationByAWebEndpoint(t *testing.T) {
	them, dir := newPartner(t), t.TempDir()
	var fetches, sequence atomic.Int64
	sequence.Store(5)
	server := startTLS(t, nil, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/bundle", http.StatusTemporaryRedirect)
		case "/plain":
			http.Redirect(w, r, "http://"+r.Host, http.StatusTemporaryRedirect)
		case "/bundle":
			fetches.Add(1)
			fmt.Fprintf(w, `{"spiffe_sequence": %d, %s`, sequence.Load(), them.published("partner").Body.String()[1:])
		default:
			http.NotFound(w, r)
		}
	})
	must.NoError(t, os.WriteFile(filepath.Join(dir, "ca.crt"), pki.Encode(server.Certificate()), 0o600))
	us := newRig(t, dir, fmt.Sprintf("federate \"partner\" {\nurl = %q\nca_file = \"ca.crt\"\n}", server.URL+"/moved"))
	us.until("it has the bundle", func() bool { return !us.value().Outdated })
	us.restart()
	must.True(t, us.trusts(them.svid()))
	must.Eq(t, 1, fetches.Load())

	them.rotate("signer.default")
	them.moveToNextKey()
	must.False(t, us.trusts(them.svid()))
	sequence.Store(4)
	us.skip(5 * time.Minute)
	us.untilError("its sequence has gone back from 5 to 4")
	us.poke()
	must.False(t, us.trusts(them.svid()))
	us.rotate("federation.partner")
	us.until("it has the new root", func() bool { return us.trusts(them.svid()) })
	must.Eq(t, 3, fetches.Load())

	roots := []*x509.Certificate{server.Certificate()}
	for want, from := range map[string]spiffe.BundleEndpoint{
		"unknown authority": {URL: server.URL + "/bundle"},
		"not plain https":   {URL: server.URL + "/plain", Roots: roots},
		"status 404":        {URL: server.URL, Roots: roots},
		"no X509-SVID":      {URL: server.URL + "/bundle", Roots: roots, ID: "spiffe://partner/server"},
	} {
		must.ErrorContains(t, errOf(New().Fetch(t.Context(), from)), want)
	}
	server.Close()
	us.skip(5 * time.Minute)
	us.untilError("unreachable")
	must.True(t, us.trusts(them.svid()))
}

func TestFederationByASPIFFEEndpointFollowsItsRotation(t *testing.T) {
	them, dir := newPartner(t), t.TempDir()
	var served atomic.Pointer[x509svid.SVID]
	served.Store(them.svid())
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		svid := served.Load()
		return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{svid.Certificates[0].Raw}, PrivateKey: svid.PrivateKey}}}, nil
	}}
	server := startTLS(t, config, func(w http.ResponseWriter, _ *http.Request) { _, _ = them.published("partner").Body.WriteTo(w) })
	must.NoError(t, os.WriteFile(filepath.Join(dir, "first.json"), them.published("partner").Body.Bytes(), 0o600))
	block := func(id string) string {
		return fmt.Sprintf("federate \"partner\" {\nurl = %q\nendpoint_id = %q\nca_file = \"first.json\"\n}", server.URL, id)
	}
	newRig(t, dir, block("spiffe://partner/other")).untilError("it is spiffe://partner/server, and not the endpoint_id")
	us := newRig(t, dir, block("spiffe://partner/server"))
	us.until("it has the bundle", func() bool { return !us.value().Outdated })

	them.rotate("signer.default")
	them.until("the next root is published", func() bool { return strings.Count(them.published("partner").Body.String(), "x509-svid") == 2 })
	us.rotate("federation.partner")
	them.moveToNextKey()
	must.NotEq(t, served.Load().Certificates[0].Issuer.String(), them.svid().Certificates[0].Issuer.String())
	served.Store(them.svid())
	us.rotate("federation.partner")
	must.NoError(t, us.view("federation.partner").Err)
}
