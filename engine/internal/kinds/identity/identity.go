// Package identity is the signed JWTs that say which task is calling.
package identity

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/jobspec"
)

// issuance is how the stored token came to be.
type issuance struct {
	KeyID     string            `json:"key_id"`
	Algorithm jobspec.Algorithm `json:"algorithm"`
	Issuer    string            `json:"issuer"`
	Subject   string            `json:"subject"`
	AllocID   string            `json:"alloc_id"`
	Audience  []string          `json:"audience,omitempty"`

	// Region is empty in a record from before it and the Vault claims were signed.
	Region string `json:"region,omitempty"`
	vaultClaims

	// The token is renewed a Period after From.
	From   time.Time     `json:"from"`
	Period time.Duration `json:"period_ns"`
}

// vaultClaims are in the tokens that are meant for Vault.
type vaultClaims struct {
	VaultRole      string `json:"vault_role,omitempty"`
	VaultNamespace string `json:"vault_namespace,omitempty"`
}

type node struct {
	resource.Output[issuance]
	spec *jobspec.Identity
}

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	return n.Sync(p, func() loop.Result {
		keys := loop.Read[tokenkey.Keys](p, tokenkey.Address(n.spec.Algorithm))
		if keys.Value == nil {
			return resource.Blocked(keys)
		}
		now := n.Env.Now()
		current, meta := n.Current()
		update := resource.Update[issuance]{Content: current.Content, Meta: meta, Type: event.Updated, Verb: "updated"}
		if why, due := n.due(p, keys.Value, now); due {
			var err error
			if update, err = n.issue(keys.Value, now); err != nil {
				return loop.Result{Err: err}
			}
			update.Why = why.List()
		}
		n.place(&update.Content)
		if err := n.Commit(update); err != nil {
			return loop.Result{Err: err}
		}
		return loop.Result{WakeAt: n.renewAt(), Renewal: true}
	})
}

// due says whether a token is needed, and why if not for the usual reason.
func (n *node) due(p *loop.Pass, keys *tokenkey.Keys, now time.Time) (event.Cause, bool) {
	current, had := n.Current()
	switch {
	case current.Version == 0:
		return event.Cause{}, true
	case n.Rotating():
		return event.AskedFor, true
	case had.Issuer != n.Env.IssuerURL:
		return event.Edited.Because("the issuer's URL changed"), true
	case n.edited(had):
		return event.BlockChanged, true
	case current.Expired(now):
		return event.HadExpired, true
	case !n.vouched(p, keys, had):
		return event.KeyWithdrawn.Because("its key was withdrawn"), true
	case now.Before(current.IssuedAt):
		return event.ClockSetBack, true
	}
	return event.Cause{}, !now.Before(n.renewAt())
}

// edited reports whether the job now asks for another token. A default that has changed
// since the token was signed is no edit: it waits for the renewal, and disturbs no task.
func (n *node) edited(had issuance) bool {
	want := n.wanted()
	if had.Region == "" {
		want.Subject, want.vaultClaims = n.subject("global"), vaultClaims{}
		if !n.spec.AlgorithmStated && had.Algorithm == jobspec.ES256 {
			want.Algorithm = had.Algorithm
		}
		if !n.spec.AudienceStated && had.Audience == nil {
			want.Audience = nil
		}
	}
	return had.Algorithm != want.Algorithm || had.Subject != want.Subject || had.AllocID != want.AllocID ||
		had.vaultClaims != want.vaultClaims || !slices.Equal(had.Audience, want.Audience)
}

// vouched reports whether the key that signed the token is still published.
func (n *node) vouched(p *loop.Pass, keys *tokenkey.Keys, had issuance) bool {
	if had.Algorithm == n.spec.Algorithm {
		return keys.Ring.Vouches(had.KeyID)
	}
	// The other issuer may have been retired, and then its output holds no keys.
	loop.Observe[tokenkey.Keys](p, tokenkey.Address(had.Algorithm))
	ring, err := keyring.Decode(n.Env.Shared.Get(shared.Issuers + string(had.Algorithm)))
	return err == nil && ring.Vouches(had.KeyID)
}

// renewAt lets a shorter ttl bring a renewal forward, and a longer one wait for it.
func (n *node) renewAt() time.Time {
	current, i := n.Current()
	period := min(i.Period, n.spec.TTL/2)
	return n.Task.RenewAt(resource.FitStart(i.From, current.IssuedAt, period), period)
}

// subject has the form that existing Vault roles match.
func (n *node) subject(region string) string {
	t := n.Task
	return strings.Join([]string{region, t.Job.Namespace, t.Job.ID, t.Group.Label, t.Spec.Name, n.spec.Name}, ":")
}

// wanted is what a token signed now would say.
func (n *node) wanted() issuance {
	t := n.Task
	want := issuance{
		Algorithm: n.spec.Algorithm, Issuer: n.Env.IssuerURL, Region: t.Job.Region, Subject: n.subject(t.Job.Region),
		AllocID: t.Instance.AllocID, Audience: n.spec.Audience,
	}
	if v := t.Spec.Vault; v != nil && strings.HasPrefix(n.spec.Name, "vault_") {
		want.vaultClaims = vaultClaims{v.Role, v.Namespace}
	}
	return want
}

func (n *node) issue(keys *tokenkey.Keys, now time.Time) (resource.Update[issuance], error) {
	t, period := n.Task, n.spec.TTL/2
	meta := n.wanted()
	meta.KeyID, meta.From, meta.Period = keys.Ring.Active.ID, t.PeriodStart(now, period), period
	issued := now.Truncate(time.Second)
	expires := issued.Add(n.spec.TTL + time.Second - 1).Truncate(time.Second)
	token, err := jwt.Signed(keys.Signer).Claims(struct {
		jwt.Claims
		Namespace string `json:"nomad_namespace"`
		Job       string `json:"nomad_job_id"`
		Alloc     string `json:"nomad_allocation_id"`
		Task      string `json:"nomad_task"`
		vaultClaims
	}{
		jwt.Claims{
			Issuer: meta.Issuer, Subject: meta.Subject, Audience: meta.Audience, ID: n.Env.Random.UUID(),
			IssuedAt: jwt.NewNumericDate(issued), NotBefore: jwt.NewNumericDate(issued), Expiry: jwt.NewNumericDate(expires),
		},
		t.Job.Namespace, t.Job.ID, t.Instance.AllocID, t.Spec.Name, meta.vaultClaims,
	}).Serialize()

	return resource.Update[issuance]{
		Content: resource.Content{
			Answer: query.Answer{Text: []byte(token)}, IssuedAt: issued, ExpiresAt: expires,
			Marks: []resource.Mark{{Subject: tokenkey.Address(n.spec.Algorithm), Role: resource.Uses, ID: meta.KeyID}},
		},
		Meta: meta, Type: event.Renewed, Verb: n.Issued(),
	}, err
}

// place puts the token where the block now says, which needs no new token.
func (n *node) place(c *resource.Content) {
	c.Files, c.Env = taskdir.Files{}, nil
	if n.spec.Path != "" {
		c.Files.List = []taskdir.File{n.Task.Secret(n.spec.Path, c.Answer.Text)}
	}
	if n.spec.EnvName != "" {
		c.Env = map[string]string{n.spec.EnvName: string(c.Answer.Text)}
	}
}
