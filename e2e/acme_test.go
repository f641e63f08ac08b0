package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

var acmeInFull = flag.Bool("acme", false, "have the ACME tests go through 5 renewals and 20 restarts")

const acmeLeaf = theTask + "/certificate.c"

// acmeWorld is a CA, and the name server that it asks. Every name in example.test leads to loopback.
type acmeWorld struct {
	*servers.Pebble
	knot *servers.Knot

	secretFile string
}

func newACMEWorld(t testing.TB, life time.Duration) *acmeWorld {
	t.Helper()
	w := &acmeWorld{knot: servers.StartKnot(t, map[string]string{"example.test": "@ A 127.0.0.1\n* A 127.0.0.1"}), secretFile: filepath.Join(t.TempDir(), "tsig.key")}
	w.Pebble = servers.StartPebble(t, servers.PebbleOptions{DNS: w.knot.Address, Profiles: map[string]time.Duration{"default": life}})
	must.NoError(t, os.WriteFile(w.secretFile, []byte(w.knot.Secret+"\n"), 0o600))
	return w
}

// signer returns the block "public".
func (w *acmeWorld) signer(challenge string) string {
	return fmt.Sprintf("signer \"public\" {\nacme {\ndirectory = %q\nca_file = %q\naccept_terms = true\n%s\n}\n}", w.Directory, w.CAFile, challenge)
}

func (w *acmeWorld) byHTTP() string { return fmt.Sprintf("http_01 { listen = %q }", w.HTTPAddress) }

// byDNS sends its updates to a server, and looks for them in the CA's.
func (w *acmeWorld) byDNS(server string) string {
	return fmt.Sprintf("dns_01 {\nresolvers = [%q]\nrfc2136 {\nserver = %q\nkey_name = %q\nsecret_file = %q\n}\n}", w.knot.Address, server, servers.KnotKey, w.secretFile)
}

// job has instances of a witness with the certificate "c".
func (w *acmeWorld) job(challenge string, count int, names ...string) string {
	return oneGroup(w.signer(challenge), fmt.Sprintf("count = %d\n", count)+
		witness("t", fmt.Sprintf("certificate \"c\" {\nsigner = \"public\"\ndns_names = [\"%s\"]\nchange_mode = \"signal\"\n}", strings.Join(names, `", "`))))
}

// verify checks the certificate "c" as a client of the CA would.
func (w *acmeWorld) verify(s *site, name string) {
	s.t.Helper()
	chain, intermediates := s.certs(s.taskPath(theTask, "secrets/c/tls.crt")), x509.NewCertPool()
	must.SliceLen(s.t, 2, chain)
	intermediates.AddCert(chain[1])
	_, err := chain[0].Verify(x509.VerifyOptions{DNSName: name, Roots: w.Roots(), Intermediates: intermediates})
	must.NoError(s.t, err)
}

func TestACMENginxExampleFailsNoHandshakeThroughRenewals(t *testing.T) {
	t.Parallel()
	renewals := map[bool]int{false: 1, true: 5}[*acmeInFull]
	for _, challenge := range []string{"http-01", "dns-01"} {
		t.Run(challenge, func(t *testing.T) {
			t.Parallel()
			s, w, address := newSite(t), newACMEWorld(t, 30*time.Second), servers.FreeAddress(t)
			s.env = []string{"PATH=" + filepath.Dir(servers.Require(t, "nginx")) + ":" + os.Getenv("PATH")}
			job := strings.Replace(s.read(examplePath(t, "https.hcl")), "acme {", fmt.Sprintf("acme {\nca_file = %q", w.CAFile), 1)
			if challenge == "dns-01" {
				before, rest, _ := strings.Cut(job, "http_01 {")
				_, after, _ := strings.Cut(rest, "}")
				job = before + w.byDNS(w.knot.Address) + strings.Replace(after, "[var.domain]", `["example.test", "*.example.test"]`, 1)
			}
			s.write("job.hcl", job)
			use := func(directory string) {
				s.write("site.vars", fmt.Sprintf("domain = \"www.example.test\"\naccept_terms = true\ndirectory = %q\nwebroot = %q\nhttp = %q\nhttps = %q\n",
					directory, s.path("www/acme"), w.HTTPAddress, address))
			}
			use(w.Directory)
			// Under root, nginx serves the webroot as another user, whom the umask must not shut out.
			cmd := s.command("run", "--allow-write", s.path("www/acme"), "--var-file", "site.vars", "job.hcl")
			masked := exec.Command("sh", append([]string{"-c", `umask 077; exec "$@"`, "sh"}, cmd.Args...)...)
			masked.Dir, masked.Env = cmd.Dir, cmd.Env
			r := s.startCommand(masked)

			client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: w.Roots(), ServerName: "www.example.test"}}}
			leaves, handshakes := map[string]bool{}, 0
			get := func() error {
				response, err := client.Get("https://" + address)
				if err != nil {
					return err
				}
				leaves[response.TLS.PeerCertificates[0].SerialNumber.String()], handshakes = true, handshakes+1
				return response.Body.Close()
			}
			s.eventually("nginx answers", func() bool { return get() == nil })
			awaitLeaves := func(n int) {
				s.eventually("nginx has a new certificate", func() bool {
					must.NoError(t, get())
					return len(leaves) >= n
				})
			}
			for n := range renewals {
				awaitLeaves(n + 2)
			}
			must.Eq(t, servers.PebbleCounts{Accounts: 1, Orders: renewals + 1, Replacements: renewals, Certificates: renewals + 1}, w.Counts())

			// The guide moves to another directory. Its new account has no authorization to reuse.
			use(w.Directory + "?production")
			s.do("reload")
			awaitLeaves(renewals + 2)
			must.Eq(t, 2, w.Counts().Accounts)
			must.Zero(t, s.awaitState("site/web.0/nginx", api.Running).Restarts)
			must.Eq(t, 0, r.interrupt())
			t.Log(handshakes, "handshakes")
			must.StrNotContains(t, r.output(), "failed")
			must.SliceEmpty(t, w.knot.TXT())
			tokens, _ := filepath.Glob(s.path("www/acme/.well-known/acme-challenge/*"))
			must.SliceEmpty(t, tokens)
		})
	}
}

