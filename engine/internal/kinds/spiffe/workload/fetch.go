package workload

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	fetchTimeout = 10 * time.Second
	maxRedirects = 5
)

// Fetch implements [spiffe.Network], for both of the profiles that SPIFFE Federation defines.
func (*Network) Fetch(ctx context.Context, from spiffe.BundleEndpoint) ([]byte, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if from.ID != "" {
		config.InsecureSkipVerify = true // an X509-SVID names no host
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if err := from.VerifySVID(state.PeerCertificates); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	} else if len(from.Roots) > 0 {
		config.RootCAs = spiffe.Pool(from.Roots)
	}
	client := http.Client{
		Timeout:   fetchTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true},
		CheckRedirect: func(next *http.Request, before []*http.Request) error {
			if len(before) > maxRedirects || !jobspec.IsBundleEndpoint(next.URL) {
				return errors.New("it redirects too often, or to a URL that is not plain https")
			}
			return nil
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.URL, nil)
	if err != nil {
		return nil, errors.New("its url is not valid")
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", fault.ErrUnreachable, fault.Cause(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("its endpoint answers with the status %d", response.StatusCode)
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, spiffe.MaxBundle+1))
	if err != nil {
		return nil, fmt.Errorf("%w: %s", fault.ErrUnreachable, fault.Cause(err))
	}
	return text, nil
}
