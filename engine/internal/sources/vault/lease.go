package vault

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/reconcile/reconcile/engine/internal/resource"
)

// minLife is how long a credential is kept at the least, so that an issuer that
// grants almost nothing is not asked without pause.
const minLife = time.Second

// lease is the life of a credential: of a token, of a leased secret, or of one such
// as a certificate that ends by itself. The zero lease is that of one with no end.
type lease struct {
	ID string `json:"id"` // names it in marks

	// Vault knows it by LeaseID or else by Token. With neither it keeps no track of it.
	LeaseID   string `json:"lease_id,omitempty"`
	Token     string `json:"token,omitempty"`
	Namespace string `json:"namespace,omitempty"`

	// Alias is shown in place of a path that was made from a secret, which LeaseID repeats.
	Alias string `json:"alias,omitempty"`

	// Parent is the ID of the token that it dies with, which was last known to end at ParentEnds.
	Parent     string    `json:"parent,omitempty"`
	ParentEnds time.Time `json:"parent_ends,omitzero"`

	TTL       time.Duration `json:"ttl_ns,omitempty"` // as first granted
	From      time.Time     `json:"from,omitzero"`    // the latest grant
	Ends      time.Time     `json:"ends,omitzero"`
	Renewable bool          `json:"renewable,omitempty"`

	// Capped says that a renewal gave less than TTL. It has met its maximum life, or its
	// role now grants less.
	Capped bool `json:"capped,omitempty"`
}

// jitter returns when a period ends, brought forward a little.
type jitter func(from time.Time, period time.Duration) time.Time

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// begin starts a life of ttl, where zero is for ever.
func (l *lease) begin(from time.Time, ttl time.Duration) {
	if l.From, l.TTL = from, ttl; ttl > 0 {
		l.Ends = from.Add(ttl)
	}
}

// granted takes in a renewal.
func (l *lease) granted(from time.Time, d time.Duration) {
	l.From, l.Ends, l.Capped = from, from.Add(d), d < l.TTL
}

func (l *lease) tracked() bool { return l.LeaseID != "" || l.Token != "" }

// expires is when the credential stops working, unless something is renewed.
func (l *lease) expires() time.Time { return resource.Earliest(l.Ends, l.ParentEnds) }

func (l *lease) ended(now time.Time) bool { return reached(now, l.Ends) }

// end notes that Vault no longer knows the lease.
func (l *lease) end(now time.Time) { l.Ends = resource.Earliest(l.Ends, now) }

// renewAt is halfway through what was last granted, or zero if renewing gains nothing.
func (l *lease) renewAt(j jitter) time.Time {
	if !l.Renewable || l.Capped || l.Ends.IsZero() {
		return time.Time{}
	}
	return j(l.From, l.Ends.Sub(l.From)/2)
}

// prolongAt is renewAt for a credential that nothing will replace. A short grant may be
// all that its role now gives at a time, so it is renewed until nothing is left to gain.
func (l *lease) prolongAt(now time.Time) time.Time {
	granted := l.Ends.Sub(l.From)
	switch {
	case !l.Renewable || l.Ends.IsZero() || (l.Capped && granted <= minLife):
		return time.Time{}
	case l.needsCheck(now, onTime):
		return now
	}
	return l.From.Add(granted / 2)
}

// stuckSince reports whether two short grants in a row show a maximum life: the second is
// shorter still, and ends when the first did. Vault counts in whole seconds.
func (l *lease) stuckSince(before lease) bool {
	return before.Capped && l.Ends.Sub(l.From) < before.Ends.Sub(before.From) && l.Ends.Sub(before.Ends).Abs() < 2*time.Second
}

// renewalLimit is how long a renewal that begins now may take. It leaves a sixth of a TTL
// to replace the credential in, or half of what is left.
func (l *lease) renewalLimit(now time.Time) time.Duration {
	if l.Ends.IsZero() {
		return slowTimeout
	}
	left := l.Ends.Sub(now)
	return max(left-l.TTL/6, left/2, minLife)
}

