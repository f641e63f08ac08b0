package consul

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/query"
)

const (
	// blockFor is how long Consul may hold a query, and so bounds how late a server
	// that hangs, or a token that was revoked, is noticed.
	blockFor = 30 * time.Second

	// patience is how long an answer may take beyond that.
	patience = 10 * time.Second

	// An agent takes 200 connections from one address. The queries that find no
	// room to block are sent every pollInterval instead.
	maxBlocking  = 128
	maxBrief     = 16
	pollInterval = 3 * time.Second

	maxAnswerMiB = 32
)

// client is the connections of one engine to Consul.
type client struct {
	log             hclog.Logger
	blocking, brief chan struct{}
	maxAnswer       int64

	mu    sync.Mutex
	conn  *connection
	users int
}

// connection is Consul's client as its variables and their files stood at one time.
type connection struct {
	*api.Client
	config    *api.Config
	transport http.RoundTripper
	maxAnswer int64
}

func newClient(log hclog.Logger) *client {
	return &client{log: log, blocking: make(chan struct{}, maxBlocking), brief: make(chan struct{}, maxBrief), maxAnswer: maxAnswerMiB << 20}
}

// use counts a watch. The last to end closes the connections.
func (c *client) use() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.users--; c.users == 0 && c.conn != nil {
			c.conn.close()
			c.conn = nil
		}
	}
}

func (c *client) connect() (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		return c.conn, nil
	}
	config := api.DefaultConfigWithLogger(c.log)
	inner, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	c.conn = &connection{Client: inner, config: config, transport: config.HttpClient.Transport, maxAnswer: c.maxAnswer}
	config.HttpClient.Transport = c.conn
	// A redirect would take the token with it.
	config.HttpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c.conn, nil
}

// discard has the next query read the token and certificate files again.
func (c *client) discard(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == conn {
		c.conn = nil
	}
}

// release closes the idle sockets of a connection that has been discarded.
func (c *client) release(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != conn {
		conn.close()
	}
}

// RoundTrip bounds the size of answers, and keeps a proxy's 404 from passing for
// Consul's word that there is no such key.
func (c *connection) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, authorizePath) {
		// It takes only POST, which the official client cannot be asked to send.
		r = r.Clone(r.Context())
		r.Method = http.MethodPost
	}
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if r.Method == http.MethodGet && response.StatusCode == http.StatusNotFound && response.Header.Get("X-Consul-Index") == "" {
		_ = response.Body.Close()
		return nil, errForeign
	}
	response.Body = http.MaxBytesReader(nil, response.Body, c.maxAnswer)
	return response, nil
}

func (c *connection) close() { (&http.Client{Transport: c.transport}).CloseIdleConnections() }

// ask returns the answer to a query once it is newer than index, or after a while.
func (c *client) ask(ctx context.Context, q query.Query, index uint64) (_ query.Answer, next uint64, _ *failure) {
	options, limit := &api.QueryOptions{Datacenter: q.Datacenter, Near: q.Near}, patience
	if index != 0 {
		select {
		case c.blocking <- struct{}{}:
			defer func() { <-c.blocking }()
			// Consul adds up to a sixteenth, to spread its answers.
			options.WaitIndex, options.WaitTime, limit = index, blockFor, blockFor+blockFor/16+patience
		default:
			sleep(ctx, pollInterval)
		}
	}
	conn, err := c.connect()
	if err != nil {
		return query.Answer{}, 0, misconfigured(err)
	}
	defer c.release(conn)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if options.WaitIndex == 0 {
		select {
		case c.brief <- struct{}{}:
			defer func() { <-c.brief }()
		case <-ctx.Done():
			return query.Answer{}, 0, conn.explain(q, ctx.Err())
		}
	}

	answer, meta, err := conn.read(q, options.WithContext(ctx))
	if err != nil {
		c.discard(conn)
		return query.Answer{}, 0, conn.explain(q, err)
	}
	if q.Kind != query.ConsulKey && len(answer.Pairs)+len(answer.Instances)+len(answer.Catalog) == 0 {
		if f := conn.judgeEmpty(ctx, q, meta); f != nil {
			c.discard(conn)
			return query.Answer{}, 0, f
		}
	}
	return answer, meta.LastIndex, nil
}
