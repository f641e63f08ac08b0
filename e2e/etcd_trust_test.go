package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

func TestEtcdTenEnginesThatStartTogetherMakeOneSigner(t *testing.T) {
	t.Parallel()
	hosts := newFleet(t).launch(10, fleetJob("", "", ""))
	root := hosts[0].certificates("ca.crt")[0]
	for _, h := range hosts {
		must.Len(t, 1, h.certificates("ca.crt"))
		must.True(t, root.Equal(h.certificates("ca.crt")[0]))
		must.NoError(t, h.leaf().CheckSignatureFrom(root))
		h.engine.expect("started", 1)
	}
	must.Eq(t, 1, fleetCount(hosts, "created signer.s"))
	must.Eq(t, 1, fleetCount(hosts, "created issuer."))
	hosts[0].eventually("all hosts are seen to run their task", func() bool {
		running := 0
		for _, n := range hosts[0].nodes() {
			running += n.Running
		}
		return running == 10
	})
	must.Eq(t, 0, hosts[9].engine.interrupt())
	must.MapLen(t, 9, hosts[0].nodes())
}

func TestEtcdMutualTLSNeverFailsThroughRotationsAnElectionAndAPause(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	self, err := os.Executable()
	must.NoError(t, err)
	// A next key waits up to 30s for a host that lags, and then 4s of grace. The pause must
	// fit in those 30s, with an election that can take 10s on a busy machine.
	hosts := f.launch(3, oneGroup("signer \"s\" {\nttl = \"2m\"\nrenew_after = \"40s\"\n}", fmt.Sprintf(`task "t" {
  driver = "raw_exec"
  config { command = %q }
  env { %s = %q }
  certificate "c" {
    signer      = "s"
    dns_names   = ["localhost"]
    ttl         = "40s"
    renew_after = "2s"
    change_mode = "signal"
  }
}`, self, meshVariable, t.TempDir())), "--store-lease", "1m")
	first, paused := hosts[0], hosts[2]
	handshakes := func(h *fleetHost) string { return h.read(h.taskPath(fleetTask, "local/handshakes")) }
	// Each task has two peers, and a line of its own for each of their issuers.
	awaitIssuers := func(n int) {
		t.Helper()
		for _, h := range hosts {
			h.eventually(fmt.Sprintf("%s has met %d issuers at each peer", h.name, n), func() bool {
				must.StrNotContains(t, handshakes(h), "failed")
				return len(slices.Compact(slices.Sorted(strings.Lines(handshakes(h))))) >= 2*n
			})
		}
	}
	awaitIssuers(1)
	first.do("rotate", "signer.s")
	awaitIssuers(2)

	paused.freeze(paused.engine.cmd.Process.Pid)
	issuer := first.leaf().Issuer.String()
	first.do("rotate", "signer.s")
	f.etcd.Kill(f.etcd.Leader())
	first.eventually("the paused host is seen to lag", func() bool {
		nodes := first.nodes()
		return len(nodes[paused.name].Lags) == 1 && len(nodes[first.name].Lags) == 0
	})
	for range 4 { // longer than the grace time
		serial := first.leaf().SerialNumber
		first.eventually("a leaf is renewed", func() bool { return first.leaf().SerialNumber.Cmp(serial) != 0 })
	}
	must.Eq(t, issuer, first.leaf().Issuer.String())
	paused.engine.signal(syscall.SIGCONT)
	awaitIssuers(3)

	awaitIssuers(4) // by its schedule
	must.Eq(t, 3, fleetCount(hosts, "created the next key of signer.s"))
	must.Eq(t, 0, fleetCount(hosts, "lag in trusting"))
	for _, h := range hosts {
		must.Eq(t, 0, h.status()[fleetTask].Restarts)
		must.StrNotContains(t, handshakes(h), "failed")
		t.Logf("%s made %d handshakes", h.name, strings.Count(handshakes(h), "ok "))
	}
}