// replaceAt leaves a third of a TTL to deliver the replacement in. A lease that is
// renewed on time never gets there.
func (l *lease) replaceAt(j jitter) time.Time {
	if l.Ends.IsZero() {
		return time.Time{}
	}
	period := l.Ends.Sub(l.From) - l.TTL/3
	if !l.Capped {
		period = max(period, minLife)
	}
	return j(l.From, max(period, 0))
}

// nextAt is when the lease next needs a call.
func (l *lease) nextAt(j jitter) time.Time { return resource.Earliest(l.renewAt(j), l.replaceAt(j)) }

// replacedNext reports whether that call will change the credential.
func (l *lease) replacedNext(j jitter) bool { return !l.Ends.IsZero() && l.renewAt(j).IsZero() }

// needsCheck reports whether it is time to renew. After the clock is set back, what
// is left of a lease has to be asked for again.
func (l *lease) needsCheck(now time.Time, j jitter) bool {
	return reached(now, l.renewAt(j)) || now.Before(l.From.Add(-time.Second))
}

// reached reports whether a deadline has come, where zero is never.
func reached(now, deadline time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

// origin names the path that gave the lease.
func (l *lease) origin() string { return cmp.Or(l.Alias, path.Dir(l.LeaseID)) }

// about returns the call that does an operation, such as "renew", to the lease, and
// who makes it. A token speaks for itself.
func (l *lease) about(as caller, operation string, increment time.Duration) (caller, call) {
	body := encode(struct {
		LeaseID   string `json:"lease_id,omitempty"`
		Increment int    `json:"increment,omitempty"`
	}{l.LeaseID, int(increment / time.Second)})
	as.Namespace = l.Namespace
	if l.LeaseID != "" {
		r := call{verb: Write, path: "sys/leases/" + operation, body: body, slow: operation != "lookup", what: operation + " a lease of " + l.origin()}
		if l.Alias != "" {
			r.hide = piecesOf(l.LeaseID)
		}
		return as, r
	}
	as.Token = l.Token
	r := call{verb: Write, path: "auth/token/" + operation + "-self", body: body, what: operation + " a token"}
	if operation == "lookup" {
		r.verb = Read
	}
	return as, r
}

// lookupData is what a lookup says of a token or a lease.
type lookupData struct {
	Seconds      int  `json:"ttl"`
	FirstSeconds int  `json:"creation_ttl"`
	Renewable    bool `json:"renewable"`
}

// extend renews a lease if it can be renewed, and in any case finds out whether it
// still stands. One that does not has ended when extend returns.
func (c *client) extend(ctx context.Context, as caller, l *lease) error {
	var refusal error
	if l.Renewable {
		by, r := l.about(as, "renew", l.TTL)
		r.limit = l.renewalLimit(c.now())
		answer, err := c.do(ctx, by, r)
		if err == nil {
			granted := seconds(answer.LeaseDuration)
			if l.LeaseID == "" {
				granted = seconds(part[grant](answer.Auth).Seconds)
			}
			l.granted(answer.Sent, granted)
			return nil
		}
		if refusal = err; !isRefusal(err) {
			return err
		}
	}

	// Vault gives the same status for a lease that is gone and for one whose database
	// is down, and for a token that is gone and one that may not renew itself.
	by, r := l.about(as, "lookup", 0)
	answer, err := c.do(ctx, by, r)
	left := seconds(part[lookupData](answer.Data).Seconds)
	switch {
	case isDenied(err) && l.LeaseID != "":
		return err
	case isRefusal(err), err == nil && left <= 0 && !l.Ends.IsZero():
		l.end(c.now())
		return nil
	case err != nil:
		return err
	case refusal != nil && !isDenied(refusal):
		return refusal
	}
	if l.Renewable = false; answer.Sent.Before(l.From) && left > 0 {
		l.From, l.Ends = answer.Sent, answer.Sent.Add(left)
	}
	return nil
}

// tokenIsValid reports whether Vault still knows a caller's token.
func (c *client) tokenIsValid(ctx context.Context, as caller) (bool, error) {
	token := lease{Token: as.Token, Namespace: as.Namespace}
	by, r := token.about(as, "lookup", 0)
	_, err := c.do(ctx, by, r)
	if isRefusal(err) {
		return false, nil
	}
	return err == nil, err
}
