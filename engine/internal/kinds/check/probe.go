package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	userAgent      = "reconcile-check"
	maxRedirects   = 10
	maxHeaderBytes = 64 << 10
)

// Prober is how a world tries a process.
type Prober interface {
	Probe(ctx context.Context, p Probe) Outcome
}

// Probe is one try of one process.
type Probe struct {
	Target
	Process string      // its ID
	Driver  task.Driver // which runs a script
	Roots   string      // in PEM, which a check with TLS trusts besides the system's
}

// Network is the [Prober] of a real run.
type Network struct{}

// Probe implements [Prober].
func (Network) Probe(ctx context.Context, p Probe) Outcome {
	return p.probe(ctx, p.Process, p.Driver, p.Roots)
}

// Target is a check as it applies to one instance of its task.
type Target struct {
	jobspec.Check
	Host       string
	PortNumber int

	// Inside is the container's port behind PortNumber, if that may be a published one, and
	// PID is then a process of that container.
	Inside, PID int
}

// Outcome is the result of one probe.
type Outcome struct {
	Failure string // empty for a pass
	Output  []byte // of a script; it may hold secrets

	// Warning marks a failure that ignore_warnings spares: status 429, or a script's 1.
	Warning bool

	// Inconclusive says that the probe never reached the task.
	Inconclusive bool

	// Final marks a pass that settles the matter: the process is not probed again.
	Final bool
}

func (t Target) address() string { return net.JoinHostPort(t.Host, strconv.Itoa(t.PortNumber)) }

func (t Target) probe(ctx context.Context, process string, d task.Driver, roots string) Outcome {
	if t.Type == jobspec.CheckScript {
		return t.script(ctx, process, d)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := awake.AfterFunc(t.Timeout, func() { cancel(context.DeadlineExceeded) })
	o := t.connect(ctx, roots)
	// A server may well give up on a client that stalls.
	if paused := timer.Stop(); paused && o.Failure != "" && !awake.Expired(ctx) {
		return Outcome{Inconclusive: true}
	}
	return o
}

// cause is [fault.Cause] for an error that may only say that ctx has ended.
func cause(ctx context.Context, err error) string {
	return fault.Cause(cmp.Or(context.Cause(ctx), err))
}

func (t Target) connect(ctx context.Context, roots string) Outcome {
	if t.Type == jobspec.CheckHTTP {
		o := t.request(ctx, roots)
		if o.Failure != "" {
			path, _, _ := strings.Cut(t.Path, "?")
			o.Failure = fmt.Sprintf("%s %s://%s%s: %s", t.Method, t.Protocol, t.address(), path, o.Failure)
		}
		return o
	}
	if t.Type == jobspec.CheckGRPC {
		if failure := t.askGRPC(ctx, roots); failure != "" {
			return Outcome{Failure: "gRPC health of " + t.address() + ": " + failure}
		}
		return Outcome{}
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address())
	if err != nil {
		return Outcome{Failure: "connecting to " + t.address() + ": " + cause(ctx, err)}
	}
	defer conn.Close() // nothing is sent
	if t.onlyProxied(conn) {
		return Outcome{Failure: "connecting to " + t.address() + ": nothing in the container listens behind the published port"}
	}
	return Outcome{}
}

func (t Target) tlsConfig(roots string) *tls.Config {
	config := &tls.Config{ServerName: t.TLSServerName, InsecureSkipVerify: t.TLSSkipVerify}
	if roots != "" {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		config.RootCAs.AppendCertsFromPEM([]byte(roots))
	}
	return config
}

// request passes on a status below 400. It never reads a body.
func (t Target) request(ctx context.Context, roots string) Outcome {
	request, err := http.NewRequestWithContext(ctx, t.Method, t.Protocol+"://"+t.address()+t.Path, strings.NewReader(t.Body))
	if err != nil {
		return Outcome{Failure: "its method, address and path do not make a request"}
	}
	for name, values := range t.Header {
		for _, value := range values {
			request.Header.Add(name, value)
		}
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	if request.Header.Get("User-Agent") == "" {
		request.Header.Set("User-Agent", userAgent)
	}

	transport := &http.Transport{
		// A transport would dial and shake hands on after the request has ended.
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		TLSClientConfig:   t.tlsConfig(roots),
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	defer transport.CloseIdleConnections()
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Host != request.URL.Host || next.URL.Scheme != request.URL.Scheme {
			// The task has answered. To follow would let it send the engine anywhere.
			return http.ErrUseLastResponse
		}
		if len(via) > maxRedirects {
			return fmt.Errorf("it redirects more than %d times", maxRedirects)
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return Outcome{Failure: cause(ctx, err)}
	}
	defer response.Body.Close()
	if status := response.StatusCode; status >= http.StatusBadRequest {
		return Outcome{Failure: strings.TrimSpace(fmt.Sprint("status ", status, " ", http.StatusText(status))), Warning: status == http.StatusTooManyRequests}
	}
	return Outcome{}
}

func (t Target) script(ctx context.Context, process string, d task.Driver) Outcome {
	result, err := d.Script(ctx, process, append([]string{t.Command}, t.Args...), t.Timeout)
	switch {
	case err == nil && result.Code == 0:
		return Outcome{}
	case result.TimedOut:
		return Outcome{Failure: fmt.Sprintf("%s took more than %s", t.Command, t.Timeout), Output: result.Output}
	case errors.Is(err, driver.ErrFatal), errors.Is(err, driver.ErrUnsupported):
		return Outcome{Failure: fmt.Sprintf("%s could not be run: %v", t.Command, err)}
	case err != nil:
		// A driver in trouble, or a process that has just ended, says nothing of health.
		return Outcome{Inconclusive: true}
	}
	return Outcome{Failure: fmt.Sprintf("%s exited with status %d", t.Command, result.Code), Output: result.Output, Warning: result.Code == 1}
}
