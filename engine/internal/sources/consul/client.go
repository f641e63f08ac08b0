package consul

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

const (
	// maxWait is how long Consul may hold a query, and so bounds how late a server
	// that hangs, or a token that was revoked, is noticed.
	maxWait = 30 * time.Second
	minWait = 250 * time.Millisecond

	// requestTimeout is how long an answer may take beyond that.
	requestTimeout = 10 * time.Second

	// An agent takes 200 connections from one address, for all the programs there. The
	// queries that find no room to block take turns to poll instead.
	maxBlocking  = 24
	maxBrief     = 8
	pollInterval = time.Second
	pollsASecond = 200

	// The answer of a server that has not heard from its leader for maxLag is put to the
	// leader, who gets leaderTimeout to correct it.
	maxLag        = 5 * time.Second
	leaderTimeout = time.Second

	maxAnswerMiB = 32
)

// client is the connections of one engine to Consul.
type client struct {
	log             hclog.Logger
	blocking, brief chan struct{}
	polls           *rate.Limiter
	maxAnswer       int64

	mu    sync.Mutex
	began time.Time // of the first blocking query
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
	return &client{
		log: log, blocking: make(chan struct{}, maxBlocking), brief: make(chan struct{}, maxBrief),
		polls: rate.NewLimiter(pollsASecond, maxBrief), maxAnswer: maxAnswerMiB << 20,
	}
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
