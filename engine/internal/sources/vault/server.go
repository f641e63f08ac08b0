package vault

import (
	"context"
	"encoding/json"
	"net/url"
	"time"
)

// Config is the Vault that a world has.
type Config struct {
	Server Server

	// Token is the engine's own, for tasks with no vault block. Namespace is that
	// token's, and that of each block that names none.
	Token, Namespace string

	// Login, if it is set, takes the place of Token.
	Login Login

	// Parallel is how many revocations are made at once when a run ends. Zero is one.
	Parallel int
}

// Server is all that the nodes reach of Vault.
type Server interface {
	// Do makes one call, and does not retry it. An answer that is no success is a
	// *ResponseError of Vault's api package. Any other error counts as an outage, but for
	// resource.ErrNotAsked, on which a node takes what it has stored to stand.
	Do(ctx context.Context, r Request) (Reply, error)

	// Address names the server in errors. It holds no password.
	Address() string

	// CloseIdle closes the connections that no call is using.
	CloseIdle()
}

// Verb is what a call does, in the words of its errors.
type Verb string

// The verbs.
const (
	Read  Verb = "read"
	List  Verb = "list"
	Write Verb = "write"
)

// Request is a call of Vault's HTTP API.
type Request struct {
	Verb   Verb
	Path   string // below /v1/
	Params url.Values
	Body   []byte // JSON

	Token, Namespace string

	// Slow says that Vault may wait on another system to answer. Limit, unless it is
	// zero, is when an answer would come too late to be of use.
	Slow  bool
	Limit time.Duration
}

// Reply is Vault's answer to a call. It is empty for one that has no body.
type Reply struct {
	RequestID     string          `json:"request_id"`
	LeaseID       string          `json:"lease_id"`
	LeaseDuration int             `json:"lease_duration"`
	Renewable     bool            `json:"renewable"`
	Data          json.RawMessage `json:"data"`
	Auth          json.RawMessage `json:"auth"`
	Warnings      []string        `json:"warnings"`

	// Sent is when the call was made. Counting a life from then errs on the safe side.
	Sent time.Time `json:"-"`
}
