package vault

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// At the end of a run, Vault gets exitStallTimeout for each next revocation and exitLimit
// for them all.
const (
	exitStallTimeout = 3 * time.Second
	exitLimit        = 20 * time.Second
)

// name says which credential d is, for people.
func (d *discard) name() string {
	which, what := "the previous ", "lease"
	if d.Final || !d.Unread.IsZero() {
		which = "the "
	}
	if d.Lease.LeaseID == "" {
		what = "token"
	}
	return which + what + " of " + string(d.Subject)
}

// callerFor returns who is to make the calls about d, which for a lease is the token that
// it came with. If that is no longer on record, the lease has ended with it.
func (v *Vault) callerFor(d *discard) (as caller, stands bool, err error) {
	task := ownerOf(d.Subject)
	if task == "" {
		return v.engineCaller()
	}
	if as.Who = string(task); d.Lease.LeaseID == "" {
		return as, true, nil
	}
	// A token is discarded before it leaves its login, so in this order it cannot be missed.
	var stored storedLogin
	var parent discard
	login := task.Child(loginKind, "")
	if _, err := v.get(resource.OutputPrefix+string(login), &stored); err != nil {
		return as, false, err
	}
	if _, err := v.get(discardKey(login, d.Lease.Parent), &parent); err != nil {
		return as, false, err
	}
	tokens := append([]lease{parent.Lease}, stored.Meta.Replaced...)
	if !stored.Meta.Revoked {
		tokens = append(tokens, stored.Meta.Token)
	}
	i := slices.IndexFunc(tokens, func(l lease) bool { return l.ID == d.Lease.Parent })
	if i >= 0 {
		as.Token = tokens[i].Token
	}
	return as, i >= 0, nil
}

// keepAlive renews a discard.
func (v *Vault) keepAlive(ctx context.Context, d *discard) error {
	l := d.Lease
	as, stands, err := v.callerFor(d)
	if stands {
		err = v.client.extend(ctx, as, &l)
	}
	switch {
	case isDenied(err), err == nil && !stands:
		l.Renewable = false
	case err != nil:
		return err
	}
	_, err = v.amend(d, func(d *discard) { d.Lease = l })
	return err
}

// revoke ends a discard, tells of it, and forgets it. After an error it is still on record.
func (v *Vault) revoke(ctx context.Context, d *discard) error {
	if d.Resumable != nil {
		if ours, err := v.amend(d, func(d *discard) { d.Resumable = nil }); !ours || err != nil {
			return err
		}
	}
	as, stands, err := v.callerFor(d)
	if stands {
		err = v.client.revoke(ctx, as, &d.Lease)
	} else if err == nil {
		err = errGone
	}
	why := event.NotNeeded.Because("no task holds it any more")
	if d.Final {
		why = event.NotNeeded.Because("no task that used it runs any more")
	}
	switch {
	case err == nil:
		v.env.Emit(event.Event{Address: d.Subject, Type: event.Removed, Form: "revoked {label}: {cause}", Label: d.name(), Causes: why.List()})
	case errors.Is(err, errGone):
	case d.Lease.LeaseID == "" && isRefusal(err):
		v.warnOnce(event.Event{Address: d.Subject, Form: "{label} works until it expires: {error}", Label: d.name(), Err: err})
		_, err = v.amend(d, func(d *discard) { d.Irrevocable = true })
		return err
	case isDenied(err) && isRefusal(err):
		// The leases of a task's last token need no right of their own: they go with it.
		if task := ownerOf(d.Subject); task == "" || (!d.Final && d.Unread.IsZero()) {
			v.warnOnce(event.Event{
				Address: d.Subject, Detail: d.Lease.origin(),
				Form: "the old leases of {address} are left to expire: to have them revoked, allow update on sys/leases/revoke/{detail}/*",
			})
		}
	default:
		return err
	}
	return v.env.Store.Delete(discardKey(d.Subject, d.Lease.ID))
}

func (v *Vault) warnOnce(e event.Event) {
	if _, warned := v.warned.LoadOrStore(e.Address, true); !warned {
		e.Type, e.Reason = event.Warning, event.NotRevoked
		v.env.Emit(e)
	}
}

// Revoke tries once to revoke all that is discarded, after [Vault.EndRun]. What it cannot
// revoke in a few seconds stays on record for the next run.
func (v *Vault) Revoke() error {
	keys, err := v.env.Store.Keys(resource.DiscardPrefix)
	if len(keys) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), exitLimit)
	defer cancel()
	defer v.config.Server.CloseIdle()
	stalled := time.AfterFunc(exitStallTimeout, cancel)
	defer stalled.Stop()

	// A task's token goes first, as it takes its leases along.
	var first, then []discard
	for _, key := range keys {
		var d discard
		found, err := v.get(key, &d)
		switch task := ownerOf(d.Subject); {
		case err != nil:
			return err
		case !found || d.Irrevocable || d.Lease.ended(v.env.Now()):
		case task == "" || isLogin(d.Subject):
			first = append(first, d)
		default:
			then = append(then, d)
		}
	}
	var group errgroup.Group // which keeps its first error through both rounds
	group.SetLimit(max(v.config.Parallel, 1))
	for _, round := range [][]discard{first, then} {
		for _, d := range round {
			group.Go(func() error {
				err := v.revoke(ctx, &d)
				if err == nil {
					stalled.Reset(exitStallTimeout)
				}
				return err
			})
		}
		err = group.Wait()
	}
	if err != nil {
		if ctx.Err() != nil {
			err = errors.New("no answer in time")
		}
		v.env.Emit(event.Event{
			Type: event.Warning, Reason: event.NotRevoked, Err: err,
			Form: "some Vault tokens or leases are not revoked yet, and the next run will try again: {error}",
		})
	}
	return nil
}

// errGone says that Vault no longer knows what was to be revoked.
var errGone = errors.New("it has ended already")

// revoke ends a lease, or returns errGone.
func (c *client) revoke(ctx context.Context, as caller, l *lease) error {
	by, r := l.about(as, "revoke", 0)
	var err error
	if l.LeaseID != "" {
		// With the ID in the path, a policy can allow this for some leases and not all.
		narrow := r
		narrow.path += "/" + l.LeaseID
		_, err = c.do(ctx, by, narrow)
	}
	if l.LeaseID == "" || statusOf(err) == http.StatusForbidden {
		_, err = c.do(ctx, by, r)
	}
	if !isDenied(err) || !isRefusal(err) || (l.LeaseID != "" && by.Token == "") {
		return err
	}
	// A token that is gone and one that lacks the right get the same status. This path
	// needs no right, and refuses only a token that Vault does not know.
	switch _, unknown := c.do(ctx, by, call{verb: Read, path: "sys/internal/ui/mounts", what: "look up a token"}); {
	case statusOf(unknown) == http.StatusForbidden:
		return errGone
	case isOutage(unknown):
		return unknown
	}
	return err
}
