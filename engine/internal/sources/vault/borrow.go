package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// Credential is a token that a node of another package makes calls with. It is secret. The
// empty one is for a path that needs no token.
type Credential []byte

// lent is a decoded [Credential].
type lent struct {
	caller
	Login loop.Address `json:"login,omitempty"` // empty for a token that the engine was given
}

// Credential returns a task's token, or the engine's if the task is nil or has no vault
// block, and makes that an input of the node. If it cannot be used, the result says why.
func (v *Vault) Credential(p *loop.Pass, t *resource.Task) (Credential, *loop.Result) {
	token, c := v.engineToken(), lent{}
	if t != nil && t.Spec.Vault != nil {
		c.Login = loginAddress(t)
		token = loop.Demand{Address: c.Login}
	} else if v.config.Login.RoleIDFile != "" {
		c.Login = engineTokenAddress
	}
	in := loop.Need[resource.Value](p, token)
	if in.Value == nil || (c.Login != "" && (in.Value.Revoked || in.Value.Outdated || in.Value.Expired(v.env.Now()))) {
		blocked := resource.Blocked(in)
		return nil, &blocked
	}
	c.caller = part[caller](in.Value.Answer.Text)
	return encode(c), nil
}

// CallerCredential returns the token of someone who has given a command, or else the engine's.
func (v *Vault) CallerCredential(token string) Credential {
	as, _, _ := v.engineCaller() // without one, Vault's refusal says what to do
	switch {
	case token != "":
		as = caller{Token: token, Namespace: as.Namespace, Who: "your VAULT_TOKEN"}
	case as.Token == "":
		as.Who = "a caller with no token; set VAULT_TOKEN"
	}
	return encode(lent{caller: as})
}

// Call is a request that another package makes.
type Call struct {
	Verb Verb
	Path string
	Body json.RawMessage

	// Namespace is the path's, if that is not the token's.
	Namespace string

	// What says what the call is for, as "sign at pki/sign/web".
	What string
}

// Call makes one call. Its error holds no secret, and is a [fault.ErrDenied] only if the token
// is good: a task whose token Vault no longer knows gets one fresh login first.
func (v *Vault) Call(ctx context.Context, with Credential, c Call) (Reply, error) {
	token := part[lent](json.RawMessage(with))
	as := token.caller
	if len(with) == 0 {
		as = caller{Namespace: v.config.Namespace, Who: "a caller with no token"}
	}
	as.Namespace = cmp.Or(c.Namespace, as.Namespace)
	reply, err := v.client.do(ctx, as, call{verb: c.Verb, path: c.Path, body: c.Body, what: c.What, slow: c.Verb == Write})
	if err == nil {
		v.relogged.Delete(token.Login)
	}
	if !isDenied(err) || token.Login == "" {
		return reply, err
	}
	if id, tried := v.relogged.Load(token.Login); tried && id != token.ID {
		return reply, err
	}
	switch valid, lookupErr := v.client.tokenIsValid(ctx, token.caller); {
	case isDenied(lookupErr), valid:
		return reply, err
	case lookupErr != nil:
		return reply, lookupErr
	}
	v.relogged.Store(token.Login, token.ID)
	v.refused.Store(token.Login, token.ID)
	v.graph.Wake(token.Login)
	return reply, fmt.Errorf("the token of %s is no longer known to Vault, so it logs in again", token.Who)
}

// IsAbsent reports whether Vault has answered that it has nothing at a path.
func IsAbsent(err error) bool { return statusOf(err) == http.StatusNotFound }
