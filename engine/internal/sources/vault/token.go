package vault

import (
	"context"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

var engineTokenAddress = loop.NewAddress(loginKind, "token")

func (v *Vault) engineToken() loop.Demand {
	return loop.Demand{Address: engineTokenAddress, Kind: loginKind, New: func() loop.Node { return &engineToken{vault: v} }}
}

func (v *Vault) engineCaller() caller {
	token := v.config.Token
	as := caller{
		ID: v.env.Store.Digest("vault token", []byte(token)), Token: token,
		Namespace: v.config.Namespace, Who: "the engine's VAULT_TOKEN",
	}
	if token == "" {
		// The call is still made, as a Vault Proxy may add a token to it.
		as.Who = "a task with no vault block, while VAULT_TOKEN is not set"
	}
	return as
}

// engineToken is the node of the engine's own VAULT_TOKEN, which tasks with no vault
// block read with. It can be renewed but not replaced, and is never stored. Its
// answer is a [caller], as JSON.
type engineToken struct {
	vault  *Vault
	as     caller
	lease  lease
	known  bool // its life has been looked up
	atMax  bool // renewals no longer move its end
	warned bool
	output *resource.Value
}

func onTime(from time.Time, period time.Duration) time.Time { return from.Add(period) }

func (n *engineToken) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	env := n.vault.env
	if n.output == nil {
		n.as = n.vault.engineCaller()
		n.lease = lease{Token: n.as.Token, Namespace: n.as.Namespace}
		n.output = &resource.Value{Version: 1}
		n.output.Answer.Text = encode(n.as)
		if n.known = n.as.Token == ""; !n.known {
			return loop.Result{Output: n.output, WakeAt: env.Now()}
		}
	}

	var err error
	switch now := env.Now(); {
	case !n.known:
		p.Blocking(func() { err = n.lookUp(ctx) })
	case !n.lease.ended(now) && reached(now, n.lease.prolongAt(now)):
		before := n.lease
		p.Blocking(func() { err = n.vault.client.extend(ctx, n.as, &n.lease) })
		n.atMax = err == nil && n.lease.stuckSince(before)
	}
	if !n.output.ExpiresAt.Equal(n.lease.Ends) {
		renewed := *n.output
		renewed.ExpiresAt, n.output = n.lease.Ends, &renewed
	}
	switch {
	case notAsked(err):
		return loop.Result{Output: n.output}
	case err != nil:
		return loop.Result{Output: n.output, Err: err}
	case n.lease.ended(env.Now()):
		return loop.Result{Output: n.output, Err: errors.New("VAULT_TOKEN has expired or was revoked; start the engine with a new one")}
	}
	renewAt := n.lease.prolongAt(env.Now())
	if (renewAt.IsZero() || n.atMax) && !n.lease.Ends.IsZero() && !n.warned {
		n.warned = true
		env.Emit(event.Event{
			Address: engineTokenAddress, Type: event.Warning, Reason: event.NotRenewable, Detail: n.lease.Ends.Format(time.RFC3339),
			Form: "VAULT_TOKEN cannot be renewed beyond {detail}, and its leases end with it; a task with a vault block logs in again by itself",
		})
	}
	return loop.Result{Output: n.output, WakeAt: resource.Earliest(renewAt, n.lease.Ends)}
}

// lookUp learns the token's life. One that may not look itself up is taken to have no
// end: if it is no good, the reads that it is for will say so, with their paths.
func (n *engineToken) lookUp(ctx context.Context) error {
	by, r := n.lease.about(n.as, "lookup", 0)
	answer, err := n.vault.client.do(ctx, by, r)
	if err != nil && !isRefusal(err) {
		return err
	}
	s := part[lookupData](answer.Data)
	n.lease.begin(answer.Sent, seconds(s.Seconds))
	n.lease.TTL, n.lease.Renewable, n.known = seconds(s.FirstSeconds), s.Renewable, true
	return nil
}
