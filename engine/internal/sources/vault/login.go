package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// terms is what a token was asked for with. A token is good only while they stand.
type terms struct {
	Role      string `json:"role,omitempty"`
	AuthPath  string `json:"auth_path"`
	Namespace string `json:"namespace,omitempty"`
	Identity  string `json:"identity"`
}

func (t terms) who() string {
	if t.Role == "" {
		return "the default role of auth/" + t.AuthPath
	}
	return fmt.Sprintf("role %q", t.Role)
}

// session is the stored state of a login.
type session struct {
	Terms terms     `json:"terms"`
	Began time.Time `json:"began"`
	Token lease     `json:"token"`

	// Replaced is the tokens that are yet to be discarded.
	Replaced []lease `json:"replaced,omitempty"`

	// Revoked says that Token was given up, as its task had ended.
	Revoked bool `json:"revoked,omitempty"`
}

func (s *session) caller() caller {
	return caller{ID: s.Token.ID, Token: s.Token.Token, Namespace: s.Terms.Namespace, Who: s.Terms.who()}
}

// login is the node of a vault block. Its answer is a [caller], as JSON.
type login struct {
	resource.Output[session]
	vault *Vault
	spec  *jobspec.Vault

	announced bool // it has had the pass that publishes what was stored
	checked   bool // Vault has vouched for the token since the engine started

	// unstored is a login that the store has yet to take. It is kept, so that a full
	// disk does not cost a login at each retry.
	unstored *session
}

// Inherit implements [loop.Heir].
func (n *login) Inherit(previous loop.Node) {
	if old, ok := previous.(*login); ok {
		n.checked, n.unstored = old.checked, old.unstored
	}
}

func (n *login) identity() loop.Address { return n.Task.Child(string(query.Identity), n.spec.Identity) }

func (n *login) terms() terms {
	return terms{
		Role: n.spec.Role, AuthPath: strings.Trim(n.spec.AuthPath, "/"), Identity: n.spec.Identity,
		Namespace: cmp.Or(n.spec.Namespace, n.vault.config.Namespace),
	}
}

func (n *login) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	result := n.Sync(p, func() loop.Result {
		identity := loop.Read[resource.Value](p, n.identity())
		_, s := n.Current()
		defer n.Amend(func(v *resource.Value) {
			_, now := n.Current()
			v.Outdated, v.Revoked = now.Terms != n.terms(), now.Revoked
			if v.Revoked { // which setting the clock back does not undo
				v.ExpiresAt = resource.Earliest(v.ExpiresAt, n.Env.Now())
			}
		})
		if n.announced {
			return n.update(ctx, p, s, identity)
		}
		n.announced = true
		if s.Token.ID == "" {
			return loop.Result{Waiting: []string{awaitingVault}, WakeAt: n.Env.Now(), Renewal: true}
		}
		return loop.Result{Err: n.commit(s, event.Cause{}), WakeAt: n.Env.Now(), Renewal: true}
	})
	if _, s := n.Current(); s.Token.ID == "" {
		// What is stored is the token of a run that has ended.
		result.Output, result.Withdraw = nil, true
	}
	return result
}

// discardReplaced hands the old tokens over for revocation.
func (n *login) discardReplaced(s *session) error {
	if s.Replaced == nil {
		return nil
	}
	d := discard{Subject: n.Address, Readers: n.vault.readers.of("", n.Task.Address), Final: s.Revoked}
	if err := n.vault.apply(d.of(n.Env.Now(), s.Replaced...)...); err != nil {
		return err
	}
	s.Replaced = nil
	return n.commit(*s, event.Cause{})
}

func (n *login) update(ctx context.Context, p *loop.Pass, s session, identity loop.Input[resource.Value]) loop.Result {
	if err := n.discardReplaced(&s); err != nil {
		return loop.Result{Err: err}
	}
	switch need, now := n.vault.readers.need(p), n.Env.Now(); {
	case s.Revoked && need != needed:
		return loop.Result{}
	case s.Token.ID != "" && need == needOver:
		s.Replaced, s.Revoked = withReplaced(nil, s.Token, now), true
		s.Token.end(now)
		if err := n.commit(s, event.Cause{}); err != nil {
			return loop.Result{Err: err}
		}
		return loop.Result{WakeAt: now}
	}

	var result loop.Result
	result.Err = n.renew(ctx, p, &s)
	why, due := n.due(&s)
	if u := n.unstored; u != nil && (u.Terms != n.terms() || reached(n.Env.Now(), u.Token.replaceAt(n.Task.RenewAt))) {
		n.unstored = nil
	}
	switch now := n.Env.Now(); {
	case !due, n.unstored != nil:
	case identity.Value == nil || identity.Value.Expired(now) || len(identity.Waiting) > 0:
		result = resource.Blocked(identity)
	default:
		p.Blocking(func() { n.unstored, result.Err = n.logIn(ctx, string(identity.Value.Answer.Text)) })
	}
	if n.unstored != nil {
		return n.replace(s, why)
	}
	if notAsked(result.Err) {
		return n.assume(s)
	}
	if s.Token.ID == "" {
		return result
	}
	if result.Err == nil && !due {
		result.WakeAt, result.Renewal = s.Token.nextAt(n.Task.RenewAt), s.Token.replacedNext(n.Task.RenewAt)
	}
	if err := n.commit(s, event.Cause{}); err != nil {
		return loop.Result{Err: err}
	}
	return result
}

