package vault

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/event"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

const (
	// A task that has been told of a new credential gets a tenth of the old one's TTL,
	// within these bounds, to finish what it was doing with it.
	minGrace = 2 * time.Second
	maxGrace = time.Minute

	// revokeRetry paces the calls about a replaced lease, whose failure harms no task.
	revokeRetry = 5 * time.Second
)

// withReplaced adds a lease to those that await revocation, if there is anything to revoke.
func withReplaced(replaced []lease, l lease, now time.Time) []lease {
	if !l.tracked() || l.ended(now) {
		return replaced
	}
	return append(slices.Clone(replaced), l)
}

// undertaker sees a node's replaced leases to their end. It keeps each one alive
// while a task holds it, and revokes it a little after the last has let go.
type undertaker struct {
	notBefore time.Time // set by a call that failed
	warned    bool
}

// tend returns the leases that remain, and when to look at them again.
func (u *undertaker) tend(ctx context.Context, p *loop.Pass, v *Vault, address string, as caller, j jitter, replaced []lease) (remain []lease, wake time.Time) {
	if len(replaced) == 0 {
		return nil, time.Time{}
	}
	holders := resource.HoldersOf(p)
	for _, l := range replaced {
		now := v.env.Now()
		if l.ended(now) {
			continue
		}
		held := len(holders.Using(address, l.ID)) > 0
		if held {
			l.Released = time.Time{}
		} else if l.Released.IsZero() || now.Before(l.Released) {
			l.Released = now
		}
		due := func() time.Time {
			if held {
				return l.renewAt(j)
			}
			return l.Released.Add(min(max(l.TTL/10, minGrace), maxGrace))
		}

		if reached(now, due()) && !now.Before(u.notBefore) {
			var err error
			p.Blocking(func() {
				if held {
					err = v.client.extend(ctx, as, &l)
				} else {
					err = v.client.revoke(ctx, as, &l)
				}
			})
			if !held && (err == nil || isDenied(err)) {
				u.report(v.env, address, l, err)
				continue
			}
			if err != nil {
				v.env.Log.Debug("tending a replaced lease", "address", address, "error", err)
				u.notBefore = v.env.Now().Add(revokeRetry)
			}
		}
		next := due()
		if !next.IsZero() && next.Before(u.notBefore) {
			next = u.notBefore
		}
		remain, wake = append(remain, l), resource.Earliest(wake, resource.Earliest(next, l.Ends))
	}
	return remain, wake
}

func (u *undertaker) report(env *resource.Env, address string, l lease, denial error) {
	const why = "no task holds it any more"
	switch {
	case denial == nil && l.LeaseID == "":
		env.Emit(address, event.Removed, "revoked the previous token of "+address+": "+why, why)
	case denial == nil:
		env.Emit(address, event.Removed, "revoked the previous lease of "+address+": "+why, why)
	case !u.warned:
		u.warned = true
		env.Emit(address, event.Warning, fmt.Sprintf("the replaced leases of %s are left to expire: to have them revoked, allow update on sys/leases/revoke/%s/*",
			address, path.Dir(l.LeaseID)))
	}
}
