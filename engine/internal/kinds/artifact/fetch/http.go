package fetch

import (
	"compress/gzip"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	maxRedirects    = 10
	maxChecksumList = 4 << 20

	// leastBytes is what a server must send within its patience. One that drips would never end.
	leastBytes = 1 << 10
)

// session is the requests of one attempt.
type session struct {
	*Attempt
	source   *url.URL
	client   http.Client
	watchdog *time.Timer
}

func (a *Attempt) download(ctx context.Context, scratch string, b *unpack.Builder) (v Validator, err error) {
	name := filepath.Join(scratch, "file")
	if v, err = a.save(ctx, name); err != nil {
		return v, err
	}
	return v, b.AddFile(ctx, name, a.Packing)
}

// save writes the response to a file, and checks its checksum.
func (a *Attempt) save(ctx context.Context, name string) (v Validator, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := &session{Attempt: a, watchdog: time.AfterFunc(a.Patience, func() { cancel(a.stalled()) })}
	defer s.watchdog.Stop()
	if s.source, err = url.Parse(a.URL); err != nil {
		return v, errors.New("its URL is not valid")
	}
	s.client.Transport = &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, ForceAttemptHTTP2: true, MaxResponseHeaderBytes: 1 << 20,
		DisableCompression: true, // or a .tar.gz that is served as "Content-Encoding: gzip" would miss its checksum
		TLSClientConfig:    &tls.Config{InsecureSkipVerify: a.Insecure},
	}
	s.client.CheckRedirect = s.redirect
	defer s.client.CloseIdleConnections()

	want := a.Checksum
	if a.ChecksumURL != "" {
		if want, err = s.listedChecksum(ctx); err != nil {
			return v, fmt.Errorf("its list of checksums: %w", err)
		}
	}
	response, err := s.get(ctx, a.URL, a.Have)
	if err != nil {
		return v, err
	}
	defer response.Body.Close()
	if a.expected.Store(response.ContentLength); response.ContentLength > a.MaxSize {
		return v, unpack.TooLarge(a.MaxSize)
	}
	if err := taskdir.CheckRoom(filepath.Dir(name), max(response.ContentLength, 0)); err != nil {
		return v, err
	}
	body, err := s.decoded(response)
	if err != nil {
		return v, unreachable(ctx, err)
	}
	file, err := unpack.Create(name)
	if err != nil {
		return v, err
	}
	sum := newHash(want.Algorithm)
	if err := errors.Join(s.receive(ctx, io.MultiWriter(file, sum), body), file.Close()); err != nil {
		return v, err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); want.Hex != "" && got != want.Hex {
		return v, event.ChecksumMismatch.Wrap(fmt.Errorf("its checksum is %s:%s, and should be %s", want.Algorithm, got, want))
	}
	return validatorOf(response.Header), nil
}

// decoded undoes a Content-Encoding, which a bucket sends unasked for what was uploaded with one.
// On a file that is meant to be compressed, the header only repeats what its name says.
func (s *session) decoded(r *http.Response) (io.Reader, error) {
	if !strings.EqualFold(r.Header.Get("Content-Encoding"), "gzip") || s.Packing.Compression == "gz" || strings.HasSuffix(s.source.Path, "gz") {
		return r.Body, nil
	}
	s.expected.Store(0)
	return gzip.NewReader(r.Body)
}

func newHash(algorithm string) hash.Hash {
	switch algorithm {
	case "md5":
		return md5.New()
	case "sha1":
		return sha1.New()
	case "sha512":
		return sha512.New()
	}
	return sha256.New()
}

// validatorOf trusts a time only once its second is over, as the file may change again within it.
func validatorOf(h http.Header) Validator {
	v := Validator{ETag: h.Get("ETag")}
	modified, err := http.ParseTime(h.Get("Last-Modified"))
	if now, _ := http.ParseTime(h.Get("Date")); err == nil && now.After(modified) {
		v.LastModified = h.Get("Last-Modified")
	}
	return v
}

