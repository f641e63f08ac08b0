package vault

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

const maxDetail = 300

// failure is a call that did not succeed. It holds no secret, and reads the same
// each time that the same thing goes wrong.
type failure struct {
	server    string
	what, who string
	status    int // zero if there was no answer
	detail    string
	denied    bool
	late      bool // the statements of a lease, which run on another system, may be what hangs

	// foreign says that the answer is from something on the way to Vault, and so says
	// nothing of whether a secret, a lease or a token exists.
	foreign bool
}

func (f *failure) Error() string {
	answer := strconv.Itoa(f.status) + " " + cmp.Or(f.detail, http.StatusText(f.status))
	if f.foreign && f.status/100 == 4 {
		answer += ", which is not Vault's own answer"
	}
	switch {
	case f.denied:
		return fmt.Sprintf("%v: Vault refuses to %s for %s (%s)", fault.ErrDenied, f.what, f.who, answer)
	case f.late:
		return fmt.Sprintf("Vault at %s gave no answer in time when asked to %s", f.server, f.what)
	case f.status == 0:
		return fmt.Sprintf("Vault at %s is unreachable: %s", f.server, f.detail)
	case f.outage():
		return fmt.Sprintf("Vault at %s is unreachable: it answers %s", f.server, answer)
	}
	return fmt.Sprintf("Vault could not %s for %s: %s", f.what, f.who, answer)
}

func (f *failure) Is(target error) bool {
	return (f.denied && target == fault.ErrDenied) || (!f.denied && f.outage() && target == fault.ErrUnreachable)
}

// outage reports whether any other call would fail as well.
func (f *failure) outage() bool {
	switch f.status {
	case 0, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		http.StatusPreconditionFailed: // from a standby that lags
		return true
	}
	return f.foreign && !f.denied
}

func isOutage(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.outage()
}

func notAsked(err error) bool { return errors.Is(err, resource.ErrNotAsked) }

func isDenied(err error) bool { return errors.Is(err, fault.ErrDenied) }

// statusOf returns the status that Vault answered with, or zero.
func statusOf(err error) int {
	if f, ok := errors.AsType[*failure](err); ok && !f.foreign {
		return f.status
	}
	return 0
}

// isRefusal reports whether Vault has heard a call and will not do it.
func isRefusal(err error) bool { return statusOf(err)/100 == 4 && !isOutage(err) }

// stableError keeps to the first of a run of internal errors. Those quote other systems,
// with names that differ at each attempt, and each new text would be an event.
func stableError(last, next error) error {
	if statusOf(last) == http.StatusInternalServerError && statusOf(next) == http.StatusInternalServerError {
		return last
	}
	return next
}

func (c *client) explain(as caller, r call, err error) error {
	f := &failure{server: c.server.Address(), what: r.what, who: as.Who}
	answer, answered := errors.AsType[*api.ResponseError](err)
	if !answered {
		f.detail = oneLine(fault.Cause(err), nil)
		f.late = r.slow && strings.HasPrefix(r.path, "sys/leases/") && errors.Is(err, context.DeadlineExceeded)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			f.detail += "; see VAULT_CACERT and VAULT_TLS_SERVER_NAME"
		}
		return f
	}
	f.status, f.foreign = answer.StatusCode, answer.RawError
	f.denied = f.status == http.StatusUnauthorized || f.status == http.StatusForbidden
	if !f.foreign { // a page may echo the request
		f.detail = oneLine(strings.Join(answer.Errors, "; "), append(slices.Clone(r.hide), as.Token))
	}
	return f
}

// oneLine makes one short line of Vault's message, without the strings in hide.
func oneLine(message string, hide []string) string {
	message = conceal(message, hide)
	for _, heading := range []string{" error occurred:\n\t* ", " errors occurred:\n\t* "} {
		if count, rest, ok := strings.Cut(message, heading); ok && len(count) <= 2 {
			message = rest
		}
	}
	message = strings.Join(strings.Fields(strings.ReplaceAll(message, "\n\t* ", ", ")), " ")
	message = strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return -1
		}
		return r
	}, message)
	if len(message) > maxDetail {
		message = strings.ToValidUTF8(message[:maxDetail], "") + "..."
	}
	return message
}
