package acme

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"sync"

	"github.com/reconcile/reconcile/jobspec"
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
			if config.RootCAs, err = readRoots(c.caFile); err != nil {
				return nil, nil, fmt.Errorf("ca_file: %w", err)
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

func readRoots(path string) (*x509.CertPool, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM", path)
	}
	return roots, nil
}

func readText(path string) ([]byte, error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return jobspec.DecodeText(saved)
}
