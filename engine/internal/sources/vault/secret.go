package vault

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const (
	absentRetry = 3 * time.Second

	// mintedLife is how long a value stands that each read makes anew, and that does not say
	// when it ends. Templates written for Nomad count on a new one this often.
	mintedLife = 270 * time.Second

	awaitingVault = "an answer from Vault"
)

var startsAgain = event.NotRunning.Because("its task is to start again")

// record is the stored state of a secret.
type record struct {
	Version resource.Version `json:"version"`
	event.Chain
	Answer    query.Answer `json:"answer"`
	IssuedAt  time.Time    `json:"issued_at"`
	Namespace string       `json:"namespace,omitempty"`
	Lease     lease        `json:"lease,omitzero"`

	// Key is the path that a key-value store was read at, however the template spelled it.
	Key string `json:"key,omitempty"`

	// Replaced is the leases that are yet to be discarded, and Readers the tasks that
	// any of its leases may have reached.
	Replaced []lease        `json:"replaced,omitempty"`
	Readers  []loop.Address `json:"readers,omitempty"`

	// Revoked says that Lease was given up, as those tasks had ended.
	Revoked bool `json:"revoked,omitempty"`
}

// worthKeeping reports whether a record that nothing reads holds a credential, such as a
// certificate, that Vault keeps no track of and that would serve if it were read again.
func (r *record) worthKeeping(now time.Time) bool {
	return r.Lease.ID != "" && !r.Lease.tracked() && !r.Lease.ended(now)
}

// secret is the node of one request, made with one token.
type secret struct {
	vault   *Vault
	env     *resource.Env
	address loop.Address
	request request
	alias   string // stands for a path that was made from a secret
	token   loop.Demand
	jitter  jitter

	// record runs ahead of stored only while the store fails. Readers see stored, so
	// no task is given a lease that a crash would lose.
	record, stored record
	loaded         bool
	output         *resource.Value

	mount   *mount
	key     string // for the record, from the last call
	checked bool   // Vault has vouched for the lease since the engine started
	rotate  bool

	// An answer with no lease was read at readAt with the token readWith, and stands for readFor.
	readAt   time.Time
	readWith string
	readFor  time.Duration

	// refused is the ID of a token that Vault no longer knew. It is set until a call
	// succeeds, so that a denial costs one login and not one for each retry.
	refused string

	lastErr error
}

// Rotate implements [resource.Rotator].
func (n *secret) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key; a replaced lease is always revoked")
	}
	n.rotate = true
	return nil
}

// Rotating reports whether a new secret was asked for by hand, and not yet fetched.
func (n *secret) Rotating() bool { return n.rotate }

