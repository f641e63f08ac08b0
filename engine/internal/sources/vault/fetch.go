package vault

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// fetch makes the request, and takes in the answer.
func (n *secret) fetch(ctx context.Context, as caller, why event.Cause) error {
	answer, err := n.ask(ctx, as)
	next, l := query.Answer{}, lease{}
	refresh := n.env.SecretRefresh
	switch {
	case statusOf(err) == http.StatusNotFound:
		next.Absent, refresh, err = true, min(refresh, absentRetry), nil
	case err != nil:
	case n.request.verb == List:
		next.Names = part[struct {
			Keys []string `json:"keys"`
		}](answer.Data).Keys
		slices.Sort(next.Names)
	default:
		next.Secret = &query.Secret{
			RequestID: answer.RequestID, LeaseID: answer.LeaseID, LeaseDuration: answer.LeaseDuration, Renewable: answer.Renewable,
			Data: answer.Data, Auth: answer.Auth, Warnings: answer.Warnings,
		}
		if l = leaseOf(n.request, answer, as); l == (lease{}) && n.mayMint() {
			l = tokenLife(answer)
		}
	}
	if err := n.checkDenial(ctx, as, err); err != nil {
		return err
	}
	now := n.env.Now()
	if l.ended(now) {
		return fmt.Errorf("what Vault gave for %s had already expired; check its clock, and the life of its issuer", n.shown())
	}

	n.readAt, n.readWith, n.readFor = now, as.ID, n.vault.untilTick(now, refresh)
	if left, rotates := countdown(answer.Data); rotates {
		n.readFor = min(n.readFor, left+time.Second)
	}
	n.rotate, n.checked = false, true
	r := &n.record
	r.Namespace, r.Key = as.Namespace, n.key
	if l != (lease{}) {
		l.ID, l.Alias = n.env.Random.UUID(), n.alias
	}
	if r.Version != 0 && !r.Revoked && sameAnswer(r.Answer, next) {
		l.ID = cmp.Or(r.Lease.ID, l.ID)
		r.Lease = l
		return nil
	}
	if l.ID == "" && why.None() && n.mintsAnew(ctx, as, answer) {
		return nil
	}
	n.announce(next, l, why)
	r.Version, r.Answer, r.IssuedAt = r.Version.Next(now), next, now
	if !r.Revoked {
		r.Replaced = withReplaced(r.Replaced, r.Lease, now)
	}
	r.Lease, r.Revoked = l, false
	return nil
}

// shown is the path, or what stands for it.
func (n *secret) shown() string { return cmp.Or(n.alias, n.request.path) }

// mayMint reports whether a read may make what it gives, as one of stored values does not.
func (n *secret) mayMint() bool {
	return n.request.verb == Read && n.mount != nil && !slices.Contains([]string{"kv", "generic", "cubbyhole"}, n.mount.Type)
}

// mintsAnew reports whether an answer differs from the last only because each read makes
// a new one, while the last is young enough to stand.
func (n *secret) mintsAnew(ctx context.Context, as caller, answer Reply) bool {
	r := &n.record
	if !n.mayMint() || r.Answer.Secret == nil || answer.Data == nil || resource.Elapsed(n.env.Now(), r.IssuedAt, mintedLife) {
		return false
	}
	again, err := n.ask(ctx, as)
	return err == nil && !bytes.Equal(canonical(answer.Data), canonical(again.Data))
}

func (n *secret) ask(ctx context.Context, as caller) (Reply, error) {
	path, params, err := n.request.split()
	if err != nil {
		return Reply{}, fmt.Errorf("%q %w", n.shown(), err)
	}
	if n.mount == nil {
		m, err := n.vault.client.mountOf(ctx, as, path, n.alias)
		if err != nil {
			return Reply{}, err
		}
		n.mount = &m
	}
	c := n.request.call(*n.mount, path, params)
	if n.key = ""; n.mount.Type == "kv" && n.request.verb == Read {
		n.key = c.path + "?" + params.Encode()
	}
	if n.alias != "" {
		c.what, c.hide = string(c.verb)+" "+n.alias, append(c.hide, piecesOf(n.request.path)...)
	}
	answer, err := n.vault.client.do(ctx, as, c)
	if isRefusal(err) {
		n.mount = nil // it may be made, or upgraded, before the next attempt
	}
	return answer, err
}

// announce sets the cause of a new answer, and tells of it.
func (n *secret) announce(next query.Answer, l lease, why event.Cause) {
	r, t, what := &n.record, event.Updated, "changed"
	switch {
	case next.Absent:
		t, what = event.Removed, "is absent from Vault"
	case r.Version == 0 || r.Answer.Absent:
		if t, what = event.Created, "was read"; l.ID != "" {
			what = "was issued"
		} else if n.request.verb == Write {
			what = "was written"
		}
	case l.ID != "":
		t, what = event.Renewed, "was replaced"
	}
	r.Chain = event.ChainOf(append(event.InputChanged.Because("secret "+n.shown()+" "+what).List(), why.List()...)...)
	// That a secret is absent from the start is for those who wait for it to say.
	if r.Version != 0 || !next.Absent {
		n.env.Emit(event.Event{Address: n.address, Type: t, Form: "{address} {verb}: {cause}", Verb: what, Causes: why.List()})
	}
}
