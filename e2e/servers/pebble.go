package servers

import (
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// The starts of the paths of Pebble's requests, for an [Interceptor].
const (
	PebbleNewAccount    = "/sign-me-up"
	PebbleNewOrder      = "/order-plz"
	PebbleAuthorization = "/authZ/"
	PebbleChallenge     = "/chalZ/"
	PebbleOrder         = "/my-order/"
	PebbleFinalize      = "/finalize-order/"
	PebbleCertificate   = "/certZ/"
	PebbleRevoke        = "/revoke-cert"
	PebbleRenewalInfo   = "/draft-ietf-acme-ari-03/renewalInfo/"
)

// PebbleOptions are the settings of a [Pebble].
type PebbleOptions struct {
	// DNS is the HOST:PORT of the only name server that it asks.
	DNS string

	// Profiles gives the life of each profile's certificates. An order that names none gets
	// any of them. The default is one profile of 90 days.
	Profiles map[string]time.Duration

	// EAB has the keys of external accounts by ID, in base64url. With any, a binding is required.
	EAB map[string]string
}

// Pebble is an ACME CA. It validates challenges, rejects some good nonces and reuses some
// authorizations, as it does by default. Its methods fail the test on an error.
type Pebble struct {
	// Directory leads through a proxy, in which [Pebble.Intercept] acts. CAFile has the
	// root of its HTTPS, which is not that of the certificates.
	Directory, CAFile string

	// HTTPAddress and TLSAddress are where it looks for http-01 and tls-alpn-01 answers,
	// for names that resolve to 127.0.0.1.
	HTTPAddress, TLSAddress string

	t           testing.TB
	client      *http.Client
	management  string
	log         string
	interceptor atomic.Pointer[Interceptor]
}

// Interceptor handles a request to a CA, and may pass it on to next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// StartPebble starts a CA that lasts as long as the test.
func StartPebble(t testing.TB, options PebbleOptions) *Pebble {
	t.Helper()
	program, address := Require(t, "pebble"), FreeAddress(t)
	certFile, keyFile, tlsConfig := selfSigned(t)
	transport := &http.Transport{TLSClientConfig: tlsConfig, MaxIdleConnsPerHost: 32}
	t.Cleanup(transport.CloseIdleConnections)
	p := &Pebble{
		CAFile: certFile, HTTPAddress: FreeAddress(t), TLSAddress: FreeAddress(t),
		t: t, client: &http.Client{Transport: transport}, management: FreeAddress(t),
	}

	profiles := map[string]map[string]int{}
	for name, life := range options.Profiles {
		profiles[name] = map[string]int{"validityPeriod": int(life.Seconds())}
	}
	config, err := json.Marshal(map[string]map[string]any{"pebble": {
		"listenAddress": address, "managementListenAddress": p.management, "certificate": certFile, "privateKey": keyFile,
		"httpPort": netip.MustParseAddrPort(p.HTTPAddress).Port(), "tlsPort": netip.MustParseAddrPort(p.TLSAddress).Port(),
		"externalAccountBindingRequired": len(options.EAB) > 0, "externalAccountMACKeys": options.EAB,
		"keyAlgorithm": "ecdsa", "profiles": profiles,
	}})
	must.NoError(t, err)
	configFile := filepath.Join(t.TempDir(), "pebble.json")
	must.NoError(t, os.WriteFile(configFile, config, 0o600))

	cmd := exec.Command(program, "-strict", "-config", configFile, "-dnsserver", options.DNS)
	cmd.Env = []string{"PEBBLE_VA_NOSLEEP=1"}
	runDaemon(t, cmd, os.Kill, func() bool { return listens(address) && listens(p.management) })
	p.log = cmd.Stdout.(*os.File).Name()

	// The proxy keeps the Host header, from which Pebble makes its URLs.
	quiet := log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: address})
	proxy.Transport, proxy.ErrorLog = transport, quiet
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := p.interceptor.Load(); intercept != nil && *intercept != nil {
			(*intercept)(w, r, proxy)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	front.TLS, front.Config.ErrorLog = tlsConfig, quiet
	front.StartTLS()
	t.Cleanup(front.Close)
	p.Directory = front.URL + "/dir"
	return p
}

// Intercept has every request go through f from now on, or through nothing if it is nil.
func (p *Pebble) Intercept(f Interceptor) { p.interceptor.Store(&f) }

// PebbleCounts is what a [Pebble] has made. Replacements counts the orders with `replaces`.
type PebbleCounts struct{ Accounts, Orders, Replacements, Certificates int }

// Counts returns what it has made so far.
func (p *Pebble) Counts() PebbleCounts {
	p.t.Helper()
	text, err := os.ReadFile(p.log)
	must.NoError(p.t, err)
	count := func(words string) int { return strings.Count(string(text), words) }
	return PebbleCounts{count("accounts in memory"), count("Added order"), count("is a replacement of"), count("Issued certificate")}
}

// Roots returns the root of the certificates that it issues.
func (p *Pebble) Roots() *x509.CertPool {
	p.t.Helper()
	roots := x509.NewCertPool()
	must.True(p.t, roots.AppendCertsFromPEM(p.get("/roots/0")))
	return roots
}

// Revoked reports whether a certificate has been revoked.
func (p *Pebble) Revoked(leaf *x509.Certificate) bool {
	p.t.Helper()
	var answer struct{ Status string }
	must.NoError(p.t, json.Unmarshal(p.get("/cert-status-by-serial/"+leaf.SerialNumber.Text(16)), &answer))
	return answer.Status == "Revoked"
}

func (p *Pebble) get(path string) []byte {
	p.t.Helper()
	response, err := p.client.Get("https://" + p.management + path)
	must.NoError(p.t, err)
	defer response.Body.Close()
	must.Eq(p.t, http.StatusOK, response.StatusCode)
	body, err := io.ReadAll(response.Body)
	must.NoError(p.t, err)
	return body
}