// Drop implements [loop.Dropper]. A write that gave no credential is forgotten: what it
// wrote may since have been written over.
func (n *secret) Drop(context.Context) {
	v, r, now := n.vault, n.record, n.env.Now()
	r.Readers = v.readers.of(n.address, r.Readers...)
	if v.readers.forget(n.address); !n.loaded {
		return
	}
	s := v.lock(n.address)
	defer s.Unlock()
	s.inUse = false
	writes := v.release(r, discard{Subject: n.address, Unread: now})
	if writes == nil && !r.worthKeeping(now) {
		writes = []store.Write{{Key: resource.SourcePrefix + string(n.address)}}
	}
	if err := v.apply(writes...); err != nil { // a later sweep does it otherwise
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
	case n.record.Lease.tracked() && len(resource.HoldersOf(p)) == 0:
		// No template reads it. A task that has it in its environment only watches.
		return loop.Result{Gone: true}
	case first:
		// What was stored goes out before Vault is asked anything, as that may hang.
		if result.WakeAt, result.Renewal = n.env.Now(), true; n.record.Version == 0 {
			result.Waiting = []string{awaitingVault}
		}
	default:
		if result = n.update(ctx, p, token); notAsked(result.Err) {
			return n.assume(token.Value)
		} else if !result.Passive {
			result.Err = stableError(n.lastErr, result.Err)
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
	s := n.vault.lock(n.address)
	defer s.Unlock()
	found, err := n.env.Store.Get(resource.SourcePrefix+string(n.address), &n.stored)
	if !found && err == nil {
		n.stored, err = n.vault.resume(n.address)
	}
	if errors.Is(err, store.ErrDamaged) {
		n.env.Emit(event.Event{Address: n.address, Type: event.Warning, Reason: event.RecordDamaged, Form: "reading {address} afresh: {error}", Err: err})
		n.stored, err = record{}, nil
	}
	n.record, n.loaded, s.inUse = n.stored, err == nil, err == nil
	return err
}

func (n *secret) save() error {
	next := n.record
	if next.Lease.tracked() {
		next.Readers = n.vault.readers.of(n.address, next.Readers...)
	}
	d := discard{Subject: n.address, Readers: next.Readers, Final: next.Revoked}
	writes := d.of(n.env.Now(), next.Replaced...)
	if next.Replaced = nil; reflect.DeepEqual(next, n.stored) {
		return nil
	}
	if err := n.vault.apply(append(writes, store.Write{Key: resource.SourcePrefix + string(n.address), Record: next})...); err != nil {
		return err
	}
	n.record, n.stored = next, next
	return nil
}

func (n *secret) value() resource.Value {
	r := &n.stored
	v := resource.Value{Version: r.Version, Chain: r.Chain, Revoked: r.Revoked, Remote: true}
	v.Answer, v.IssuedAt, v.ExpiresAt = r.Answer, r.IssuedAt, r.Lease.expires()
	if r.Revoked { // which setting the clock back does not undo
		v.ExpiresAt = resource.Earliest(v.ExpiresAt, n.env.Now())
	}
	// Each token has a node of its own for the same secret.
	if r.Key != "" {
		v.Origins = []resource.Origin{{Name: "vault " + r.Namespace + " " + r.Key, State: stateOf(r.Answer)}}
	} else if r.Lease.ID == "" {
		v.Origins = []resource.Origin{{Name: "vault " + r.Namespace + " " + n.request.path}}
	}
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

// assume stands in for an answer that Vault was not asked for. It takes the stored one to
// stand, unless a login would replace its lease.
func (n *secret) assume(token *resource.Value) loop.Result {
	v := n.value()
	v.ExpiresAt = time.Time{}
	if v.Version == 0 || (token.Unknown && n.record.Lease.Parent != "") {
		v = resource.Value{Unknown: true}
	}
	return loop.Result{Output: n.publish(v)}
}

// idle reports whether the tasks that read the secret have all ended, and gives up its
// lease when they first have.
func (n *secret) idle(p *loop.Pass) bool {
	r, now := &n.record, n.env.Now()
	if !r.Lease.tracked() {
		return false
	}
	need := n.vault.readers.need(p)
	if need == needOver && !r.Revoked {
		r.Replaced, r.Revoked = withReplaced(r.Replaced, r.Lease, now), true
		r.Lease.end(now)
	}
	return r.Revoked && need != needed
}

func (n *secret) update(ctx context.Context, p *loop.Pass, token loop.Input[resource.Value]) loop.Result {
	if n.idle(p) || (token.Value != nil && token.Value.Revoked) {
		return loop.Result{}
	}
	if token.Value == nil {
		return resource.Blocked(token)
	}
	as, l := part[caller](token.Value.Answer.Text), &n.record.Lease
	noteParent := func() {
		if l.Parent == as.ID && !token.Value.ExpiresAt.IsZero() {
			l.ParentEnds = token.Value.ExpiresAt
		}
	}
	noteParent()
	defer noteParent() // for a new lease, before it is stored
	// A token from before the vault block changed may renew, but may not ask for more.
	outdated := token.Value.Outdated
	if n.logsIn() && (token.Value.Expired(n.env.Now()) || n.refused == as.ID || (outdated && !l.tracked())) {
		return resource.Blocked(token)
	}

	err := n.renew(ctx, p, as)
	why, due := n.due(as)
	// That a renewal got no answer may be the fault of its own statements, not of Vault.
	if due && !outdated && n.refused != as.ID {
		before := n.record.Version
		if p.Blocking(func() { err = n.fetch(ctx, as, why) }); err == nil && n.record.Version != before {
			// The next pass finds out who needs the new lease.
			return loop.Result{WakeAt: n.env.Now()}
		}
	}
	switch {
	case n.refused == as.ID:
		n.vault.refused.Store(n.token.Address, as.ID)
		p.Nudge(n.token.Address)
		return resource.Blocked(token)
	case err != nil:
		return loop.Result{Err: err}
	case due && outdated:
		return resource.Blocked(token)
	}
	return loop.Result{WakeAt: n.nextAt(), Renewal: l.replacedNext(n.jitter)}
}

func (n *secret) logsIn() bool {
	return n.token.Address != engineTokenAddress || n.vault.config.Login.RoleIDFile != ""
}

// polled reports whether the answer is one that only asking again keeps current. A
// write is not made again unless what it gave ends.
func (n *secret) polled() bool {
	return n.record.Answer.Absent || (n.record.Lease.ID == "" && n.request.verb != Write)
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
	if !l.tracked() || n.record.Revoked || l.ended(now) || (n.checked && !l.needsCheck(now, n.jitter)) {
		return nil
	}
	p.Blocking(func() { err = n.checkDenial(ctx, as, n.vault.client.extend(ctx, as, l)) })
	valid := false
	if isDenied(err) && n.refused != as.ID {
		p.Blocking(func() { valid, _ = n.vault.client.tokenIsValid(ctx, as) })
	}
	if valid {
		// The right to read is what the job needs. Without the right to renew, a lease is
		// replaced instead.
		n.env.Emit(event.Event{
			Address: n.address, Type: event.Warning, Reason: event.NotRenewable, Detail: as.Who,
			Form: "{address} will be replaced and not renewed: allow update on sys/leases/renew and sys/leases/lookup for {detail}",
		})
		l.Renewable, err = false, nil
	}
	n.checked = n.checked || err == nil
	return err
}

// checkDenial finds out whether a denial was of the request or of the token. A token that
// Vault no longer knows gets one fresh login before a denial counts.
func (n *secret) checkDenial(ctx context.Context, as caller, err error) error {
	if err == nil {
		n.refused = ""
	}
	if !isDenied(err) || !n.logsIn() || n.refused != "" {
		return err
	}
	valid, lookupErr := n.vault.client.tokenIsValid(ctx, as)
	switch {
	case isDenied(lookupErr): // on the way to Vault, so no login would help
	case lookupErr != nil:
		return lookupErr
	case !valid:
		n.refused = as.ID
	}
	return err
}

// due says whether to make the request, and why if that replaces a credential.
func (n *secret) due(as caller) (event.Cause, bool) {
	l, now := &n.record.Lease, n.env.Now()
	switch {
	case n.record.Version == 0:
		return event.Cause{}, true
	case n.record.Revoked:
		return startsAgain, true
	case n.rotate:
		return event.AskedFor, true
	case n.record.Namespace != as.Namespace:
		return event.Edited.Because("its namespace changed"), true
	case n.polled():
		return event.Cause{}, n.readWith != as.ID || resource.Elapsed(now, n.readAt, n.readFor)
	case l.ended(now):
		return event.Expired.Because("it had expired or was revoked"), true
	case l.Parent != "" && l.Parent != as.ID:
		return event.InputChanged.Because("the token that it came with was replaced"), true
	case reached(now, l.replaceAt(n.jitter)):
		return event.Due.Because("it nears the end of its life"), true
	}
	return event.Cause{}, false
}
