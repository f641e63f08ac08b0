package acme

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/jobspec"
)

// rig is a signer with no challenge yet, its CA and the CA's name server.
type rig struct {
	t      *testing.T
	knot   *servers.Knot
	pebble *servers.Pebble
	env    *resource.Env
	spec   *jobspec.ACME
	taken  string // an address that the test itself listens on
}

func newRig(t *testing.T, options servers.PebbleOptions) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{t: t, env: resourcetest.New(t).Env, knot: servers.StartKnot(t, map[string]string{
		"example.test": "* A 127.0.0.1\n_acme-challenge.handed CNAME elsewhere\n_acme-challenge TXT theirs",
		"shop.test":    "* CNAME balancer.elsewhere.invalid.",
	})}
	options.DNS = r.knot.Address
	r.pebble, r.env.Now = servers.StartPebble(t, options), time.Now
	r.spec = &jobspec.ACME{Directory: r.pebble.Directory, CAFile: r.pebble.CAFile}
	return r
}

func (r *rig) file(text string) string {
	path := filepath.Join(r.t.TempDir(), "file")
	// A child that another test forks meanwhile would hold it open, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must.NoError(r.t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

func (r *rig) byHTTP() *rig {
	r.spec.HTTP01 = &jobspec.HTTP01{Listen: r.pebble.HTTPAddress}
	return r
}

func (r *rig) byDNS() *rig {
	r.spec.DNS01 = &jobspec.DNS01{Resolvers: []string{r.knot.Address}, Timeout: time.Minute, RFC2136: &jobspec.RFC2136{
		Server: r.knot.Address, KeyName: servers.KnotKey, SecretFile: r.file("\ufeff" + r.knot.Secret + "\r\n"),
	}}
	return r
}

func (r *rig) order(names ...string) *signer.Order {
	key, err := r.env.NewKey(jobspec.ECDSAP256)
	must.NoError(r.t, err)
	o := &signer.Order{Request: signer.Request{Names: names, Key: key}}
	o.Save = func(_ context.Context, state []byte) error {
		o.State = state
		return nil
	}
	return o
}

func (r *rig) issue(o *signer.Order) signer.Leaf {
	r.t.Helper()
	answer, err := New(r.env, r.spec).Sign(r.t.Context(), o)
	must.NoError(r.t, err)
	issued, ok := answer.(signer.Issued)
	must.True(r.t, ok, must.Sprint(answer))
	for _, name := range o.Names {
		must.NoError(r.t, issued.Chain[0].VerifyHostname(strings.Replace(name, "*", "any", 1)))
	}
	r.awaitClosed(r.pebble.HTTPAddress)
	r.awaitClosed(r.pebble.TLSAddress)
	return signer.Leaf{Chain: issued.Chain, Key: o.Key}
}

// awaitClosed waits for the end of a listener. A child that another test has forked keeps one
// open until it has started its program.
func (r *rig) awaitClosed(address string) {
	r.t.Helper()
	if address == r.taken {
		return
	}
	must.Wait(r.t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(5*time.Millisecond), wait.BoolFunc(func() bool {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	})), must.Sprint("something still listens on ", address))
}

func (r *rig) fail(o *signer.Order, why string) error {
	r.t.Helper()
	_, err := New(r.env, r.spec).Sign(r.t.Context(), o)
	must.ErrorContains(r.t, err, why)
	return err
}

// count counts the requests for a path from now on.
func (r *rig) count(path string) *atomic.Int32 {
	n := new(atomic.Int32)
	r.pebble.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasPrefix(request.URL.Path, path) {
			n.Add(1)
		}
		next.ServeHTTP(w, request)
	})
	return n
}

func TestAddressesAndLongNamesAreProvedOnEitherPort(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	long := strings.Repeat("x", 63) + ".example.test"
	r.issue(r.order("127.0.0.1", long))

	// Another account, so that no authorization is reused.
	r.env.Shared = resourcetest.New(t).Env.Shared
	r.spec.HTTP01, r.spec.TLSALPN01 = nil, &jobspec.TLSALPN01{Listen: r.pebble.TLSAddress}
	r.issue(r.order("127.0.0.1", long))

	for _, address := range []string{r.pebble.HTTPAddress, r.pebble.TLSAddress} {
		l, err := net.Listen("tcp", address)
		must.NoError(t, err)
		must.NoError(t, l.Close())
	}
}

