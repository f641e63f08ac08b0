package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

var engineTokenAddress = loop.NewAddress(loginKind, "token")

func (v *Vault) engineToken() loop.Demand {
	return loop.Demand{Address: engineTokenAddress, Kind: loginKind, New: func() loop.Node {
		if v.config.Login.RoleIDFile != "" {
			return &appRole{vault: v}
		}
		return &engineToken{vault: v}
	}}
}

// engineToken is the node of a token that the engine is given, in VAULT_TOKEN or a file, and
// that tasks with no vault block read with. The engine can renew it but not replace it, and
// never stores it. Its answer is a [caller], as JSON.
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

// Drop implements [loop.Dropper].
func (n *engineToken) Drop(context.Context) {
	if n.vault.config.Login.TokenFile != "" {
		n.vault.env.Watch(engineTokenAddress)
	}
}

func (n *engineToken) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	v := n.vault
	if file := v.config.Login.TokenFile; file != "" {
		v.env.Watch(engineTokenAddress, file)
	}
	as, _, err := v.engineCaller()
	switch {
	case err != nil && n.output == nil:
		return loop.Result{Err: err}
	case err == nil && (n.output == nil || as.ID != n.as.ID):
		if n.output != nil {
			v.env.Emit(event.Event{Address: engineTokenAddress, Type: event.Updated, Reason: event.InputChanged, Form: "{detail} was replaced", Detail: as.Who})
		}
		*n = engineToken{vault: v, as: as, lease: lease{Token: as.Token, Namespace: as.Namespace}, known: as.Token == ""}
		n.output = &resource.Value{Version: resource.VersionOf([]byte(as.ID))}
		if n.output.Answer.Text = encode(as); !n.known {
			return loop.Result{Output: n.output, WakeAt: v.env.Now()}
		}
	}
	// A file that has gone leaves the last token in use.
	result := n.keepAlive(ctx, p)
	result.Err = cmp.Or(result.Err, err)
	return result
}

func (n *engineToken) keepAlive(ctx context.Context, p *loop.Pass) loop.Result {
	env, file := n.vault.env, n.vault.config.Login.TokenFile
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
	case n.lease.ended(env.Now()) && file != "":
		return loop.Result{Output: n.output, Err: fmt.Errorf("%s has expired or was revoked; write a new one there", n.as.Who)}
	case n.lease.ended(env.Now()):
		return loop.Result{Output: n.output, Err: errors.New("VAULT_TOKEN has expired or was revoked; start the engine with a new one")}
	}
	renewAt := n.lease.prolongAt(env.Now())
	if (renewAt.IsZero() || n.atMax) && !n.lease.Ends.IsZero() && !n.warned && file == "" {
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