func TestEtcdRotationWaitsForAHostWhoseEngineRestarts(t *testing.T) {
	t.Parallel()
	hosts := newFleet(t).launch(2, fleetJob("ttl = \"10m\"\nrenew_after = \"2m\"", "", ""), "--keep-tasks", "--store-lease", "2m")
	a, b := hosts[0], hosts[1]
	pid := b.awaitState(fleetTask, api.Running).PID
	must.Eq(t, 0, b.engine.interrupt())
	a.do("rotate", "signer.s")
	a.await("signer.s", "waits for the other host alone", func(r api.Resource) bool { return slices.Equal(r.WaitingFor, []string{"node h1"}) })
	must.StrContains(t, a.do(a.onStore("status", "--all-nodes")...), "lags on signer.s")

	b.boot()
	a.await("signer.s", "is in its grace time", func(r api.Resource) bool { return strings.Contains(r.Step, "grace") })
	must.Len(t, 2, b.certificates("ca.crt"))
	b.awaitNote(fleetTask, "HUP", "")
	must.Eq(t, pid, b.status()[fleetTask].PID)
}

// To the engine, a task whose start is under way has no process either.
func TestEtcdRotationWaitsForAHostThatKeepsATaskWithNoProcessYet(t *testing.T) {
	t.Parallel()
	f, signer := newFleet(t), "ttl = \"10m\"\nrenew_after = \"2m\""
	a, b := f.launch(1, fleetJob(signer, "", ""))[0], f.host("h1", fleetJob(signer, "", fleetVariable))
	b.boot("--keep-tasks", "--store-lease", "2m")
	b.leaf()
	b.await(fleetTask, "waits for its template", func(r api.Resource) bool { return len(r.WaitingFor) == 1 })
	must.Eq(t, 0, b.engine.interrupt())
	a.do("rotate", "signer.s")
	a.await("signer.s", "waits for the other host alone", func(r api.Resource) bool { return slices.Equal(r.WaitingFor, []string{"node h1"}) })
}

func TestEtcdRotationOutlivesItsCoordinatorsAndStillWaits(t *testing.T) {
	t.Parallel()
	f, job := newFleet(t), fleetJob("", "", "")
	coordinators, next, away := f.launch(5, job, "--store-lease", "3s"), f.host("h5", job), f.host("h6", job)
	for _, h := range []*fleetHost{next, away} {
		h.boot("--keep-tasks", "--store-lease", "2m")
		h.awaitNote(fleetTask, "start", "")
	}
	old := next.leaf().Issuer.String()
	must.Eq(t, 0, away.engine.interrupt())
	next.do("rotate", "--revoke", "signer.s")
	waitsForAway := func(r api.Resource) bool { return slices.Equal(r.WaitingFor, []string{"node h6"}) }
	coordinators[0].await("signer.s", "waits for the last host alone", waitsForAway)

	for _, h := range coordinators {
		h.engine.kill()
	}
	next.await("signer.s", "takes over", waitsForAway)
	must.Eq(t, old, next.leaf().Issuer.String())
	away.boot()
	for _, h := range []*fleetHost{next, away} {
		h.eventually("the revoked key is dropped", func() bool {
			roots := h.certificates("ca.crt")
			return len(roots) == 1 && roots[0].Subject.String() != old
		})
	}
	must.Eq(t, 0, next.engine.count("lag in trusting"))
}

func TestEtcdHostThatComesBackTakesBundlesBeforeLeaves(t *testing.T) {
	t.Parallel()
	hosts := newFleet(t).launch(2, fleetJob("ttl = \"10m\"\nrenew_after = \"30s\"", "ttl = \"5m\"\nrenew_after = \"3s\"", ""), "--store-lease", "3s")
	a, b := hosts[0], hosts[1]
	b.awaitNote(fleetTask, "start", "")
	old := a.leaf().Issuer.String()
	b.engine.kill()
	a.do("rotate", "signer.s")
	a.eventually("the rotation goes on without the dead host", func() bool { return a.leaf().Issuer.String() != old })

	b.boot().expect("renewed g/t/certificate.c", 1)
	b.eventually("its leaf has moved", func() bool { return b.leaf().Issuer.String() != old })
	output := b.engine.output()
	delivered, renewed := strings.Index(output, "signalled"), strings.Index(output, "renewed g/t/certificate.c")
	must.Positive(t, delivered)
	must.Greater(t, delivered, renewed)
}