func TestACMEInstancesRestartsAndPlansCauseNoOrder(t *testing.T) {
	t.Parallel()
	s, w := newSite(t), newACMEWorld(t, 90*24*time.Hour)
	s.write("job.hcl", w.job(fmt.Sprintf("tls_alpn_01 { listen = %q }", w.TLSAddress), 10, "bücher.example.test"))
	must.StrContains(t, s.do("plan", "--until", "100d", "job.hcl"), "renew")
	must.Eq(t, servers.PebbleCounts{}, w.Counts())

	r := s.start("run", "job.hcl")
	for i := range 10 {
		s.awaitState(fmt.Sprintf("j/g.%d/t", i), api.Running)
	}
	w.verify(s, "xn--bcher-kva.example.test")
	for range map[bool]int{false: 3, true: 20}[*acmeInFull] {
		r.kill()
		r = s.start("run", "job.hcl")
		s.awaitState(acmeLeaf, api.Ready)
	}
	s.do("reload")
	s.do("plan", "--until", "100d")
	s.quiesce(theTask)
	must.Eq(t, servers.PebbleCounts{Accounts: 1, Orders: 1, Certificates: 1}, w.Counts())
	must.SliceEmpty(t, s.journal(theTask, "HUP"))
}

// The CA reaches the hosts through a load balancer, which may pick any of them.
func TestACMEHostsShareOneOrderAndAllAnswerItsChallenge(t *testing.T) {
	t.Parallel()
	w, f := newACMEWorld(t, 90*24*time.Hour), newFleet(t)
	hosts := f.launch(3, oneGroup("", witness("t", "")), "--allow-write", "www")
	balancer := &http.Server{Addr: w.HTTPAddress, Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		var answer []byte
		for _, h := range hosts {
			var err error
			if answer, err = os.ReadFile(h.path("www" + r.URL.Path)); err != nil {
				http.Error(out, h.name+" has no answer", http.StatusNotFound)
				return
			}
		}
		_, _ = out.Write(answer)
	})}
	go func() { _ = balancer.ListenAndServe() }()
	t.Cleanup(func() { _ = balancer.Close() })

	// The order waits until every host wants it.
	reloaded := make(chan struct{})
	w.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		select {
		case <-reloaded:
			next.ServeHTTP(out, r)
		case <-t.Context().Done():
		}
	})
	for _, h := range hosts {
		h.write("job.hcl", w.job(`http_01 { webroot = "www" }`, 1, "www.example.test"))
		h.do("reload")
	}
	close(reloaded)
	for _, h := range hosts {
		must.True(t, h.leaf().Equal(hosts[0].leaf()))
		h.eventually("its answer is removed", func() bool {
			tokens, _ := filepath.Glob(h.path("www/.well-known/acme-challenge/*"))
			return len(tokens) == 0
		})
	}
	must.Eq(t, servers.PebbleCounts{Accounts: 1, Orders: 1, Certificates: 1}, w.Counts())
}

