package sim

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/shoenig/test/must"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/protobuf/proto"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	streamSteps = 40

	// awayLimit is how long the manual promises to wait for a client with no stream.
	awayLimit = 3 * time.Minute

	// leastPatience is less than any rotation here waits for a client that lags.
	leastPatience = 5 * time.Minute
)

var streamHistories = flag.Uint64("stream-histories", 0, "how many histories of Workload API streams to run")

type streamCounts struct{ switches, checks, excused int }

// streamClient is a process that keeps what it has really read.
type streamClient struct {
	task loop.Address
	pid  int
	call spiffe.Call

	stream       *spiffe.Stream // nil while it is away
	unread, last *spiffe.Message

	retryAt, frozenUntil time.Time
	awaySince            time.Time

	// outOfTouch is since when it has been away or frozen, or zero. Reported says that the
	// engine has warned of its task since.
	outOfTouch time.Time
	reported   bool

	leaf  *x509.Certificate
	roots []*x509.Certificate
	keys  *jose.JSONWebKeySet
}

// svidToken is a JWT-SVID that some task has fetched.
type svidToken struct {
	key     string
	expires time.Time
}

func (w *streamWorld) loseTouch(c *streamClient) {
	if c.outOfTouch.IsZero() {
		c.outOfTouch = w.now
	}
}

func (w *streamWorld) disconnect(c *streamClient) {
	if c.stream == nil {
		return
	}
	if w.engine != nil {
		c.stream.Close()
	}
	w.loseTouch(c)
	c.stream, c.unread, c.last, c.awaySince = nil, nil, nil, w.now
	c.retryAt = w.now.Add(pick(w.rng, 0, time.Second, 30*time.Second, 150*time.Second))
}

// serveOne lets one client take a step, and reports whether any had one to take.
func (w *streamWorld) serveOne() bool {
	for _, c := range w.clients {
		frozen := w.now.Before(c.frozenUntil)
		if c.stream == nil {
			if !frozen && !w.now.Before(c.retryAt) && w.connect(c) {
				return true
			}
			continue
		}
		if c.unread == nil {
			if c.unread = c.stream.Next(); c.unread != nil && w.sentIsRead {
				c.stream.Delivered()
			}
		}
		if frozen {
			continue
		}
		if c.unread != nil {
			w.read(c)
			return true
		}
		if c.last != nil {
			c.outOfTouch, c.reported = time.Time{}, false
		}
	}
	return false
}

func (w *streamWorld) connect(c *streamClient) bool {
	c.retryAt = w.now.Add(10 * time.Second)
	if w.engine == nil || w.engine.endpoints[c.task] == nil {
		return false
	}
	if w.forgotten(c) {
		c.leaf, c.roots, c.keys = nil, nil, nil
	}
	c.stream, _ = w.engine.endpoints[c.task].Open(c.call, c.pid) // it tries again
	w.logf("pid %d calls %s of %s: %t", c.pid, c.call, c.task, c.stream != nil)
	return c.stream != nil
}

func (w *streamWorld) forgotten(c *streamClient) bool {
	return c.stream == nil && w.now.Sub(c.awaySince) >= awayLimit
}

func (w *streamWorld) read(c *streamClient) {
	if c.last != nil && bytes.Equal(c.last.Bytes, c.unread.Bytes) {
		w.violate(noNeedlessAction, "pid %d is sent the same message again", c.pid)
		return
	}
	w.logf("pid %d reads", c.pid)
	parse := func(der []byte) []*x509.Certificate {
		certs, err := x509.ParseCertificates(der)
		w.must(err)
		return certs
	}
	const domain = "spiffe://reconcile"
	switch c.call {
	case spiffe.X509SVID:
		var m workload.X509SVIDResponse
		w.must(proto.Unmarshal(c.unread.Bytes, &m))
		c.leaf, c.roots = parse(m.GetSvids()[0].GetX509Svid())[0], parse(m.GetSvids()[0].GetBundle())
	case spiffe.X509Bundles:
		var m workload.X509BundlesResponse
		w.must(proto.Unmarshal(c.unread.Bytes, &m))
		c.roots = parse(m.GetBundles()[domain])
	case spiffe.JWTBundles:
		var m workload.JWTBundlesResponse
		w.must(proto.Unmarshal(c.unread.Bytes, &m))
		c.keys = new(jose.JSONWebKeySet)
		w.must(json.Unmarshal(m.GetBundles()[domain], c.keys))
	}
	c.last, c.unread = c.unread, nil
	c.stream.Delivered()
}

