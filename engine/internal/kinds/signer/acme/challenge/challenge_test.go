package challenge

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

func serveDNS(t *testing.T, address string, answer func(question *dns.Msg) *dns.Msg) {
	conn, err := net.ListenPacket("udp", address)
	must.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, m *dns.Msg) { _ = w.WriteMsg(answer(m)) }))
	}()
}

func TestEveryNameServerMustHaveTheRecordAtAnyOfItsAddresses(t *testing.T) {
	knot := servers.StartKnot(t, map[string]string{"example.test": "@ NS slow\nslow A 127.0.0.2\nslow A 127.0.0.3"})
	_, port, _ := net.SplitHostPort(knot.Address)
	var caughtUp atomic.Bool
	serveDNS(t, "127.0.0.2:"+port, func(m *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(m, dns.RcodeServerFailure) })
	serveDNS(t, "127.0.0.3:"+port, func(m *dns.Msg) *dns.Msg {
		if reply, _, err := (&dns.Client{Timeout: time.Minute}).Exchange(m, knot.Address); err == nil && caughtUp.Load() {
			return reply
		}
		return new(dns.Msg).SetRcode(m, dns.RcodeNameError)
	})
	s := dnsSolver{timeout: 100 * time.Millisecond, lookup: lookup{port: port, system: func() ([]string, error) { return []string{knot.Address}, nil }}}
	p, err := s.Prepare(t.Context(), Proof{Name: "*.a.example.test", KeyAuthorization: "k"})
	must.NoError(t, err)
	must.Eq(t, "example.test.", p.Zone)

	knot.Add(p.Zone, fmt.Sprintf("_acme-challenge.a.example.test. 1 TXT %q", p.digest()))
	must.ErrorContains(t, s.Await(t.Context(), p), "slow.example.test does not have it")
	caughtUp.Store(true)
	s.timeout = time.Minute
	must.NoError(t, s.Await(t.Context(), p))
}

func TestAliasesAreFollowedToAnotherZoneButNotRoundALoop(t *testing.T) {
	knot := servers.StartKnot(t, map[string]string{"example.test": "a CNAME b\nb CNAME a\nc CNAME d\nd CNAME x.y.other.test.", "other.test": ""})
	l := newLookup([]string{knot.Address}, "")
	record, zone, err := l.locate(t.Context(), "c.example.test")
	must.NoError(t, err)
	must.Eq(t, []string{"x.y.other.test.", "other.test."}, []string{record, zone})
	_, _, err = l.locate(t.Context(), "a.example.test")
	must.ErrorContains(t, err, "loop")
}

func TestStandingRecordMustNameTheCAAndTheAccount(t *testing.T) {
	p, now := Proof{Account: "https://ca.test/1", Issuers: []string{"ca.test"}}, time.Unix(100, 0)
	for value, want := range map[string][2]bool{ // for the name, and for its wildcard
		"ca.test; accounturi=https://ca.test/1":                     {true, false},
		"CA.test.;accounturi = https://ca.test/1 ; Policy=Wildcard": {true, true},
		"ca.test; accounturi=https://ca.test/1; persistUntil=101":   {true, false},
		"ca.test; accounturi=https://ca.test/1; persistUntil=99":    {},
		"ca.test; accounturi=https://ca.test/12":                    {},
		"other.test; accounturi=https://ca.test/1":                  {},
	} {
		must.Eq(t, want, [2]bool{grants(value, p, false, now), grants(value, p, true, now)}, must.Sprint(value))
	}
}

func FuzzStandingRecord(f *testing.F) {
	f.Add("ca.test; accounturi=mine; policy=wildcard")
	f.Fuzz(func(t *testing.T, value string) {
		if grants(value, Proof{Account: "mine", Issuers: []string{"ca.test"}}, false, time.Unix(0, 0)) {
			must.StrContains(t, value, "mine")
		}
	})
}

func TestCommandsOutputIsQuotedWithoutItsCredentials(t *testing.T) {
	said := quote(strings.Repeat("x", 1000)+"\nbad token hunter2hunter2\nfor example.com\n", []string{"DNS_API_TOKEN=hunter2hunter2", "ZONE=example.com"})
	must.StrHasSuffix(t, "x bad token (hidden) for example.com", said)
	must.LessEq(t, maxQuoted, len(said))
}

func TestTokenCannotNameAFile(t *testing.T) {
	_, err := httpSolver{}.Prepare(t.Context(), Proof{Token: "../../index.html"})
	must.ErrorContains(t, err, "not base64url")
}

func TestTaskStartsOnlyOnceTheListenerHasLetGo(t *testing.T) {
	env, webroot, address := new(resource.Env), t.TempDir(), servers.FreeAddress(t)
	env.Host.Folders = []string{webroot}
	s, p := NewSolvers(env, &jobspec.ACME{HTTP01: &jobspec.HTTP01{Listen: address, Webroot: webroot}})[0], Proof{Token: "t", KeyAuthorization: "t.k"}
	must.NoError(t, s.Place(t.Context(), p))
	bound := make(chan error)
	go func() {
		defer env.PortGate.Start(t.Context())()
		l, err := net.Listen("tcp", address)
		if err == nil {
			err = l.Close()
		}
		bound <- err
	}()
	for token, status := range map[string]int{"t": http.StatusOK, "other": http.StatusNotFound} {
		response, err := http.Get("http://" + address + httpFolder + token)
		must.NoError(t, err)
		must.NoError(t, response.Body.Close())
		must.Eq(t, status, response.StatusCode)
	}
	must.FileContains(t, filepath.Join(webroot, httpFolder, "t"), "t.k")
	must.NoError(t, s.Remove(t.Context(), p))
	must.NoError(t, <-bound)
}

func TestOrderWithTwoNamesDoesNotWaitForATaskThatWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, since := &loan{gate: new(resource.PortGate)}, time.Now()
		first := l.take(t.Context())
		started := make(chan func())
		go func() { started <- l.gate.Start(t.Context()) }()
		synctest.Wait()
		l.take(t.Context())()
		first()
		(<-started)()
		must.Less(t, time.Second, time.Since(since))
	})
}
