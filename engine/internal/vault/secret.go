package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/event"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/store"
)

const (
	absentRetry = 3 * time.Second

	awaitingVault = "an answer from Vault"
	byHand        = "asked for by hand"
)

// record is the stored state of a secret.
type record struct {
	Version   resource.Version `json:"version"`
	Cause     []string         `json:"cause,omitempty"`
	Answer    query.Answer     `json:"answer"`
	IssuedAt  time.Time        `json:"issued_at"`
	Namespace string           `json:"namespace,omitempty"`
	Lease     lease            `json:"lease,omitzero"`
	Replaced  []lease          `json:"replaced,omitempty"`
}

// secret is the node of one request, made with one token.
type secret struct {
	vault   *Vault
	env     *resource.Env
	address string
	request request
	token   loop.Demand
	jitter  jitter

	// record runs ahead of stored only while the store fails. Readers see stored, so
	// no task is given a lease that a crash would lose.
	record, stored record
	loaded         bool
	output         *resource.Value

	mount   *mount
	checked bool // Vault has vouched for the lease since the engine started
	rotate  bool

	// An answer with no lease was read at readAt with the token readWith, and stands for readFor.
	readAt   time.Time
	readWith string
	readFor  time.Duration

	// refused is the ID of a token that Vault no longer knew. It is set until a call
	// succeeds, so that a denial costs one login and not one for each retry.
	refused string

	lastErr    error
	undertaker undertaker
}

// Rotate implements [resource.Rotator].
func (n *secret) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key; a replaced lease is always revoked")
	}
	n.rotate = true
	return nil
}

// Drop implements [loop.Dropper]. A task may still hold a lease that no template reads
// any more, so it is left to run out, and stays on record in case one reads it again.
// A write that gave no lease is forgotten: what it wrote may since have been written over.
func (n *secret) Drop(context.Context) {
	if l := &n.record.Lease; !n.loaded || (l.ID != "" && !l.ended(n.env.Now())) {
		return
	}
	if err := n.env.Store.Delete(resource.SourcePrefix + n.address); err != nil {
		n.env.Log.Warn("forgetting a secret", "address", n.address, "error", err)
	}
}

func (n *secret) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	token := loop.Need[resource.Value](p, n.token)
	first := !n.loaded
	if err := n.load(); err != nil {
		return loop.Result{Err: err}
	}
	var result loop.Result
	switch {
	case n.env.DryRun:
		return n.pretend(token)
	case first:
		// What was stored goes out before Vault is asked anything, as that may hang.
		if result.WakeAt, result.Renewal = n.env.Now(), true; n.record.Version == 0 {
			result.Waiting = []string{awaitingVault}
		}
	default:
		if result = n.update(ctx, p, token); !result.Passive {
			result.Err = steady(n.lastErr, result.Err)
		}
		n.lastErr = result.Err
		if err := n.save(); err != nil {
			result = loop.Result{Err: err}
		}
	}
	if n.stored.Version != 0 {
		result.Output = n.publish(n.value())
	}
	return result
}

func (n *secret) load() error {
	if n.loaded {
		return nil
	}
	_, err := n.env.Store.Get(resource.SourcePrefix+n.address, &n.stored)
	if errors.Is(err, store.ErrDamaged) {
		n.env.Emit(n.address, event.Warning, fmt.Sprintf("reading %s afresh: %v", n.address, err))
		n.stored, err = record{}, nil
	}
	n.record, n.loaded = n.stored, err == nil
	return err
}

func (n *secret) save() error {
	if reflect.DeepEqual(n.record, n.stored) {
		return nil
	}
	if err := n.env.Store.Put(resource.SourcePrefix+n.address, n.record); err != nil {
		return err
	}
	n.stored = n.record
	return nil
}

func (n *secret) value() resource.Value {
	r := &n.stored
	v := resource.Value{Version: r.Version, Cause: r.Cause}
	v.Answer, v.IssuedAt, v.ExpiresAt = r.Answer, r.IssuedAt, r.Lease.expires()
	if r.Lease.tracked() {
		v.Marks = append(v.Marks, resource.Mark{Subject: n.address, Role: resource.Uses, ID: r.Lease.ID})
	}
	if r.Lease.Parent != "" {
		// Revoking a token revokes its leases, so whoever holds one uses the token.
		v.Marks = append(v.Marks, resource.Mark{Subject: n.token.Address, Role: resource.Uses, ID: r.Lease.Parent})
	}
	return v
}