func (w *streamWorld) note(ev event.Event) {
	if ev.Type == event.Rotation && strings.HasPrefix(ev.Form, "switched") {
		w.switches++
	}
	for _, c := range w.clients {
		if ev.Why() == event.TrustLagging && (ev.Address.Task() == c.task || strings.Contains(ev.Detail, string(c.task))) && !c.outOfTouch.IsZero() {
			c.reported = true
		}
	}
}

// excuses reports whether a client has really been out of touch for a time, and the engine has said so.
func (w *streamWorld) excuses(c *streamClient, after time.Duration) bool {
	excused := c.reported && w.now.Sub(c.outOfTouch) >= after
	if excused {
		w.excused++
	}
	return excused
}

// onFiles returns the task that reads files, as a client that is never behind.
func (w *streamWorld) onFiles() *streamClient {
	dir := taskdir.Dir{Path: datadir.Task(dataDir, "j/g.0/c")}
	leaf, _ := w.files.Read(taskdir.Scope{Task: dir}, dir.Abs("secrets/c/tls.crt"))
	roots, _ := w.files.Read(taskdir.Scope{Task: dir}, dir.Abs("secrets/c/ca.crt"))
	if text := string(leaf) + string(roots); text != w.filesText {
		w.filesText, w.filesClient = text, &streamClient{leaf: certificatesIn(leaf)[0], roots: certificatesIn(roots)}
	}
	return w.filesClient
}

// checkTrust holds each live leaf and token against what each consumer has read.
func (w *streamWorld) checkTrust() {
	all := slices.DeleteFunc(slices.Clone(w.clients), w.forgotten)
	if c := w.onFiles(); c != nil {
		all = append(all, c)
	}
	w.tokens = slices.DeleteFunc(w.tokens, func(t svidToken) bool { return !w.now.Before(t.expires) })
	for _, consumer := range all {
		for _, holder := range all {
			if consumer.roots == nil || holder.leaf == nil || !w.now.Before(holder.leaf.NotAfter) {
				continue
			}
			w.checks++
			trusted := slices.ContainsFunc(consumer.roots, func(root *x509.Certificate) bool {
				return bytes.Equal(root.RawSubject, holder.leaf.RawIssuer) && !root.NotAfter.Before(holder.leaf.NotAfter)
			})
			if !trusted && !w.excuses(consumer, leastPatience) && !w.excuses(holder, awayLimit) {
				w.violate(trustFirst, "pid %d does not trust the leaf of pid %d, from %s", consumer.pid, holder.pid, holder.leaf.Issuer.CommonName)
			}
		}
		for _, t := range w.tokens {
			if consumer.keys != nil && len(consumer.keys.Key(t.key)) == 0 && !w.excuses(consumer, leastPatience) {
				w.violate(trustFirst, "pid %d lacks the key %s of a live token", consumer.pid, t.key)
			}
		}
	}
}

func (w *streamWorld) fetchToken(from *spiffe.Endpoint) {
	response, err := from.FetchJWTSVID(&workload.JWTSVIDRequest{Audience: []string{"a"}})
	if err != nil {
		return // the engine has only just started
	}
	parsed, err := jwt.ParseSigned(response.GetSvids()[0].GetSvid(), []jose.SignatureAlgorithm{jose.ES256})
	var claims jwt.Claims
	if w.must(err); err == nil {
		w.must(parsed.UnsafeClaimsWithoutVerification(&claims))
		w.tokens = append(w.tokens, svidToken{parsed.Headers[0].KeyID, claims.Expiry.Time()})
	}
}

func (w *streamWorld) addClient() {
	w.lastPID++
	call := pick(w.rng, spiffe.X509SVID, spiffe.X509SVID, spiffe.X509Bundles, spiffe.JWTBundles)
	w.clients = append(w.clients, &streamClient{task: pick(w.rng, streamTasks...), pid: w.lastPID, call: call, outOfTouch: w.now})
}