// replace stores the new login in place of the session s.
func (n *login) replace(s session, why event.Cause) loop.Result {
	next := *n.unstored
	if next.Replaced = s.Replaced; !s.Revoked {
		next.Replaced = withReplaced(s.Replaced, s.Token, n.Env.Now())
	}
	if err := n.commit(next, why); err != nil {
		return loop.Result{Err: err}
	}
	n.unstored, n.checked = nil, true
	// The next pass sees to the old token, so that the new one waits for nothing.
	return loop.Result{WakeAt: n.Env.Now()}
}

// renew extends the token when that is due, and asks after one that was restored.
func (n *login) renew(ctx context.Context, p *loop.Pass, s *session) (err error) {
	token, now := &s.Token, n.Env.Now()
	if refused, ok := n.vault.refused.LoadAndDelete(n.Address); ok && refused == token.ID {
		token.end(now)
	}
	if token.ID == "" || s.Revoked || token.ended(now) || (n.checked && !token.needsCheck(now, n.Task.RenewAt)) {
		return nil
	}
	p.Blocking(func() { err = n.vault.client.extend(ctx, s.caller(), token) })
	n.checked = n.checked || err == nil
	return err
}

// due says whether a login is needed, and why. A renewed identity is no reason.
func (n *login) due(s *session) (event.Cause, bool) {
	switch now := n.Env.Now(); {
	case s.Token.ID == "":
		return event.Cause{}, true
	case s.Revoked:
		return startsAgain, true
	case n.Rotating():
		return event.AskedFor, true
	case s.Terms != n.terms():
		return event.BlockChanged, true
	case s.Token.ended(now):
		return event.Expired.Because("its token had expired or was revoked"), true
	case reached(now, s.Token.replaceAt(n.Task.RenewAt)):
		return event.Due.Because("its token nears its maximum life"), true
	}
	return event.Cause{}, false
}

func (n *login) logIn(ctx context.Context, jwt string) (*session, error) {
	t := n.terms()
	path := "auth/" + t.AuthPath + "/login"
	answer, err := n.vault.client.do(ctx, caller{Namespace: t.Namespace, Who: t.who()}, call{
		verb: Write, path: path, what: "log in at " + path, slow: true, hide: []string{jwt},
		body: encode(struct {
			Role string `json:"role,omitempty"`
			JWT  string `json:"jwt"`
		}{t.Role, jwt}),
	})
	if err != nil {
		return nil, classifyLogin(err)
	}
	g := part[grant](answer.Auth)
	if g.Token == "" {
		return nil, fmt.Errorf("%s gave no token for %s: a login that needs a second factor cannot be used", path, t.who())
	}
	s := &session{Terms: t, Began: answer.Sent}
	s.Token = lease{ID: n.Env.Random.UUID(), Token: g.Token, Namespace: t.Namespace, Renewable: g.Renewable}
	s.Token.begin(answer.Sent, seconds(g.Seconds))
	return s, nil
}

// classifyLogin sorts the many things for which a login gets status 400. Vault has judged
// the role and the identity, unless it lacks the keys to judge them by. That is waited
// for: Vault accepts a JWKS URL only while the engine serves it.
func classifyLogin(err error) error {
	f, ok := errors.AsType[*failure](err)
	if !ok || statusOf(err) != http.StatusBadRequest {
		return err
	}
	switch {
	case strings.Contains(f.detail, "could not load configuration"):
		f.detail += "; the auth method has no jwks_url yet"
	case strings.Contains(f.detail, "fetching keys"), strings.Contains(f.detail, "error configuring token validator"):
		f.detail = "it cannot fetch the keys that sign identities; check its jwks_url against --listen"
	default:
		f.denied = true
	}
	return f
}

// commit stores a session, and puts its token where the block says.
func (n *login) commit(s session, why event.Cause) error {
	u := resource.Update[session]{Meta: s, Type: event.Updated, Verb: "updated"}
	_, old := n.Current()
	if old.Token.ID != s.Token.ID {
		u.Type, u.Verb = event.Renewed, n.Issued()
	} else if n.Rotating() {
		// Any commit counts as the rotation that was asked for, and this is not it.
		defer func() { _ = n.Rotate(false) }()
	}
	u.Why = why.List()
	u.Answer.Text, u.IssuedAt, u.ExpiresAt = encode(s.caller()), s.Began, s.Token.Ends
	u.Marks = []resource.Mark{{Subject: n.Address, Role: resource.Uses, ID: s.Token.ID}}
	if !n.spec.DisableFile {
		u.Files.List = []taskdir.File{n.Task.Secret(tokenPath, []byte(s.Token.Token))}
	}
	if n.spec.Env {
		u.Env = map[string]string{api.EnvVaultToken: s.Token.Token}
		if s.Terms.Namespace != "" {
			u.Env[api.EnvVaultNamespace] = s.Terms.Namespace
		}
	}
	return n.Commit(u)
}

// assume stands in for an answer that Vault was not asked for. It takes a stored token
// to be good, and a login to succeed where the job calls for one.
func (n *login) assume(s session) loop.Result {
	const unknown = "unknown"
	var why event.Cause
	if s.Terms != n.terms() {
		if s.Token.ID != "" {
			why = event.BlockChanged
		}
		s = session{Terms: n.terms(), Token: lease{ID: n.Env.Random.UUID(), Token: unknown}}
	}
	s.Token.Ends = time.Time{}
	err := n.commit(s, why)
	n.Amend(func(v *resource.Value) { v.Unknown = s.Token.Token == unknown })
	return loop.Result{Err: err}
}