func (n *secret) publish(v resource.Value) *resource.Value {
	if n.output == nil || !reflect.DeepEqual(*n.output, v) {
		n.output = &v
	}
	return n.output
}

// pretend is a pass of a plan, which takes the stored answer to stand unless a login
// would replace its lease.
func (n *secret) pretend(token loop.Input[resource.Value]) loop.Result {
	if token.Value == nil {
		return resource.Blocked(token)
	}
	v := n.value()
	v.ExpiresAt = time.Time{}
	if v.Version == 0 || (token.Value.Unknown && n.record.Lease.Parent != "") {
		v = resource.Value{Unknown: true}
	}
	return loop.Result{Output: n.publish(v)}
}

func (n *secret) update(ctx context.Context, p *loop.Pass, token loop.Input[resource.Value]) loop.Result {
	if token.Value == nil {
		return resource.Blocked(token)
	}
	as, l := part[caller](token.Value.Answer.Text), &n.record.Lease
	if l.Parent == as.ID && !token.Value.ExpiresAt.IsZero() {
		l.ParentEnds = token.Value.ExpiresAt
	}
	// A token from before the vault block changed may renew, but may not ask for more.
	outdated := token.Value.Outdated
	if n.logsIn() && (token.Value.Expired(n.env.Now()) || n.refused == as.ID || (outdated && !l.tracked())) {
		return resource.Blocked(token)
	}

	err := n.renew(ctx, p, as)
	why, due := n.due(as)
	if due && !outdated && !isOutage(err) && n.refused != as.ID {
		before := n.record.Version
		if p.Blocking(func() { err = n.fetch(ctx, as, why) }); err == nil && n.record.Version != before {
			// The next pass sees to the old lease, so that the new one waits for nothing.
			return loop.Result{WakeAt: n.env.Now()}
		}
	}
	var result loop.Result
	switch {
	case n.refused == as.ID:
		n.vault.refused.Store(n.token.Address, as.ID)
		p.Nudge(n.token.Address)
		return resource.Blocked(token)
	case isOutage(err):
		return loop.Result{Err: err}
	case err != nil:
		result.Err = err
	case due && outdated:
		result = resource.Blocked(token)
	default:
		result.WakeAt, result.Renewal = n.nextAt(), l.replacedNext(n.jitter)
	}
	var wake time.Time
	n.record.Replaced, wake = n.undertaker.tend(ctx, p, n.vault, n.address, as, n.jitter, n.record.Replaced)
	result.WakeBy(wake)
	return result
}

func (n *secret) logsIn() bool { return n.token.Address != engineTokenAddress }

// polled reports whether the answer is one that only asking again keeps current. A
// write is not made again unless what it gave ends.
func (n *secret) polled() bool {
	return n.record.Answer.Absent || (n.record.Lease.ID == "" && n.request.verb != write)
}

func (n *secret) nextAt() time.Time {
	if n.polled() {
		return n.readAt.Add(n.readFor)
	}
	return n.record.Lease.nextAt(n.jitter)
}

// renew extends the lease when that is due, and asks after one that was restored.
func (n *secret) renew(ctx context.Context, p *loop.Pass, as caller) (err error) {
	l, now := &n.record.Lease, n.env.Now()
	if !l.tracked() || l.ended(now) || (n.checked && !l.needsCheck(now, n.jitter)) {
		return nil
	}
	p.Blocking(func() { err = n.weigh(ctx, as, n.vault.client.extend(ctx, as, l)) })
	honoured := false
	if isDenied(err) && n.refused != as.ID {
		p.Blocking(func() { honoured, _ = n.vault.client.honours(ctx, as) })
	}
	if honoured {
		// The right to read is what the job needs. Without the right to renew, a lease is
		// replaced instead.
		n.env.Emit(n.address, event.Warning, fmt.Sprintf("%s will be replaced and not renewed: allow update on sys/leases/renew and sys/leases/lookup for %s", n.address, as.Who))
		l.Renewable, err = false, nil
	}
	n.checked = n.checked || err == nil
	return err
}

// weigh finds out whether a denial was of the request or of the token. A token that
// Vault no longer knows gets one fresh login before a denial counts.
func (n *secret) weigh(ctx context.Context, as caller, err error) error {
	if err == nil {
		n.refused = ""
	}
	if !isDenied(err) || !n.logsIn() || n.refused != "" {
		return err
	}
	honoured, lookupErr := n.vault.client.honours(ctx, as)
	switch {
	case isDenied(lookupErr): // on the way to Vault, so no login would help
	case lookupErr != nil:
		return lookupErr
	case !honoured:
		n.refused = as.ID
	}
	return err
}