// happen is one thing that a client or the operator does.
func (w *streamWorld) happen() {
	e, c := w.engine, pick(w.rng, w.clients...)
	rotate := func(address loop.Address, revoke bool) {
		w.logf("* rotate %s, revoke %t", address, revoke)
		e.Loop.Do(context.Background(), address, loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(revoke) }})
	}
	switch n := w.rng.IntN(14); {
	case n == 0 && len(w.clients) < 8:
		w.addClient()
	case n == 1:
		w.logf("* pid %d ends", c.pid)
		w.disconnect(c)
		w.clients = slices.DeleteFunc(w.clients, func(other *streamClient) bool { return other == c })
		w.addClient()
	case n <= 3:
		w.logf("* pid %d drops its stream", c.pid)
		w.disconnect(c)
	case n <= 5:
		w.loseTouch(c)
		c.frozenUntil = w.now.Add(pick(w.rng, 10*time.Second, 4*time.Minute, 20*time.Minute))
		w.logf("* pid %d is frozen until %s", c.pid, c.frozenUntil.Sub(epoch))
	case e == nil:
	case n == 6:
		w.kill()
	case n == 7:
		w.crashIn, w.crashLands = 1+w.rng.IntN(6), w.rng.IntN(2) == 0
	case n == 8:
		w.logf("* reload")
		w.must(e.apply())
	case n == 9:
		rotate("issuer.ES256", false)
	case n <= 11:
		rotate("signer.default", n == 11)
	default:
		rotate(c.task.Child("spiffe", ""), false)
	}
}

// settle ends all trouble, and then wants every client to be current, and a restart to issue nothing.
func (w *streamWorld) settle() {
	w.crashIn = 0
	w.boot()
	for _, c := range w.clients {
		c.frozenUntil = time.Time{}
	}
	w.advance(awayLimit)
	for _, c := range w.clients {
		if c.stream == nil || !c.outOfTouch.IsZero() || (c.leaf != nil && !w.now.Before(c.leaf.NotAfter)) {
			w.violate(noLostChange, "pid %d is not up to date", c.pid)
		}
	}
	before := w.keysMade
	w.kill()
	w.boot()
	if w.advance(0); w.keysMade != before {
		w.violate(noNeedlessAction, "a restart has issued something")
	}
}

func liveWithStreams(seed uint64, prepare func(*streamWorld)) *streamWorld {
	w := &streamWorld{smallWorld: smallWorld{rng: rand.New(rand.NewPCG(seed, 3)), now: epoch}, files: taskdir.Overlay(nil), processes: map[string]driver.Status{}, lastPID: 100}
	prepare(w)
	for range 4 {
		w.addClient()
	}
	for i := 0; i < streamSteps && w.broken == nil; i++ {
		w.boot()
		w.happen()
		// The engine is never down for so long that a key expires, which no client could be spared.
		for left := pick(w.rng, 0, time.Second, 10*time.Second, time.Minute, 3*time.Minute); left >= 0 && w.broken == nil; left -= 30 * time.Second {
			w.advance(min(left, 30*time.Second))
			if w.engine != nil && w.engine.endpoints[streamTasks[0]] != nil {
				w.fetchToken(w.engine.endpoints[streamTasks[0]])
			}
			w.boot()
		}
	}
	if w.broken == nil {
		w.settle()
	}
	return w
}

func TestHistoriesOfStreams(t *testing.T) {
	if *onlySeed != 0 {
		must.NoError(t, liveWithStreams(*onlySeed, func(w *streamWorld) { w.trace = t.Output() }).broken)
		return
	}
	var total streamCounts
	count := sample(*streamHistories, 20, 5)
	for seed, failures := *firstSeed, 0; seed < *firstSeed+count && failures < 20; seed++ {
		w := liveWithStreams(seed, func(*streamWorld) {})
		if total = (streamCounts{total.switches + w.switches, total.checks + w.checks, total.excused + w.excused}); w.broken != nil {
			failures++
			t.Errorf("%v\nreplay: go test ./engine/internal/sim -run %s -seed %d", w.broken, t.Name(), seed)
		}
	}
	t.Logf("%d histories: %d switches of a key, %d checks of a leaf, %d failed checks excused", count, total.switches, total.checks, total.excused)
	must.Positive(t, min(total.switches, total.checks))
}

func TestBugsPlantedInStreamsAreCaught(t *testing.T) {
	for name, plant := range map[string]func(*streamWorld){
		"a message that was sent counts as read":    func(w *streamWorld) { w.sentIsRead = true },
		"a client with no stream is not waited for": func(w *streamWorld) { w.closedIsGone = true },
	} {
		caught := false
		for seed := uint64(1); seed <= 100 && !caught; seed++ {
			caught = errors.Is(liveWithStreams(seed, plant).broken, trustFirst)
		}
		must.True(t, caught, must.Sprint(name))
	}
}
