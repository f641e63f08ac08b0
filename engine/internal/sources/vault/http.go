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
	"strings"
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

// FromEnvironment returns the Vault that its own variables describe. It contacts nothing.
func FromEnvironment(now func() time.Time, login Login) Config {
	return Config{
		Login:  login,
		Server: &httpServer{now: now, slots: make(chan struct{}, maxInFlight)}, Parallel: maxInFlight,
		Token: strings.TrimSpace(os.Getenv(api.EnvVaultToken)), Namespace: os.Getenv(api.EnvVaultNamespace),
	}
}

// settingsError says that no call can be made with the VAULT_ variables as they are.
type settingsError struct{ error }

// httpServer is reached with the official client, with a deadline on every call and no retries: those
// are the loop's.
type httpServer struct {
	now   func() time.Time
	slots chan struct{}

	mu      sync.Mutex
	api     *api.Client
	server  string // its address, without any password
	http    *http.Client
	timeout time.Duration // from VAULT_CLIENT_TIMEOUT, or zero
}

// connect sets the client up from Vault's own variables. Its connections last as long as ctx.
func (c *httpServer) connect(ctx context.Context) (*api.Client, error) {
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

// Address implements [Server].
func (c *httpServer) Address() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.server
}

// CloseIdle implements [Server].
func (c *httpServer) CloseIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.http != nil {
		c.http.CloseIdleConnections()
	}
}

// Do implements [Server].
func (c *httpServer) Do(ctx context.Context, r Request) (Reply, error) {
	base, err := c.connect(ctx)
	if err != nil {
		return Reply{}, settingsError{err}
	}
	if r.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Limit)
		defer cancel()
	}
	// The wait for a slot has its own deadline, so that no call sets out with its time used up.
	queued := time.NewTimer(cmp.Or(c.timeout, quickTimeout))
	defer queued.Stop()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-queued.C:
		return Reply{}, context.DeadlineExceeded
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	}

	timeout := quickTimeout
	if r.Slow {
		timeout = slowTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.timeout, timeout))
	defer cancel()
	own := base.WithNamespace(r.Namespace) // a copy
	own.SetToken(r.Token)
	answer := Reply{Sent: c.now()}
	if err := exchange(ctx, own.Logical(), r, &answer); err != nil {
		return Reply{}, err
	}
	return answer, nil
}

func exchange(ctx context.Context, logical *api.Logical, r Request, into *Reply) error {
	var response *api.Response
	var err error
	switch r.Verb {
	case Read:
		response, err = logical.ReadRawWithDataWithContext(ctx, r.Path, r.Params)
	case List:
		response, err = logical.ReadRawWithDataWithContext(ctx, r.Path, url.Values{"list": {"true"}})
	case Write:
		response, err = logical.WriteRawWithContext(ctx, r.Path, r.Body)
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