func (s *session) receive(ctx context.Context, to io.Writer, from io.Reader) error {
	buffer := make([]byte, 256<<10)
	for fed := int64(0); ; {
		n, readErr := from.Read(buffer)
		received := s.received.Add(int64(n))
		if received > s.MaxSize {
			return unpack.TooLarge(s.MaxSize)
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
		if received-fed >= leastBytes {
			fed = received
			s.watchdog.Reset(s.Patience)
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return unreachable(ctx, readErr)
		}
	}
}

func unreachable(ctx context.Context, err error) error {
	if refused, ok := errors.AsType[badRedirect](err); ok {
		return refused
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %s", fault.ErrUnreachable, fault.Cause(err))
}

// get returns a response that has the whole file.
func (s *session) get(ctx context.Context, address string, have Validator) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("its URL is not valid")
	}
	if s.setHeaders(request); have.ETag != "" {
		request.Header.Set("If-None-Match", have.ETag)
	} else if have.LastModified != "" {
		request.Header.Set("If-Modified-Since", have.LastModified)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, unreachable(ctx, err)
	}
	s.watchdog.Reset(s.Patience)
	code := response.StatusCode
	if code == http.StatusOK || code == http.StatusNonAuthoritativeInfo {
		return response, nil
	}
	response.Body.Close()
	s.RetryAfter = retryAfter(response.Header)
	// The server's own words may repeat what it was sent.
	answer := strings.TrimSpace(fmt.Sprintf("the server answered %d %s", code, http.StatusText(code)))
	switch {
	case code == http.StatusNotModified && have != Validator{}:
		return nil, ErrUnchanged
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || s.RetryAfter > 0:
		return nil, fmt.Errorf("%w: %s", fault.ErrUnreachable, answer)
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return nil, fmt.Errorf("%w: %s", fault.ErrDenied, answer)
	}
	return nil, errors.New(answer)
}

func retryAfter(h http.Header) time.Duration {
	if at, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		return time.Until(at)
	}
	seconds, _ := strconv.ParseUint(h.Get("Retry-After"), 10, 31) // zero if there is none
	return time.Duration(seconds) * time.Second
}

// setHeaders sends the job's headers and password to the source's server alone, but for
// two headers that are no secret.
func (s *session) setHeaders(r *http.Request) {
	home := s.isHome(r.URL)
	r.Header.Del("Referer") // it would hold the query
	r.Header.Set("User-Agent", "reconcile")
	if password, _ := s.source.User.Password(); home && s.source.User != nil && r.URL.User == nil {
		r.SetBasicAuth(s.source.User.Username(), password)
	} else {
		r.Header.Del("Authorization")
	}
	for name, value := range s.Headers {
		switch name = http.CanonicalHeaderKey(name); {
		case home && name == "Host":
			r.Host = value
		case home || name == "User-Agent" || name == "Accept":
			r.Header.Set(name, value)
		default:
			r.Header.Del(name)
		}
	}
}

// isHome reports whether a URL is on the source's server, to which a step up to HTTPS may have led.
func (s *session) isHome(u *url.URL) bool {
	return strings.EqualFold(u.Host, s.source.Host) && (u.Scheme == s.source.Scheme || u.Scheme == "https")
}

type badRedirect string

func (b badRedirect) Error() string { return string(b) }

func (s *session) redirect(r *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return badRedirect(fmt.Sprintf("the server redirects more than %d times", maxRedirects))
	}
	if via[len(via)-1].URL.Scheme == "https" && r.URL.Scheme != "https" && !s.Pinned() && !s.Insecure {
		return badRedirect("the server redirects from https to http, which is followed only for an artifact with a checksum")
	}
	s.setHeaders(r)
	return nil
}

func (s *session) listedChecksum(ctx context.Context) (jobspec.Checksum, error) {
	response, err := s.get(ctx, s.ChecksumURL, Validator{})
	if err != nil {
		return jobspec.Checksum{}, err
	}
	defer response.Body.Close()
	list, err := io.ReadAll(io.LimitReader(response.Body, maxChecksumList+1))
	if err != nil {
		return jobspec.Checksum{}, unreachable(ctx, err)
	} else if len(list) > maxChecksumList {
		return jobspec.Checksum{}, event.TooLarge.Wrap(fmt.Errorf("it is larger than %d MiB", maxChecksumList>>20))
	}
	return findChecksum(list, s.source.Path)
}

// findChecksum reads what sha256sum and its like print, also with --tag. Of the names that
// the file's path ends in it takes the longest, and failing that, one with the same last part.
func findChecksum(list []byte, file string) (found jobspec.Checksum, err error) {
	list, _ = jobspec.DecodeText(list) // what is no text has no line to find
	best := 0
	for line := range strings.Lines(string(list)) {
		line = strings.TrimSpace(line)
		digits, name, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
		if before, after, tagged := strings.Cut(line, ")="); tagged {
			line = before + ") =" + after // as OpenSSL prints it
		}
		if before, after, tagged := strings.Cut(line, ") ="); tagged {
			_, name, _ = strings.Cut(before, "(")
			digits = after
		}
		sum, err := jobspec.ParseChecksum(digits)
		name, fit := path.Clean("/"+strings.TrimLeft(name, " *")), 0
		switch {
		case err != nil:
		case name == "/":
			fit = 1
		case strings.HasSuffix(file, name):
			fit = 2 + len(name)
		case path.Base(name) == path.Base(file):
			fit = 2
		}
		if fit > best {
			found, best = sum, fit
		}
	}
	if best == 0 {
		return found, fmt.Errorf("it has no line for %q", path.Base(file))
	}
	return found, nil
}
