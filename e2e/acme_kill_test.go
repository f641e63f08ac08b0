package e2e

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// tripwire kills an engine when it comes to a step.
type tripwire struct {
	step   string
	engine chan *run
}

// at reports whether it has killed the engine.
func (w *tripwire) at(step string) bool {
	if !strings.HasPrefix(step, w.step) {
		return false
	}
	engine, armed := <-w.engine
	if armed {
		engine.kill()
	}
	return armed
}

// relayUpdates passes DNS updates on to a server, and has each go by the tripwire.
func relayUpdates(t *testing.T, server string, wire *atomic.Pointer[tripwire]) (address string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	relay := func(client *dns.Conn) {
		defer client.Close()
		var update dns.Msg
		request, _ := client.ReadMsgHeader(nil)
		if update.Unpack(request) != nil || len(update.Ns) == 0 {
			return
		}
		step := map[bool]string{true: "add", false: "remove"}[update.Ns[0].Header().Class == dns.ClassINET]
		upstream, err := dns.Dial("tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		if wire.Load().at("before " + step) {
			return
		}
		_, _ = upstream.Write(request)
		if reply, err := upstream.ReadMsgHeader(nil); err == nil && !wire.Load().at("after "+step) {
			_, _ = client.Write(reply)
		}
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go relay(&dns.Conn{Conn: conn})
		}
	}()
	return l.Addr().String()
}

func TestACMEEngineKilledAtEachStepOfAnOrderWastesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	w := newACMEWorld(t, 90*24*time.Hour)
	var wire atomic.Pointer[tripwire]
	relay := relayUpdates(t, w.knot.Address, &wire)
	w.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		if wire.Load().at("before " + r.URL.Path) {
			return
		}
		reply := httptest.NewRecorder()
		if next.ServeHTTP(reply, r); reply.Code < http.StatusBadRequest && wire.Load().at("after "+r.URL.Path) {
			return
		}
		maps.Copy(out.Header(), reply.Header())
		out.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(out)
	})

	runUntil := func(s *site, step string) {
		trip := &tripwire{step, make(chan *run, 1)}
		wire.Store(trip)
		r := s.start("run", "job.hcl")
		trip.engine <- r
		close(trip.engine)
		must.Eq(s.t, -1, r.wait())
	}

	moments := []string{"after "}
	if *acmeInFull {
		moments = append(moments, "before ")
	}
	for i, step := range []string{
		servers.PebbleNewAccount, servers.PebbleNewOrder, servers.PebbleAuthorization, "add", servers.PebbleChallenge, "remove",
		servers.PebbleOrder, servers.PebbleFinalize, servers.PebbleCertificate, servers.PebbleRenewalInfo,
	} {
		for _, moment := range moments {
			t.Run(moment+strings.Trim(step, "/"), func(t *testing.T) {
				s, before, name := newSite(t), w.Counts(), fmt.Sprintf("n%d.example.test", i)
				s.write("job.hcl", w.job(w.byDNS(relay), 1, name, "*."+name))
				runUntil(s, moment+step)

				r := s.start("run", "job.hcl")
				s.awaitState(theTask, api.Running)
				w.verify(s, name)
				after := w.Counts()
				must.Eq(t, 1, after.Accounts-before.Accounts)
				must.Eq(t, 1, after.Certificates-before.Certificates)
				// The protocol has no way to find an order whose URL never arrived.
				must.Eq(t, map[bool]int{false: 1, true: 2}[moment+step == "after "+servers.PebbleNewOrder], after.Orders-before.Orders)
				must.SliceEmpty(t, w.knot.TXT())
				must.StrNotContains(t, r.output(), "failed")
			})
		}
	}

	t.Run("and the certificate is gone from the job", func(t *testing.T) {
		if !*acmeInFull {
			t.Skip("it waits 10 s; pass -acme")
		}
		s := newSite(t)
		s.write("job.hcl", w.job(w.byDNS(relay), 1, "gone.example.test"))
		runUntil(s, "after add")
		must.SliceLen(t, 1, w.knot.TXT())
		s.write("job.hcl", oneGroup(w.signer(w.byDNS(relay)), witness("t", "")))
		s.start("run", "job.hcl")
		s.eventually("the record is removed", func() bool { return len(w.knot.TXT()) == 0 })
	})
}
