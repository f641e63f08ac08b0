package acme

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

const (
	requestTime = 30 * time.Second
	maxReply    = 1 << 20

	// maxRetryAfter is the longest window of Let's Encrypt's limits. It keeps one wild
	// header from ending a certificate's renewals.
	maxRetryAfter = 7 * 24 * time.Hour

	// limitedFor is the wait after a rate limit that names no time.
	limitedFor = time.Hour

	// maxPoll is how long a session waits for the CA to make up its mind.
	maxPoll = 5 * time.Minute
)

// session is a run of requests to the CA, one at a time. It sits below the client library
// as its transport, where it sees the Retry-After headers that the library drops.
type session struct {
	client *acme.Client
	next   http.RoundTripper
	close  func()
	now    func() time.Time

	// abort ends the call in progress, so that the library does not try it again.
	abort context.CancelCauseFunc

	// retryAfter is from the last reply, or zero.
	retryAfter time.Time
}

func (c *CA) open() (*session, error) {
	next, release, err := c.dial()
	if err != nil {
		return nil, err
	}
	s := &session{next: next, close: release, now: c.env.Now}
	// With no time to poll in, the library leaves that to [session.poll].
	s.client = &acme.Client{Directory: c.spec.Directory, UserAgent: "reconcile", PollTimeout: -1, HTTPClient: &http.Client{Transport: s}}
	return s, nil
}

// call makes one call of the library, and returns its failure in our own terms.
func call[T any](ctx context.Context, s *session, fn func(context.Context) (T, error)) (T, error) {
	ctx, s.abort = context.WithCancelCause(ctx)
	defer s.abort(nil)
	result, err := fn(ctx)
	if p, ok := errors.AsType[acme.Problem](err); ok {
		return result, problem(p)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}

// RoundTrip implements [http.RoundTripper].
func (s *session) RoundTrip(r *http.Request) (*http.Response, error) {
	response, body, err := s.exchange(r)
	if err != nil {
		cause := fault.Cause(err)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			cause += "; a private CA's HTTPS needs its root in ca_file"
		}
		err = fmt.Errorf("%s is %w: %s", r.URL.Host, fault.ErrUnreachable, cause)
	} else if s.retryAfter = parseRetryAfter(response.Header.Get("Retry-After"), s.now()); response.StatusCode >= 400 {
		err = s.refusal(r.URL.Host, response.StatusCode, body)
	}
	if err != nil {
		s.abort(err)
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

func (s *session) exchange(r *http.Request) (*http.Response, []byte, error) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTime)
	defer cancel()
	response, err := s.next.RoundTrip(r.WithContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReply))
	return response, body, err
}

// refusal returns the error that a reply stands for, or nil if the library is to mend it.
func (s *session) refusal(host string, status int, body []byte) error {
	var p problem
	if json.Unmarshal(body, &p) != nil || p.Type == "" {
		p = problem{Detail: http.StatusText(status)}
	}
	p.Status = status
	limited := status == http.StatusTooManyRequests || p.Type == acme.ProblemTypeRateLimited
	var err error = p
	if status >= 500 && !limited {
		err = fmt.Errorf("%s is %w: %w", host, fault.ErrUnreachable, p)
	}
	switch {
	case p.Type == acme.ProblemTypeBadNonce:
		return nil
	case s.retryAfter.After(s.now()):
		// A limit may be on one name, and must not hold up the renewal of others.
		return signer.NotBefore{Time: s.retryAfter, Why: err, Everyone: status == http.StatusServiceUnavailable}
	case limited:
		return signer.NotBefore{Time: s.now().Add(limitedFor), Why: err}
	}
	return err
}

// parseRetryAfter returns zero for a header that is absent or makes no sense.
func parseRetryAfter(header string, now time.Time) time.Time {
	if seconds, err := strconv.ParseUint(header, 10, 64); err == nil {
		return now.Add(time.Duration(min(seconds, uint64(maxRetryAfter/time.Second))) * time.Second)
	}
	if at, err := http.ParseTime(header); err == nil {
		return now.Add(min(at.Sub(now), maxRetryAfter))
	}
	return time.Time{}
}

// poll calls done until it is true, with the pauses that the CA asks for or with growing ones.
func (s *session) poll(ctx context.Context, what string, done func() (bool, error)) error {
	for since, pause := time.Now(), 25*time.Millisecond; time.Since(since) < maxPoll; pause = min(2*pause, 5*time.Second) {
		wait := max(pause, s.retryAfter.Sub(s.now()))
		if wait > time.Minute {
			return signer.NotBefore{Time: s.retryAfter, Why: fmt.Errorf("the CA is still %s", what)}
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("the CA is still %s", what)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// problem is the CA's own word on what went wrong.
type problem acme.Problem

// maxProblem keeps a status readable.
const maxProblem = 1000

func (p problem) Error() string {
	text := p.Detail
	for _, sub := range p.Subproblems {
		text += fmt.Sprintf("; %s: %s", sub.Identifier.Value, sub.Detail)
	}
	kind := strings.TrimPrefix(p.Type, acme.ProblemTypeNamespace)
	if kind == "" {
		kind = "HTTP " + strconv.Itoa(p.Status)
	}
	words := strings.FieldsFunc(kind+": "+text, func(c rune) bool { return c == ' ' || !strconv.IsPrint(c) })
	return fmt.Sprintf("the CA answered %.*s", maxProblem, strings.Join(words, " "))
}

func isProblem(err error, kind string) bool {
	p, ok := errors.AsType[problem](err)
	return ok && p.Type == kind
}