func TestACMEStatusShowsTheStandingRecordAndThenTheCAsRefusal(t *testing.T) {
	t.Parallel()
	s, w := newSite(t), newACMEWorld(t, 90*24*time.Hour)
	s.write("job.hcl", w.job(fmt.Sprintf("dns_persist_01 { resolvers = [%q] }", w.knot.Address), 1, "*.example.test"))
	r := s.start("run", "job.hcl")
	status := s.await(acmeLeaf, "names a record", func(r api.Resource) bool { return strings.Contains(r.Error, "IN TXT") })
	must.StrContains(t, s.do("status"), "_validation-persist.example.test. IN TXT")
	record := regexp.MustCompile(`_validation-persist.*"`).FindString(status.Error)
	w.knot.Add("example.test", record)
	s.quiesce(theTask)
	w.verify(s, "www.example.test")
	leaf := s.leaf("c")

	var orders atomic.Int32
	w.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path != servers.PebbleNewOrder {
			next.ServeHTTP(out, r)
			return
		}
		orders.Add(1)
		out.Header().Set("Retry-After", "7200")
		out.WriteHeader(http.StatusTooManyRequests)
		_, _ = io.WriteString(out, `{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many certificates"}`)
	})
	for range 2 {
		s.awaitEngine()
		s.try("rotate", "certificate.c")
		s.awaitStale(acmeLeaf, "the CA answered rateLimited: too many certificates")
		must.Between(t, 110*time.Minute, time.Until(s.status()[acmeLeaf].NextAt), 2*time.Hour)
		r.kill()
		r = s.start("run", "job.hcl")
	}
	s.awaitStale(acmeLeaf, "rateLimited")
	must.Eq(t, 1, orders.Load())
	must.True(t, leaf.Equal(s.leaf("c")))
}

func TestACMECertificateIsReplacedForANewDirectoryAndWhenRevoked(t *testing.T) {
	t.Parallel()
	s, staging, production := newSite(t), newACMEWorld(t, 90*24*time.Hour), newACMEWorld(t, 90*24*time.Hour)
	s.write("job.hcl", staging.job(staging.byHTTP(), 1, "www.example.test"))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	first := s.leaf("c")

	production.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
	s.write("job.hcl", production.job(production.byHTTP(), 1, "www.example.test"))
	s.do("reload")
	s.awaitStale(acmeLeaf, "unreachable")
	staging.verify(s, "www.example.test")

	production.Intercept(nil)
	second := s.nextLeaf(first)
	production.verify(s, "www.example.test")

	s.do("revoke", "certificate.c")
	must.True(t, production.Revoked(second))
	must.NotEq(t, second.RawSubjectPublicKeyInfo, s.nextLeaf(second).RawSubjectPublicKeyInfo)
	must.SliceLen(t, 1, s.journal(theTask, "start"))
}

func TestACMEWebrootThatMayNotBeWrittenFailsTheFirstStart(t *testing.T) {
	t.Parallel()
	s, w := newSite(t), newACMEWorld(t, time.Hour)
	s.write("job.hcl", w.job(`http_01 { webroot = "www" }`, 1, "www.example.test"))
	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "--allow-write")
	must.Eq(t, servers.PebbleCounts{}, w.Counts())
}

func TestACMERetryAfterHoldsForARevocationAndForRenewalInformation(t *testing.T) {
	t.Parallel()
	s, w := newSite(t), newACMEWorld(t, 30*time.Second)
	var checks, revocations atomic.Int32
	w.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case strings.HasPrefix(r.URL.Path, servers.PebbleRenewalInfo):
			checks.Add(1)
		case r.URL.Path == servers.PebbleRevoke:
			revocations.Add(1)
		default:
			next.ServeHTTP(out, r)
			return
		}
		out.Header().Set("Retry-After", "7200")
		out.WriteHeader(http.StatusTooManyRequests)
	})
	s.write("job.hcl", w.job(w.byHTTP(), 1, "www.example.test"))
	s.start("run", "job.hcl")
	s.quiesce(theTask)

	// With no time named, it would ask after each tenth of the leaf's life.
	second := s.nextLeaf(s.leaf("c"))
	must.Between(t, 1, checks.Load(), int32(w.Counts().Certificates))

	s.do("revoke", "certificate.c")
	s.nextLeaf(second)
	s.do("rotate", "certificate.c") // which ends any wait that the CA did not name
	s.eventually("the leaf is replaced", func() bool { return w.Counts().Certificates > 3 })
	must.Eq(t, 1, revocations.Load())
}
