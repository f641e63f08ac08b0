package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// appRoleKey holds the [appRoleRecord].
const appRoleKey = "vault/approle"

// refusalDelays are the waits after each refused login in a row. By default Vault locks a
// role out, for every host, at the fifth failure with no gap of 15 minutes.
var refusalDelays = []time.Duration{5 * time.Second, 30 * time.Second, 16 * time.Minute}

// appRoleRecord is stored so that a restart costs no login, and ends no lease.
type appRoleRecord struct {
	Role  string    `json:"role,omitempty"` // a digest of what the token was asked for with
	Began time.Time `json:"began,omitzero"`
	Token lease     `json:"token,omitzero"`

	Refusal appRoleRefusal `json:"refusal,omitzero"`
}

// appRoleRefusal is the logins in a row that Vault has refused.
type appRoleRefusal struct {
	Of    string    `json:"of"` // a digest of the request
	Count int       `json:"count"`
	At    time.Time `json:"at"`
	Text  string    `json:"text"`
}

func (r appRoleRefusal) delay() time.Duration {
	return refusalDelays[min(r.Count, len(refusalDelays))-1]
}

func (r appRoleRefusal) result() loop.Result {
	err := fmt.Errorf("%w: %s", fault.ErrDenied, r.Text)
	if r.Count >= len(refusalDelays) {
		err = fmt.Errorf("%w; so that Vault does not lock the role out, the next try is at %s, or when the secret ID changes, or on `reconcile rotate %s`",
			err, r.At.Add(r.delay()).Format(time.RFC3339), engineTokenAddress)
	}
	return loop.Result{Err: err, WakeAt: r.At.Add(r.delay())}
}

func (v *Vault) appRoleCaller(token lease) caller {
	return caller{ID: token.ID, Token: token.Token, Namespace: v.config.Namespace, Who: "the engine's AppRole"}
}

// appRole is the node of the engine's own token, when it logs in for that. A token that
// it replaces is left to expire, with the leases that tasks may still hold. Its answer is
// a [caller], as JSON.
type appRole struct {
	vault *Vault

	record, stored appRoleRecord
	loaded         bool
	checked        bool // Vault has vouched for the token since the engine started
	rotate         bool
	output         *resource.Value
}

// Rotate implements [resource.Rotator].
func (n *appRole) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key")
	}
	n.rotate = true
	return nil
}

// Rotating reports whether a login was asked for by hand, and not yet tried.
func (n *appRole) Rotating() bool { return n.rotate }

// Drop implements [loop.Dropper].
func (n *appRole) Drop(context.Context) { n.vault.env.Watch(engineTokenAddress) }

func (n *appRole) Reconcile(ctx context.Context, p *loop.Pass) (result loop.Result) {
	env := n.vault.env
	if n.loaded {
		result = n.update(ctx, p)
	} else {
		if _, err := n.vault.get(appRoleKey, &n.stored); err != nil {
			return loop.Result{Err: err}
		}
		// What was stored goes out before Vault is asked anything, as that may hang.
		n.record, n.loaded, result.WakeAt, result.Renewal = n.stored, true, env.Now(), true
		if n.record.Token.ID == "" || n.record.Token.ended(env.Now()) {
			result.Waiting = []string{awaitingVault}
			return result
		}
	}
	if n.record != n.stored {
		if err := env.Store.Put(appRoleKey, n.record); err != nil {
			result.Err = err
		} else {
			n.stored = n.record
		}
	}
	if token := n.record.Token; token.ID != "" {
		next := resource.Value{Version: resource.VersionOf([]byte(token.ID))}
		next.Answer.Text, next.IssuedAt, next.ExpiresAt = encode(n.vault.appRoleCaller(token)), n.record.Began, token.Ends
		if n.output == nil || n.output.Version != next.Version || !n.output.ExpiresAt.Equal(next.ExpiresAt) {
			n.output = &next
		}
		result.Output = n.output
	}
	return result
}

