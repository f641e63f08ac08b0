package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/vault/api"
)

const (
	// A call that Vault answers by itself gets quickTimeout. One that makes, renews
	// or revokes a credential may wait on another system, and giving up on it can leave
	// a lease that nobody holds, so it gets slowTimeout.
	quickTimeout = 5 * time.Second
	slowTimeout  = 30 * time.Second

	maxInFlight = 32
	maxReply    = 16 << 20
)

// verb is what a call does, in the words of its errors.
type verb string

const (
	read  verb = "read"
	list  verb = "list"
	write verb = "write"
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
	verb   verb
	path   string
	params url.Values
	body   []byte
	slow   bool

	// what says what the call is for, as "renew a lease of db/creds/app".
	what string
	// hide is what an error must not repeat of the request.
	hide []string
}

// reply is Vault's answer to a call. It is empty for one that has no body.
type reply struct {
	RequestID     string          `json:"request_id"`
	LeaseID       string          `json:"lease_id"`
	LeaseDuration int             `json:"lease_duration"`
	Renewable     bool            `json:"renewable"`
	Data          json.RawMessage `json:"data"`
	Auth          json.RawMessage `json:"auth"`
	Warnings      []string        `json:"warnings"`

	// sent is when the call was made. Counting a life from then errs on the safe side.
	sent time.Time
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

// client is the official one, with a deadline on every call and no retries: those
// are the loop's.
type client struct {
	now   func() time.Time
	slots chan struct{}

	mu      sync.Mutex
	api     *api.Client
	server  string // its address, without any password
	http    *http.Client
	timeout time.Duration // from VAULT_CLIENT_TIMEOUT, or zero
}

func newClient(now func() time.Time) *client {
	return &client{now: now, slots: make(chan struct{}, maxInFlight)}
}

// connect sets the client up from Vault's own variables. Its connections last as long as ctx.
func (c *client) connect(ctx context.Context) (*api.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api != nil {
		return c.api, nil
	}
	if os.Getenv(api.EnvVaultAddress) == "" && os.Getenv(api.EnvVaultAgentAddr) == "" {
		return nil, errors.New("the job uses Vault, but VAULT_ADDR is not set")
	}
	config := api.DefaultConfig()
	if config.Error != nil {
		return nil, fmt.Errorf("reading the VAULT_ variables: %w", config.Error)
	}
	address, err := url.Parse(cmp.Or(config.AgentAddress, config.Address))
	if err != nil || (address.Scheme != "http" && address.Scheme != "https" && address.Scheme != "unix") {
		return nil, errors.New("VAULT_ADDR is not a URL such as https://HOST:8200")
	}
	if os.Getenv(api.EnvVaultClientTimeout) != "" {
		c.timeout = config.Timeout
	}
	config.Timeout, config.MaxRetries = 0, 0
	if transport, ok := config.HttpClient.Transport.(*http.Transport); ok {
		transport.MaxIdleConnsPerHost = maxInFlight
	}
	if c.api, err = api.NewClient(config); err != nil {
		return nil, fmt.Errorf("reading the VAULT_ variables: %w", err)
	}
	// VAULT_WRAP_TTL would turn every answer into a token to unwrap.
	c.api.SetWrappingLookupFunc(func(string, string) string { return "" })
	address.User = nil
	c.server, c.http = address.String(), config.HttpClient
	context.AfterFunc(ctx, config.HttpClient.CloseIdleConnections)
	return c.api, nil
}

func (c *client) closeIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.http != nil {
		c.http.CloseIdleConnections()
	}
}

// do makes a call. An error from Vault, or on the way there, is a [*failure].
func (c *client) do(ctx context.Context, as caller, r call) (reply, error) {
	base, err := c.connect(ctx)
	if err != nil {
		return reply{}, err
	}
	// The wait for a slot has its own deadline, so that no call sets out with its time used up.
	queued := time.NewTimer(cmp.Or(c.timeout, quickTimeout))
	defer queued.Stop()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-queued.C:
		return reply{}, c.explain(as, r, context.DeadlineExceeded)
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}

	timeout := quickTimeout
	if r.slow {
		timeout = slowTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, timeout))
	defer cancel()
	own := base.WithNamespace(as.Namespace) // a copy
	own.SetToken(as.Token)
	answer := reply{sent: c.now()}
	if err := exchange(ctx, own.Logical(), r, &answer); err != nil {
		return reply{}, c.explain(as, r, err)
	}
	return answer, nil
}

func exchange(ctx context.Context, logical *api.Logical, r call, into *reply) error {
	var response *api.Response
	var err error
	switch r.verb {
	case read:
		response, err = logical.ReadRawWithDataWithContext(ctx, r.path, r.params)
	case list:
		response, err = logical.ReadRawWithDataWithContext(ctx, r.path, url.Values{"list": {"true"}})
	case write:
		response, err = logical.WriteRawWithContext(ctx, r.path, r.body)
	}
	if response != nil {
		defer response.Body.Close()
		if answer, ok := errors.AsType[*api.ResponseError](err); ok {
			answer.RawError = !isVaults(response.Body)
		}
	}
	if err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return &api.ResponseError{StatusCode: response.StatusCode}
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case err != nil:
		return err
	case len(body) > maxReply:
		return &api.ResponseError{StatusCode: response.StatusCode, Errors: []string{fmt.Sprintf("the answer is over %d MiB", maxReply>>20)}}
	case response.StatusCode != http.StatusNoContent && json.Unmarshal(body, into) != nil:
		// The decoder's own message may quote the secret.
		return &api.ResponseError{StatusCode: response.StatusCode, Errors: []string{"the answer is not Vault's JSON"}}
	}
	for _, raw := range []*json.RawMessage{&into.Data, &into.Auth} {
		if string(*raw) == "null" {
			*raw = nil
		}
	}
	return nil
}

// isVaults reports whether the body of a failed call is in Vault's format. That of a
// deleted version in KV is a whole reply, with no errors.
func isVaults(body io.Reader) bool {
	var known struct {
		Errors    []string `json:"errors"`
		RequestID *string  `json:"request_id"`
	}
	return json.NewDecoder(body).Decode(&known) == nil && (known.Errors != nil || known.RequestID != nil)
}

// encode returns the JSON of a value that cannot fail to have any.
func encode(v any) []byte {
	encoded, _ := json.Marshal(v)
	return encoded
}
