package acme

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
)

// How often renewal information is asked for: RFC 9773 suggests these.
const (
	usualCheck = 6 * time.Hour
	minCheck   = time.Minute
	maxCheck   = 24 * time.Hour
)

// Advise implements [signer.CA], by renewal information (RFC 9773). A CA tells of a
// revoked leaf by a window that has passed.
func (c *CA) Advise(ctx context.Context, l signer.Leaf) (signer.Advice, error) {
	leave, err := c.queue.enter(ctx, nil)
	if err != nil {
		return signer.Advice{}, err
	}
	defer leave()
	s, err := c.open()
	if err != nil {
		return signer.Advice{}, err
	}
	defer s.close()
	directory, err := call(ctx, s, s.client.GetDirectory)
	if err != nil {
		return signer.Advice{}, err
	}
	leaf, now := l.Chain[0], c.env.Now()
	if directory.RenewalInfo == "" {
		return signer.Advice{AskAgain: now.Add(maxCheck)}, nil
	}
	info, err := call(ctx, s, func(ctx context.Context) (acme.RenewalInfo, error) { return s.renewalInfo(ctx, directory, leaf) })
	if err != nil {
		return signer.Advice{}, fmt.Errorf("asking when to renew: %w", err)
	}
	next := usualCheck
	if !s.retryAfter.IsZero() {
		next = min(max(s.retryAfter.Sub(now), minCheck), maxCheck)
	}
	advice := signer.Advice{AskAgain: now.Add(min(next, max(leaf.NotAfter.Sub(leaf.NotBefore)/4, time.Second)))}
	advice.Start, advice.End = narrow(info.SuggestedWindow.Start, info.SuggestedWindow.End, leaf)
	return advice, nil
}

// renewalInfo stands in for the library's, which rejects a window of a second, as that of
// a revoked leaf may be.
func (s *session) renewalInfo(ctx context.Context, directory acme.Directory, leaf *x509.Certificate) (info acme.RenewalInfo, err error) {
	id, err := acme.ARIUniqueIdentifier(leaf)
	if err != nil {
		return info, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(directory.RenewalInfo, "/")+"/"+id, nil)
	if err != nil {
		return info, err
	}
	request.Header.Set("User-Agent", s.client.UserAgent)
	response, err := s.client.HTTPClient.Do(request)
	if err != nil {
		return info, err
	}
	defer response.Body.Close()
	if json.NewDecoder(response.Body).Decode(&info) != nil || !info.HasWindow() || !info.SuggestedWindow.Start.Before(info.SuggestedWindow.End) {
		return info, errors.New("the CA's answer has no valid window")
	}
	return info, nil
}

// getChains keeps the library from asking for renewal information with each chain. That
// would ask twice, and hold a certificate back for as long as the answer takes.
func (s *session) getChains(ctx context.Context, account acme.Account, url string) ([]acme.Certificate, error) {
	s.client.HTTPClient.Transport = anyWindow{s}
	defer func() { s.client.HTTPClient.Transport = s }()
	return s.client.GetCertificateChain(ctx, account, url)
}

// anyWindow answers a GET itself. In a download, only renewal information is fetched by one.
type anyWindow struct{ http.RoundTripper }

func (t anyWindow) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		return t.RoundTripper.RoundTrip(r)
	}
	const window = `{"suggestedWindow": {"start": "2000-01-01T00:00:00Z", "end": "2000-01-02T00:00:00Z"}}`
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(window))}, nil
}

// narrow returns the part of a window that neither wastes most of a leaf's life nor leaves
// little time to fail in. One that lies wholly before that is meant, and stands.
func narrow(start, end time.Time, leaf *x509.Certificate) (time.Time, time.Time) {
	life := leaf.NotAfter.Sub(leaf.NotBefore)
	early, late, last := leaf.NotBefore.Add(life/3), leaf.NotAfter.Add(-life/4), leaf.NotAfter.Add(-life/10)
	if start.Before(early) && end.After(early) {
		start = early
	}
	if !start.Before(late) {
		late = last
	}
	if end.After(late) {
		end = late
	}
	if start.After(end) {
		start = end
	}
	return start, end
}