// due says whether to make the request, and why if that replaces a credential.
func (n *secret) due(as caller) (string, bool) {
	l, now := &n.record.Lease, n.env.Now()
	switch {
	case n.record.Version == 0:
		return "", true
	case n.rotate:
		return byHand, true
	case n.record.Namespace != as.Namespace:
		return "its namespace changed", true
	case n.polled():
		return "", n.readWith != as.ID || resource.Elapsed(now, n.readAt, n.readFor)
	case l.ended(now):
		return "it had expired or was revoked", true
	case l.Parent != "" && l.Parent != as.ID:
		return "the token that it came with was replaced", true
	case reached(now, l.replaceAt(n.jitter)):
		return "it nears the end of its life", true
	}
	return "", false
}

// fetch makes the request, and takes in the answer.
func (n *secret) fetch(ctx context.Context, as caller, why string) error {
	answer, err := n.ask(ctx, as)
	next, l := query.Answer{}, lease{}
	refresh := n.env.SecretRefresh
	switch {
	case statusOf(err) == http.StatusNotFound:
		next.Absent, refresh, err = true, min(refresh, absentRetry), nil
	case err != nil:
	case n.request.verb == list:
		next.Names = part[struct {
			Keys []string `json:"keys"`
		}](answer.Data).Keys
		slices.Sort(next.Names)
	default:
		next.Secret = &query.Secret{
			LeaseID: answer.LeaseID, LeaseDuration: answer.LeaseDuration, Renewable: answer.Renewable,
			Data: answer.Data, Auth: answer.Auth, Warnings: answer.Warnings,
		}
		l = leaseOf(n.request, answer, as)
	}
	if err := n.weigh(ctx, as, err); err != nil {
		return err
	}
	now := n.env.Now()
	if l.ended(now) {
		return fmt.Errorf("what Vault gave for %s had already expired; check its clock, and the life of its issuer", n.request.path)
	}

	n.readAt, n.readWith, n.readFor = now, as.ID, n.vault.untilTick(now, refresh)
	if left, rotates := countdown(answer.Data); rotates {
		n.readFor = min(n.readFor, left+time.Second)
	}
	n.rotate, n.checked = false, true
	r := &n.record
	r.Namespace = as.Namespace
	if l != (lease{}) {
		l.ID = n.env.Random.UUID()
	}
	if r.Version != 0 && sameAnswer(r.Answer, next) {
		l.ID = cmp.Or(r.Lease.ID, l.ID)
		r.Lease = l
		return nil
	}
	n.announce(next, l, why)
	r.Version, r.Answer, r.IssuedAt = r.Version.Next(now), next, now
	r.Lease, r.Replaced = l, withReplaced(r.Replaced, r.Lease, now)
	return nil
}

func (n *secret) ask(ctx context.Context, as caller) (reply, error) {
	path, params, err := n.request.split()
	if err != nil {
		return reply{}, err
	}
	if n.mount == nil {
		m, err := n.vault.client.mountOf(ctx, as, path)
		if err != nil {
			return reply{}, err
		}
		n.mount = &m
	}
	answer, err := n.vault.client.do(ctx, as, n.request.call(*n.mount, path, params))
	if isRefusal(err) {
		n.mount = nil // it may be made, or upgraded, before the next attempt
	}
	return answer, err
}

// announce sets the cause of a new answer, and tells of it.
func (n *secret) announce(next query.Answer, l lease, why string) {
	r, t, what := &n.record, event.Updated, "changed"
	switch {
	case next.Absent:
		t, what = event.Removed, "is absent from Vault"
	case r.Version == 0 || r.Answer.Absent:
		if t, what = event.Created, "was read"; l.ID != "" {
			what = "was issued"
		} else if n.request.verb == write {
			what = "was written"
		}
	case l.ID != "":
		t, what = event.Renewed, "was replaced"
	}
	r.Cause = []string{"secret " + n.request.path + " " + what}
	message := n.address + " " + what
	if why != "" {
		r.Cause, message = append(r.Cause, why), message+": "+why
	}
	// That a secret is absent from the start is for those who wait for it to say.
	if r.Version != 0 || !next.Absent {
		n.env.Emit(n.address, t, message, r.Cause[1:]...)
	}
}
