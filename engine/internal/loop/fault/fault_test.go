package fault

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func TestCauseLeavesOutTheURLAndWhatDiffersBetweenAttempts(t *testing.T) {
	ours := &net.TCPAddr{Port: 54321}
	for want, err := range map[string]error{
		"no answer in time":         context.DeadlineExceeded,
		"x509: it has expired":      &tls.CertificateVerificationError{Err: errors.New("x509: it has expired: current time 12:00 is after 11:00")},
		"cannot resolve vault.test": &net.OpError{Op: "dial", Err: &net.DNSError{Name: "vault.test", Server: "127.0.0.53:53"}},
		"connection refused":        &net.OpError{Op: "dial", Source: ours, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)},
		"remote error":              &net.OpError{Op: "read", Source: ours, Err: errors.New("remote error")},
		"the connection was closed": io.ErrUnexpectedEOF,
		"malformed HTTP response":   errors.New(`malformed HTTP response "CANARY"`),
	} {
		got := Cause(&url.Error{Op: "Get", URL: "https://vault.test/?token=CANARY", Err: err})
		must.StrContains(t, got, want)
		must.StrNotContains(t, got, "CANARY")
		must.StrNotContains(t, got, "54321")
		must.StrNotContains(t, got, "12:00")
	}
}
