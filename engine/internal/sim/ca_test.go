package sim

import (
	"context"
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// The outside signers. The public one takes orders that it counts, and gives advice, as an
// ACME server does. The private one signs in one call and publishes its root, as Vault does.
const (
	publicSigner  = "public"
	privateSigner = "private"
)

func isOutside(name string) bool { return name == publicSigner || name == privateSigner }

// mood is what is wrong with the CAs, if anything. It is in each of their errors.
type mood string

const (
	caDown     mood = "the CA is down"
	caRefuses  mood = "the CA refuses"
	caLimits   mood = "the CA is rate-limiting"
	caGarbles  mood = "the CA answers for another name"
	caLosesOne mood = "the CA's reply is lost"
)

// caState is both CAs. Their clock is the host's.
type caState struct {
	mood       mood
	retryAfter time.Duration // that a rate limit names
	delay      time.Duration // of the public CA's orders
	longest    time.Duration // that a leaf is granted, if not zero
	adviceGap  time.Duration

	issuers map[string]caIssuer // the one in use, by signer
	orders  []*caOrder
	calls   []caCall

	orderNotes
}

type caIssuer struct {
	*x509.Certificate
	key crypto.Signer
}

// caCall is a call to sign. Placed says that it began an order, and issued that it made a leaf.
type caCall struct {
	at                              time.Time
	placed, issued, failed, refused bool
}

type caOrder struct {
	names   *subject
	born    int // a tick
	readyAt time.Time
	chain   []*x509.Certificate

	issuedAt time.Time
	told     int  // the tick at which the engine was last given the chain
	stored   bool // the engine is known to have stored it
	revoked  bool
	owed     bool // the engine has accepted a command to revoke it
}

func newCAState() caState {
	return caState{adviceGap: time.Minute, issuers: map[string]caIssuer{}, orderNotes: orderNotes{subjects: map[string]*subject{}}}
}

func (w *world) setMood(m mood) {
	w.logf("* the mood of the CAs is %q", m)
	w.ca.mood = m
	w.disturb()
}

// newRoot has a CA sign with a new root from now on.
func (w *world) newRoot(name string) caIssuer {
	w.logf("* the %s CA has a new root", name)
	w.keysMade++
	key := keys()[w.keysMade%len(keys())]
	c := &x509.Certificate{
		Subject: pkix.Name{CommonName: fmt.Sprint(name, " ", w.tick())}, IsCA: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: epoch.Add(-30 * day), NotAfter: epoch.Add(3650 * day),
	}
	c, err := pki.Sign(c, key.Public(), c, key)
	w.must(err)
	w.parse(string(pki.Encode(c)))
	w.ca.issuers[name] = caIssuer{c, key}
	return w.ca.issuers[name]
}

func (w *world) issuerOf(name string) caIssuer {
	if issuer, made := w.ca.issuers[name]; made {
		return issuer
	}
	return w.newRoot(name)
}

func (w *world) signFor(name string, r signer.Request) []*x509.Certificate {
	issuer, life := w.issuerOf(name), r.TTL
	if w.ca.longest != 0 {
		life = min(life, w.ca.longest)
	}
	c, err := pki.Sign(&x509.Certificate{DNSNames: r.Names, NotBefore: w.now.Add(-10 * time.Second), NotAfter: w.now.Add(life)}, r.Key.Public(), issuer.Certificate, issuer.key)
	w.must(err)
	return []*x509.Certificate{c, issuer.Certificate}
}

// orderOf returns the order that made a leaf, or nil.
func (w *world) orderOf(leaf *x509.Certificate) *caOrder {
	if i := slices.IndexFunc(w.ca.orders, func(o *caOrder) bool { return o.chain != nil && o.chain[0].Equal(leaf) }); i >= 0 {
		return w.ca.orders[i]
	}
	return nil
}

// revokeAtCA is a CA's own revocation of a leaf, of which the engine is not told.
func (w *world) revokeAtCA(o *caOrder) {
	w.logf("* the CA revokes a leaf for %s", o.names.name)
	o.revoked = true
	w.disturb()
	// The engine paces a CA that has wanted three leaves in a row replaced early.
	if len(slices.DeleteFunc(slices.Clone(o.names.leaves), func(o *caOrder) bool { return !o.revoked })) > 3 {
		w.ca.quietAt = latest(w.ca.quietAt, w.now.Add(o.chain[0].NotAfter.Sub(o.issuedAt)/4))
	}
	w.ca.quietAt = latest(w.ca.quietAt, w.now.Add(w.ca.adviceGap))
}

// replaceCA stands in for the client of a signer. A job names the signer in its role.
func (e *engine) replaceCA(ca signer.CA) signer.CA {
	if strings.HasSuffix(ca.Info().ID, privateSigner) {
		return privateCA{caClient{e, privateSigner}}
	}
	return caClient{e, publicSigner}
}

// caClient is an engine's way to a CA.
type caClient struct {
	e    *engine
	name string
}

func (c caClient) Info() signer.Info {
	return signer.Info{ID: c.name, PerHost: c.name == privateSigner}
}
func (caClient) Describe(fields.Sheet) {}

// call lets the world move on before and after a CA does something.
func (c caClient) call(do func()) error {
	w := c.e.w
	if c.e.pause("CA"); w.ca.mood == caDown {
		return fmt.Errorf("%w: %s", fault.ErrUnreachable, caDown)
	}
	if err := c.e.effect(do); err != nil {
		return err
	}
	if w.ca.mood == caLosesOne {
		w.setMood("")
		return fmt.Errorf("%w: %s", fault.ErrUnreachable, caLosesOne)
	}
	if c.e.pause("CA reply"); c.e.dead() {
		return errCrashed
	}
	return nil
}

func (c caClient) Sign(ctx context.Context, o *signer.Order) (answer signer.Answer, err error) {
	w := c.e.w
	if c.e.dead() {
		return nil, errCrashed
	}
	s, call := w.subjectOf(c.name, o.Names[0]), caCall{at: w.now}
	w.checkAttempt(s)
	due := w.leafIsDue(s)
	var order *caOrder
	if id, err := strconv.Atoi(string(o.State)); err == nil {
		order = w.ca.orders[id]
	}
	var felt mood
	step := func(do func()) {
		err = c.call(func() {
			if felt = w.ca.mood; felt != caRefuses && felt != caLimits {
				do()
			}
		})
	}
	if order == nil {
		var id int
		step(func() {
			w.checkNewOrder(s, due)
			order, id, call.placed = &caOrder{names: s, born: w.tick()}, len(w.ca.orders), true
			if w.ca.orders = append(w.ca.orders, order); c.name == publicSigner {
				order.readyAt = w.now.Add(w.ca.delay)
			}
		})
		if err == nil && order != nil && c.name == publicSigner {
			if err := o.Save(ctx, []byte(strconv.Itoa(id))); err != nil {
				return nil, signer.Free(err)
			}
		}
	}
	if err == nil && order != nil {
		step(func() {
			if order.chain == nil && !w.now.Before(order.readyAt) {
				w.logf("CA: a leaf for %s", s.name)
				order.chain, order.issuedAt, call.issued = w.signFor(c.name, o.Request), w.now, true
				w.noteLeaf(order)
			}
		})
	}

	switch {
	case err != nil:
		felt = caDown
	case felt == caRefuses:
		err = errors.New(string(felt))
	case felt == caLimits && c.name == privateSigner:
		err = errors.New(string(felt))
	case felt == caLimits:
		answer = signer.NotBefore{Time: w.now.Add(w.ca.retryAfter), Why: errors.New(string(felt))}
	case order.chain == nil:
		felt, answer = "", signer.Pending{Until: order.readyAt}
	case felt == caGarbles:
		other := o.Request
		other.Names = []string{"other.test"}
		answer = signer.Issued{Chain: w.signFor(c.name, other)}
	case !w.now.Before(order.chain[0].NotAfter):
		// An order ends with its leaf.
		felt, answer = "", signer.Pending{}
		if err := o.Save(ctx, nil); err != nil {
			return nil, signer.Free(err)
		}
	default:
		felt, answer, order.told = "", signer.Issued{Chain: order.chain}, w.tick()
	}
	if call.failed, call.refused = felt != "", felt == caRefuses; call.failed && !c.e.dead() {
		w.noteFailure(s, felt)
	}
	if w.ca.calls = append(w.ca.calls, call); c.name == privateSigner {
		err = signer.Free(err)
	}
	return answer, err
}

func (c caClient) Abandon(_ context.Context, o *signer.Order) error {
	id, _ := strconv.Atoi(string(o.State)) // Sign wrote it
	if !c.e.dead() {
		c.e.w.noteAbandoned(c.e.w.ca.orders[id])
	}
	return nil
}

func (c caClient) Advise(_ context.Context, l signer.Leaf) (advice signer.Advice, err error) {
	if w := c.e.w; c.name == publicSigner {
		err = c.call(func() {
			advice = signer.Advice{AskAgain: w.now.Add(w.ca.adviceGap)}
			if leaf := l.Chain[0]; w.orderOf(leaf).revoked {
				advice.Start, advice.End = leaf.NotBefore.Add(-time.Second), leaf.NotBefore
			}
		})
		if err != nil {
			w.ca.quietAt = latest(w.ca.quietAt, w.now.Add(min(time.Hour, l.Chain[0].NotAfter.Sub(l.Chain[0].NotBefore)/10)))
		}
	}
	return advice, err
}

// Revoke's failures are free, so that the oracle has one back-off to follow.
func (c caClient) Revoke(_ context.Context, l signer.Leaf) error {
	return signer.Free(c.call(func() { c.e.w.orderOf(l.Chain[0]).revoked = true }))
}

type privateCA struct{ caClient }

func (c privateCA) Chain(context.Context) (chain []*x509.Certificate, err error) {
	err = c.call(func() { chain = append(chain, c.e.w.issuerOf(c.name).Certificate) })
	return chain, err
}

func (privateCA) LoginByHand(string) []byte { return []byte(engineToken) }

func (privateCA) Login(*loop.Pass, *resource.Task) (signer.Login, *loop.Result) {
	return signer.Login{Secret: []byte(engineToken)}, nil
}
