package vault

import (
	"context"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

const (
	// A task that has been told of a new credential gets a tenth of the old one's TTL,
	// within these bounds, to finish what it was doing with it.
	minGrace = 2 * time.Second
	maxGrace = time.Minute

	// discardRetry paces the calls about a discard.
	discardRetry = 5 * time.Second
)

var discardsAddress = loop.NewAddress(loginKind, "discards")

// Discards returns the node that has each discarded token and lease revoked in its time.
// It has no kind, which keeps it out of a status.
func (v *Vault) Discards() loop.Spec { return loop.Spec{Address: discardsAddress, Node: discards{v}} }

type discards struct{ vault *Vault }

func (n discards) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	keys, err := n.vault.env.Store.Keys(resource.DiscardPrefix)
	for _, key := range keys {
		loop.Need[resource.Value](p, loop.Demand{Address: loop.Address(key), New: func() loop.Node { return &revoker{vault: n.vault, key: key} }})
	}
	return loop.Result{Err: err}
}

// Retire returns the node for an input that has left its job. Of a login, it discards
// the tokens before it hands over to remove.
func (v *Vault) Retire(address loop.Address, remove loop.Node) loop.Node {
	if !isLogin(address) {
		return remove
	}
	return &retiredLogin{vault: v, address: address, remove: remove}
}

type retiredLogin struct {
	vault   *Vault
	address loop.Address
	remove  loop.Node
}

func (n *retiredLogin) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	v := n.vault
	task := ownerOf(n.address)
	writes, err := v.logOut(discard{Subject: n.address, Readers: v.readers.of("", task), Unread: v.env.Now()})
	if err == nil {
		err = v.apply(writes...)
	}
	if err != nil {
		return loop.Result{Err: err}
	}
	return n.remove.Reconcile(ctx, p)
}

// use is the most that any task may be doing with a discard.
type use int

const (
	unused    use = iota
	draining      // it has the replacement, and may be finishing with this one
	maybeHeld     // a process had it, and got nothing in its place
	held
)

// useBy returns what a task, whose state is nil until it is known, does with d.
func (d *discard) useBy(task loop.Address, s *resource.TaskState) use {
	reader := slices.Contains(d.Readers, task)
	// The readers of a replaced lease may not all have asked for it since the engine started.
	candidate := reader || (!d.Final && d.Unread.IsZero())
	switch {
	case s == nil && candidate:
		return held
	case s == nil:
	case d.Final && s.Spec == "": // it has no process, and will get none on this
	case candidate && !s.HoldsKnown, resource.MayUse(s.Holds, d.Subject, d.Lease.ID):
		return held
	case d.Final || !reader || s.Ended:
	case s.Stopping:
		return held
	case s.ProcessID != "" && !s.StartedAt.After(d.Unread):
		return maybeHeld
	default:
		return draining
	}
	return unused
}

// revoker is the node of one discard. It keeps it alive for as long as a task holds
// it, and revokes it after the last has let go.
type revoker struct {
	vault *Vault
	key   string

	released  time.Time // when it was first seen to be held by no task
	notBefore time.Time // set by a call that failed
	warned    bool
	output    *resource.Value
}

func (n *revoker) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	v, now := n.vault, n.vault.env.Now()
	var d discard
	found, err := v.get(n.key, &d)
	if err != nil {
		return loop.Result{Err: err}
	}
	if !found || d.Lease.ended(now) {
		return n.finish()
	}
	if d.Irrevocable {
		return loop.Result{WakeAt: d.Lease.Ends}
	}
	unread := d.Unread
	use := n.use(p, &d)
	if later := d.Unread; !later.Equal(unread) {
		if _, err := v.amend(&d, func(d *discard) { d.Unread = later }); err != nil {
			return loop.Result{Err: err}
		}
	}
	due := n.due(&d, use, now)
	if !due.IsZero() && due.Before(n.notBefore) && n.notBefore.Sub(now) <= discardRetry {
		due = n.notBefore
	}
	if !reached(now, due) {
		return loop.Result{Output: n.publish(p, &d), WakeAt: resource.Earliest(due, d.Lease.Ends)}
	}

	p.Blocking(func() {
		if use == held {
			err = v.keepAlive(ctx, &d)
		} else {
			err = v.revoke(ctx, &d)
		}
	})
	if notAsked(err) {
		return loop.Result{Withdraw: true} // when it ends is not known
	}
	if err != nil && ctx.Err() == nil {
		if n.notBefore = v.env.Now().Add(discardRetry); !n.warned {
			n.warned = true
			v.env.Emit(event.Event{Address: d.Subject, Type: event.Warning, Form: "will try again with {label}: {error}", Label: d.name(), Err: err})
		}
	}
	return loop.Result{Output: n.publish(p, &d), WakeAt: now}
}

// publish says when d stops working, which is no later than the token that it came with.
func (n *revoker) publish(p *loop.Pass, d *discard) *resource.Value {
	ends := d.Lease.Ends
	if d.Lease.Parent != "" {
		parent := resource.Mark{Subject: engineTokenAddress, Role: resource.Uses, ID: d.Lease.Parent}
		if task := ownerOf(d.Subject); task != "" {
			parent.Subject = task.Child(loginKind, "")
		}
		token := loop.Observe[resource.Value](p, parent.Discard()).Value
		if current := loop.Observe[resource.Value](p, parent.Subject).Value; current != nil && part[caller](current.Answer.Text).ID == parent.ID {
			token = current
		} else if current != nil && parent.Subject == engineTokenAddress {
			ends = resource.Earliest(ends, d.Lease.ParentEnds) // the engine's old token is not renewed
		}
		if token != nil {
			ends = resource.Earliest(ends, token.ExpiresAt)
		}
	}
	if n.output == nil || !n.output.ExpiresAt.Equal(ends) {
		n.output = &resource.Value{Content: resource.Content{ExpiresAt: ends}}
	}
	return n.output
}

func (n *revoker) finish() loop.Result {
	err := n.vault.env.Store.Delete(n.key)
	return loop.Result{Err: err, Gone: err == nil}
}

// use asks every task that d could have reached, and is woken by each. It may move d.Unread on.
func (n *revoker) use(p *loop.Pass, d *discard) (most use) {
	owner := ownerOf(d.Subject)
	for _, task := range n.vault.graph.Tasks() {
		if owner != "" && task.Instance() != owner.Instance() {
			continue
		}
		if in := loop.Observe[resource.TaskState](p, task); in.Defined {
			if s := in.Value; s != nil && !d.Unread.IsZero() && s.StartedAt.After(d.Unread) && s.StartedAt.After(n.vault.env.Now()) {
				d.Unread = s.StartedAt // the clock was set back, and the process is the older
			}
			most = max(most, d.useBy(task, in.Value))
		}
		if most == held {
			break
		}
	}
	if most == held && owner == "" {
		// It ends with that token, which is renewed only while something needs it.
		loop.Need[resource.Value](p, n.vault.engineToken())
	}
	return most
}

// due returns when d next needs a call, or zero.
func (n *revoker) due(d *discard, use use, now time.Time) time.Time {
	if use >= maybeHeld {
		n.released = time.Time{}
	} else if n.released.IsZero() || now.Before(n.released) {
		n.released = now
	}
	switch use {
	case held:
		return d.Lease.prolongAt(now)
	case draining:
		return n.released.Add(min(max(d.Lease.TTL/10, minGrace), maxGrace))
	}
	return n.released
}
