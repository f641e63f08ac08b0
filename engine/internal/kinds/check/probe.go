package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	maxRedirects   = 10
	maxHeaderBytes = 64 << 10
)

// target is a check as it applies to one instance of its task.
type target struct {
	jobspec.Check
	host string
	port int
}

// outcome is the result of one probe.
type outcome struct {
	failure string // empty for a pass
	output  []byte // of a script; it may hold secrets

	// warning marks a failure that ignore_warnings spares: status 429, or a script's 1.
	warning bool

	// inconclusive says that the probe never reached the task.
	inconclusive bool
}

func (t target) address() string { return net.JoinHostPort(t.host, strconv.Itoa(t.port)) }

// probe tries the process once. An https check trusts roots besides the system's.
func (t target) probe(ctx context.Context, process string, d task.Driver, roots string) outcome {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	switch t.Type {
	case jobspec.CheckScript:
		return t.script(ctx, process, d)
	case jobspec.CheckHTTP:
		o := t.request(ctx, roots)
		if o.failure != "" {
			path, _, _ := strings.Cut(t.Path, "?")
			o.failure = fmt.Sprintf("%s %s://%s%s: %s", t.Method, t.Protocol, t.address(), path, o.failure)
		}
		return o
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address())
	if err != nil {
		return outcome{failure: "connecting to " + t.address() + ": " + fault.Cause(err)}
	}
	_ = conn.Close() // nothing was sent
	return outcome{}
}

// request passes on a status below 400. It never reads a body.
func (t target) request(ctx context.Context, roots string) outcome {
	request, err := http.NewRequestWithContext(ctx, t.Method, t.Protocol+"://"+t.address()+t.Path, strings.NewReader(t.Body))
	if err != nil {
		return outcome{failure: "its method, address and path do not make a request"}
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
		request.Header.Set("User-Agent", "reconcile-check")
	}

	config := &tls.Config{ServerName: t.TLSServerName, InsecureSkipVerify: t.TLSSkipVerify}
	if roots != "" {
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		config.RootCAs.AppendCertsFromPEM([]byte(roots))
	}
	// A transport outlives the request that it dials for, unless it is told the deadline.
	transport := &http.Transport{
		DialContext:     (&net.Dialer{Timeout: t.Timeout}).DialContext,
		TLSClientConfig: config, TLSHandshakeTimeout: t.Timeout,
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
		return outcome{failure: fault.Cause(err)}
	}
	defer response.Body.Close()
	if status := response.StatusCode; status >= http.StatusBadRequest {
		return outcome{failure: strings.TrimSpace(fmt.Sprint("status ", status, " ", http.StatusText(status))), warning: status == http.StatusTooManyRequests}
	}
	return outcome{}
}

func (t target) script(ctx context.Context, process string, d task.Driver) outcome {
	result, err := d.Script(ctx, process, append([]string{t.Command}, t.Args...))
	deadline, _ := ctx.Deadline()
	switch {
	case err == nil && result.Code == 0:
		return outcome{}
	case !time.Now().Before(deadline):
		return outcome{failure: fmt.Sprintf("%s took more than %s", t.Command, t.Timeout), output: result.Output}
	case errors.Is(err, driver.ErrFatal), errors.Is(err, driver.ErrUnsupported):
		return outcome{failure: fmt.Sprintf("%s could not be run: %v", t.Command, err)}
	case err != nil:
		// A driver in trouble, or a process that has just ended, says nothing of health.
		return outcome{inconclusive: true}
	}
	return outcome{failure: fmt.Sprintf("%s exited with status %d", t.Command, result.Code), output: result.Output, warning: result.Code == 1}
}
