package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"time"
)

// caller is on whose behalf a call is made. It is the answer of a token's node.
type caller struct {
	ID        string `json:"id"` // names the token in marks and records
	Token     string `json:"token"`
	Namespace string `json:"namespace,omitempty"`

	// Who names it in errors, as `role "web"`.
	Who string `json:"who"`
}

// call is one request to Vault.
type call struct {
	verb   Verb
	path   string
	params url.Values
	body   []byte
	slow   bool
	limit  time.Duration

	// what says what the call is for, as "renew a lease of db/creds/app".
	what string
	// hide is what an error must not repeat of the request.
	hide []string
}

// grant is the part of a reply that gives or renews a token.
type grant struct {
	Token     string `json:"client_token"`
	Seconds   int    `json:"lease_duration"`
	Renewable bool   `json:"renewable"`
	Orphan    bool   `json:"orphan"`
}

// part decodes some of a reply. What is missing or of another type stays zero.
func part[T any](raw json.RawMessage) T {
	var v T
	_ = json.Unmarshal(raw, &v)
	return v
}

// client makes the nodes' calls, and words what goes wrong with them.
type client struct {
	server Server
	now    func() time.Time
}

// do makes a call. An error from Vault, or on the way there, is a [*failure].
func (c *client) do(ctx context.Context, as caller, r call) (Reply, error) {
	answer, err := c.server.Do(ctx, Request{
		Verb: r.verb, Path: r.path, Params: r.params, Body: r.body, Token: as.Token, Namespace: as.Namespace, Slow: r.slow, Limit: r.limit,
	})
	if _, unusable := errors.AsType[settingsError](err); err == nil || unusable || notAsked(err) {
		return answer, err
	}
	return Reply{}, c.explain(as, r, err)
}

// encode returns the JSON of a value that cannot fail to have any.
func encode(v any) []byte {
	encoded, _ := json.Marshal(v)
	return encoded
}
