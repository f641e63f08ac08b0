// Package fault tells apart the ways in which something outside can fail, and words
// them for a status.
package fault

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
)

// ErrDenied marks a refusal, which waiting will not cure. Wrap it with the
// source, the path and the role.
var ErrDenied = errors.New("access denied")

// ErrUnreachable marks a server that does not answer, or says that it cannot.
var ErrUnreachable = errors.New("unreachable")

// Cause returns why a call failed, without the URL, which may hold a secret, and
// without what differs between attempts, such as our own port.
func Cause(err error) string {
	if timeout, ok := errors.AsType[net.Error](err); errors.Is(err, context.DeadlineExceeded) || (ok && timeout.Timeout()) {
		return "no answer in time"
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause, _, _ := strings.Cut(untrusted.Err.Error(), ": current time")
		return cause
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot resolve " + lookup.Name
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err.Error()
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "the connection was closed"
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	// What net/http quotes is the peer's bytes, or a header of ours.
	cause, _, _ := strings.Cut(err.Error(), ` "`)
	return cause
}
