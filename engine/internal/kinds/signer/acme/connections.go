package acme

import (
	"crypto/tls"
	"net/http"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme/keyfile"
)

// connections lets the calls that overlap share their connections to the CA, and keeps
// none open in the weeks between.
type connections struct {
	caFile string

	mu        sync.Mutex
	users     int
	transport *http.Transport
}

func (c *connections) use() (_ http.RoundTripper, release func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 {
		config := new(tls.Config)
		if c.caFile != "" {
			if config.RootCAs, err = keyfile.Roots(c.caFile); err != nil {
				return nil, nil, err
			}
		}
		c.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, MaxIdleConnsPerHost: maxOrders}
	}
	c.users++
	return c.transport, c.release, nil
}

func (c *connections) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users--; c.users == 0 {
		c.transport.CloseIdleConnections()
		c.transport = nil
	}
}