func TestRequestHasNoUsageAndNoCommonNameThatACAWouldRefuse(t *testing.T) {
	names := []string{"127.0.0.1", "a.example.test"}
	for written, asked := range map[string]string{"": "", "127.0.0.1": "", "other": "", "A.example.test": "a.example.test"} {
		request := signingRequest(signer.Request{CommonName: written, Names: names, Server: true, Client: true})
		must.Eq(t, asked, request.Subject.CommonName)
		must.SliceEmpty(t, request.ExtraExtensions)
	}
}

func TestExternalAccountProfileAndTTL(t *testing.T) {
	key := []byte(strings.Repeat("\xfb\xff", 16))
	r := newRig(t, servers.PebbleOptions{
		EAB:      map[string]string{"customer": base64.RawURLEncoding.EncodeToString(key)},
		Profiles: map[string]time.Duration{"short": time.Hour, "long": 1000 * time.Hour},
	}).byHTTP()
	life := func(l signer.Leaf) time.Duration { return time.Until(l.Chain[0].NotAfter).Round(time.Minute) }

	o := r.order("a.example.test")
	_ = r.fail(o, "add an eab block")
	r.spec.EAB = &jobspec.EAB{KeyID: "customer", HMACKeyFile: r.file("key: abc")}
	must.True(t, signer.IsFree(r.fail(o, "must hold only the key")))
	r.spec.EAB.HMACKeyFile, r.spec.Profile = r.file(base64.StdEncoding.EncodeToString(key)+"\r\n"), "medium"
	_ = r.fail(o, `no profile "medium"; it has ["long" "short"]`)
	r.spec.Profile, r.spec.Email = "short", "ops@example.com"
	must.Eq(t, time.Hour, life(r.issue(o)))

	o = r.order("a.example.test")
	o.TTL = 20 * time.Minute
	must.Eq(t, o.TTL, life(r.issue(o)))
	must.Eq(t, 1, r.pebble.Counts().Accounts)
}

func TestRefusedReplacementIsOrderedAgainWithout(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	first := r.issue(r.order("a.example.test"))
	renew := func() {
		o := r.order("a.example.test")
		o.Replaces = first.Chain[0]
		r.issue(o)
	}
	renew()
	renew() // it has been replaced already
	r.env.Shared = resourcetest.New(t).Env.Shared
	renew() // it is another account's
	must.Eq(t, servers.PebbleCounts{Accounts: 2, Orders: 4, Replacements: 1, Certificates: 4}, r.pebble.Counts())
}

func TestCertificateDoesNotWaitForRenewalInformation(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	checks := r.count(servers.PebbleRenewalInfo)
	r.issue(r.order("a.example.test"))
	must.Zero(t, checks.Load())
}

func TestRevokedLeafIsDueAtTheNextCheck(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	ca, leaf := New(r.env, r.spec), r.issue(r.order("a.example.test"))
	advice, err := ca.Advise(t.Context(), leaf)
	must.NoError(t, err)
	must.Between(t, 50*24*time.Hour, time.Until(advice.Start), 70*24*time.Hour)
	must.Between(t, time.Hour, time.Until(advice.AskAgain), maxCheck)

	must.NoError(t, ca.Revoke(t.Context(), leaf))
	must.NoError(t, ca.Revoke(t.Context(), leaf))
	must.True(t, r.pebble.Revoked(leaf.Chain[0]))
	advice, err = ca.Advise(t.Context(), leaf)
	must.NoError(t, err)
	must.True(t, !advice.End.IsZero() && !advice.End.After(time.Now()))
}

func TestRecordsGoWhereTheCALooksAndOnlyOursAreRemoved(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byDNS()
	var standing atomic.Pointer[[]string]
	r.pebble.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasPrefix(request.URL.Path, servers.PebbleChallenge) {
			standing.CompareAndSwap(nil, new(r.knot.TXT()))
		}
		next.ServeHTTP(w, request)
	})
	r.issue(r.order("example.test", "*.example.test", "handed.example.test", "www.shop.test"))
	var names []string
	for _, record := range *standing.Load() {
		names = append(names, strings.Fields(record)[0])
	}
	const own = "_acme-challenge.example.test."
	must.Eq(t, []string{own, own, own, "_acme-challenge.www.shop.test.", "elsewhere.example.test."}, names)
	must.Eq(t, []string{own + " theirs"}, r.knot.TXT())
}

func TestWrongSecretIsNamedAndCostsNoValidation(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byDNS()
	validations, o, right := r.count(servers.PebbleChallenge), r.order("a.example.test"), r.spec.DNS01.RFC2136.SecretFile
	r.spec.DNS01.RFC2136.SecretFile = r.file("d3Jvbmc=")
	must.Eq(t, 1, strings.Count(r.fail(o, "the secret is wrong").Error(), "BADSIG"))
	must.Zero(t, validations.Load())

	r.spec.DNS01.RFC2136.SecretFile = right
	r.issue(o)
	must.Eq(t, 1, r.pebble.Counts().Orders)
}