func (n *appRole) update(ctx context.Context, p *loop.Pass) loop.Result {
	v, token, files := n.vault, &n.record.Token, n.vault.config.Login
	v.env.Watch(engineTokenAddress, files.Files()...)
	if refused, ok := v.refused.LoadAndDelete(engineTokenAddress); ok && refused == token.ID {
		token.end(v.env.Now())
	}
	var err error
	if now := v.env.Now(); token.ID != "" && !token.ended(now) && (!n.checked || token.needsCheck(now, onTime)) {
		p.Blocking(func() { err = v.client.extend(ctx, v.appRoleCaller(*token), token) })
		n.checked = n.checked || err == nil
	}

	roleID, unread := v.readCredential("role ID", files.RoleIDFile)
	role := v.env.Store.Digest("vault approle", encode([]string{roleID, files.appRolePath(), v.config.Namespace}))
	var why event.Cause
	switch now := v.env.Now(); {
	case token.ID == "":
	case n.rotate:
		why = event.AskedFor
	case unread == nil && role != n.record.Role:
		why = event.Edited.Because("its role changed")
	case token.ended(now):
		why = event.Expired.Because("it had expired or was revoked")
	case reached(now, token.replaceAt(onTime)):
		why = event.Due.Because("it nears its maximum life")
	case err != nil:
		return loop.Result{Err: err}
	default:
		return loop.Result{WakeAt: token.nextAt(onTime), Renewal: token.replacedNext(onTime)}
	}
	byHand := n.rotate
	n.rotate = false
	var secretID string
	if unread == nil && files.SecretIDFile != "" {
		secretID, unread = v.readCredential("secret ID", files.SecretIDFile)
	}
	if unread != nil {
		return loop.Result{Err: unread}
	}

	request := v.env.Store.Digest("vault approle", []byte(role+secretID))
	refusal := &n.record.Refusal
	if refusal.Of != request {
		*refusal = appRoleRefusal{}
	} else if !byHand && !resource.Elapsed(v.env.Now(), refusal.At, refusal.delay()) {
		return refusal.result()
	}
	var next lease
	p.Blocking(func() { next, err = v.logInAsAppRole(ctx, roleID, secretID) })
	if isDenied(err) {
		*refusal = appRoleRefusal{request, refusal.Count + 1, v.env.Now(), strings.TrimPrefix(err.Error(), fault.ErrDenied.Error()+": ")}
		return refusal.result()
	} else if err != nil {
		return loop.Result{Err: err}
	}
	e := event.Event{Address: engineTokenAddress, Type: event.Renewed, Form: "logged in to Vault with the engine's AppRole: {cause}", Causes: why.List()}
	if token.ID == "" {
		e.Type = event.Created
	}
	v.env.Emit(e)
	n.record, n.checked = appRoleRecord{Role: role, Began: next.From, Token: next}, true
	return loop.Result{WakeAt: next.nextAt(onTime)}
}

// appRolePath takes the mount with or without the auth/ that Vault Agent's mount_path has.
func (l Login) appRolePath() string {
	return cmp.Or(strings.TrimPrefix(strings.Trim(l.AppRolePath, "/"), "auth/"), "approle")
}

func (v *Vault) logInAsAppRole(ctx context.Context, roleID, secretID string) (token lease, _ error) {
	path := "auth/" + v.config.Login.appRolePath() + "/login"
	answer, err := v.client.do(ctx, v.appRoleCaller(token), call{
		verb: Write, path: path, what: "log in at " + path, slow: true, hide: []string{roleID, secretID},
		body: encode(struct {
			RoleID   string `json:"role_id"`
			SecretID string `json:"secret_id,omitempty"`
		}{roleID, secretID}),
	})
	if f, ok := errors.AsType[*failure](err); ok && statusOf(err) == http.StatusBadRequest {
		f.denied = true
	}
	g := part[grant](answer.Auth)
	if err == nil && g.Token == "" {
		err = fmt.Errorf("%s gave no token: a login that needs a second factor cannot be used", path)
	}
	token = lease{ID: v.env.Random.UUID(), Token: g.Token, Namespace: v.config.Namespace, Renewable: g.Renewable}
	token.begin(answer.Sent, seconds(g.Seconds))
	return token, err
}