func TestEtcdHostThatWakesFromALongPauseUndoesNothing(t *testing.T) {
	t.Parallel()
	hosts := newFleet(t).launch(2, fleetJob("ttl = \"10m\"\nrenew_after = \"5m\"", "", ""), "--store-lease", "3s")
	a, b := hosts[0], hosts[1]
	for _, h := range hosts {
		h.awaitNote(fleetTask, "start", "")
	}
	old := a.certificates("ca.crt")[0]
	b.freeze(b.engine.cmd.Process.Pid)
	a.do("rotate", "--revoke", "signer.s")
	a.engine.expect("dropped an old key", 1)
	root := a.certificates("ca.crt")
	a.eventually("the old root is gone", func() bool { root = a.certificates("ca.crt"); return len(root) == 1 })
	must.False(t, root[0].Equal(old))

	before := b.engine.count("signer.s")
	b.engine.signal(syscall.SIGCONT)
	b.eventually("its leaf has moved", func() bool { return b.leaf().CheckSignatureFrom(root[0]) == nil })
	a.eventually("it is live again", func() bool { return a.nodes()[b.name].Running == 1 })
	for _, h := range hosts {
		must.Len(t, 1, h.certificates("ca.crt"))
		must.True(t, root[0].Equal(h.certificates("ca.crt")[0]))
	}
	must.Eq(t, before, b.engine.count("signer.s"))
}

func TestEtcdHostsWithDifferentNewCAsDoNotUndoEachOther(t *testing.T) {
	t.Parallel()
	f := &fleet{t: t, etcd: servers.StartEtcd(t, 1), key: newFleetKey()}
	var hosts []*fleetHost
	for _, name := range []string{"old", "new", "newer"} {
		h := f.host(name, fleetJob("cert_file = \"ca.crt\"\nkey_file = \"ca.key\"", "", ""))
		h.makeCA("ca", "")
		h.boot()
		h.awaitState(fleetTask, api.Running)
		if hosts = append(hosts, h); len(hosts) > 1 {
			h.await("signer.s", "is in its grace time", func(r api.Resource) bool {
				must.Eq(t, 0, fleetCount(hosts, "discarded the next key"))
				return strings.Contains(r.Step, "grace")
			})
		}
	}
	must.Eq(t, 1, fleetCount(hosts, "created the next key"))
}

func TestEtcdEveryHostsKeysVerifyEveryHostsTokens(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	listens := map[*fleetHost]string{}
	for _, name := range []string{"a", "b", "c"} {
		h := f.host(name, fleetJob("", "", ""))
		listens[h] = servers.FreeAddress(t)
		h.boot("--listen", listens[h], "--issuer", "https://issuer.example", "--issuer-key-ttl", "30s")
	}
	for h := range listens {
		h.awaitState(fleetTask, api.Running)
	}
	keyIDs := map[*fleetHost][]string{}
	for h := range listens {
		h.eventually(h.name+" has signed with two keys", func() bool {
			for from := range listens {
				token, err := jose.ParseSignedCompact(from.read(from.taskPath(fleetTask, "secrets/nomad_token")), []jose.SignatureAlgorithm{jose.ES256})
				must.NoError(t, err)
				keyIDs[from] = slices.Compact(append(keyIDs[from], token.Signatures[0].Header.KeyID))
				for _, listen := range listens {
					_, err := token.Verify(fleetKeys(t, listen))
					must.NoError(t, err)
				}
			}
			return len(keyIDs[h]) >= 2
		})
	}
}

func fleetKeys(t *testing.T, listen string) (keys jose.JSONWebKeySet) {
	t.Helper()
	response, err := (&http.Client{Timeout: time.Minute}).Get("http://" + listen + "/.well-known/jwks.json")
	must.NoError(t, err)
	defer response.Body.Close()
	must.NoError(t, json.NewDecoder(response.Body).Decode(&keys))
	return keys
}