func TestFaultThatShowsOnThisHostCostsTheCANothing(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byDNS()
	requests, update := r.count("/"), r.spec.DNS01.RFC2136
	failsFree := func(why string) { must.True(t, signer.IsFree(r.fail(r.order("a.example.test"), why))) }
	update.SecretFile += ".absent"
	failsFree("does not exist")
	update.SecretFile = r.file("hmac-md5:acme:" + r.knot.Secret)
	failsFree("hmac-md5, which is not supported")
	update.SecretFile, update.Algorithm = r.file("hmac-sha256:acme:"+r.knot.Secret), "hmac-sha512"
	failsFree("algorithm says hmac-sha512")
	r.spec.DNS01 = &jobspec.DNS01{Command: r.file("#!/bin/sh\r\n")}
	failsFree("CRLF")
	must.Zero(t, requests.Load())

	// One challenge that can be answered is enough.
	r.byHTTP().issue(r.order("a.example.test"))
}

func TestUpdateIsSignedWithTheAlgorithmInTheSecretFile(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byDNS()
	// The server has this secret for hmac-sha256 alone.
	r.spec.DNS01.RFC2136.SecretFile = r.file(fmt.Sprintf("key \"acme\" { algorithm hmac-sha512; secret %q; };", r.knot.Secret))
	_ = r.fail(r.order("a.example.test"), "BADKEY")
}

func TestCommandThatFailsIsCleanedUpAfterAndCostsNoValidation(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{})
	command := r.file("#!/bin/sh\necho \"$@\" >>calls\n[ $1 = cleanup ] || [ -e mended ] || { echo no such zone >&2; exit 3; }\n")
	beside := func(name string) string { return filepath.Join(filepath.Dir(command), name) }
	calls := func() []string {
		text, err := os.ReadFile(beside("calls"))
		must.NoError(t, err)
		return strings.Fields(string(text))
	}
	r.spec.DNS01 = &jobspec.DNS01{Command: command, Resolvers: []string{r.knot.Address}, Timeout: 100 * time.Millisecond}
	validations, o := r.count(servers.PebbleChallenge), r.order("a.example.test")
	_ = r.fail(o, `exit status 3: "no such zone"`)
	record, value := "_acme-challenge.a.example.test.", calls()[2]
	must.Eq(t, []string{"present", record, value, "cleanup", record, value}, calls())

	must.NoError(t, os.WriteFile(beside("mended"), nil, 0o600))
	_ = r.fail(o, r.knot.Address+" does not have it")
	must.Zero(t, validations.Load())

	r.knot.Add("example.test", fmt.Sprintf("%s 1 TXT %q", record, value))
	r.issue(o)
	must.SliceLen(t, 18, calls())

	r.env.DenyRead = []string{filepath.Dir(command)}
	_ = r.fail(r.order("b.example.test"), "where a task could change it")
}

func TestAnotherChallengeIsTriedWhenOneCannotBeAnswered(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	other, err := net.Listen("tcp", r.pebble.HTTPAddress)
	must.NoError(t, err)
	defer other.Close()
	r.taken = r.pebble.HTTPAddress
	o := r.order("a.example.test")
	_ = r.fail(o, "give http_01 a webroot")
	r.byDNS().issue(o)

	// Here the port is free, and the CA is answered by someone else.
	go func() { _ = http.Serve(other, http.NotFoundHandler()) }()
	r.spec.HTTP01.Listen, o = servers.FreeAddress(t), r.order("b.example.test")
	_ = r.fail(o, "b.example.test failed http-01: the CA answered unauthorized")
	r.issue(o)
}

func TestAccountThatTheCAHasLostIsRegisteredAgain(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	r.issue(r.order("a.example.test"))
	ca := New(r.env, r.spec)
	must.NoError(t, ca.amendAccount(t.Context(), func(a *accountRecord) { a.URL += "0" }))
	r.issue(r.order("b.example.test"))
}

func TestUntrustedDirectoryPointsToCAFile(t *testing.T) {
	r := newRig(t, servers.PebbleOptions{}).byHTTP()
	r.spec.CAFile = ""
	_ = r.fail(r.order("a.example.test"), "needs its root in ca_file")
	r.spec.CAFile = r.file("not PEM")
	_ = r.fail(r.order("a.example.test"), "holds no certificate")
}
