package consul

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"unicode"

	"github.com/hashicorp/consul/api"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const maxDetail = 200

var errForeign = errors.New("it answers 404 Not Found, which is not Consul's own answer")

type class int

const (
	unusable class = iota // our settings, the query or its answer
	unreachable
	refused
)

// failure is a query that got no answer. It holds no secret.
type failure struct {
	class class
	text  string
}

func (f *failure) Error() string { return f.text }
func (f *failure) Is(target error) bool {
	return (f.class == refused && target == fault.ErrDenied) || (f.class == unreachable && target == fault.ErrUnreachable)
}

func misconfigured(err error) *failure {
	return &failure{unusable, "the CONSUL_ variables cannot be used: " + err.Error()}
}

func (c *connection) denied(q query.Query, detail string) *failure {
	return c.refuses("read "+describe(q), detail)
}

func (c *connection) refuses(what, detail string) *failure {
	who := "the anonymous token, as " + api.HTTPTokenEnvName + " is not set"
	if c.config.TokenFile != "" {
		who = "the token in " + c.config.TokenFile
	} else if c.config.Token != "" {
		who = "the token in " + api.HTTPTokenEnvName
	}
	return &failure{refused, fmt.Sprintf("%v: Consul refuses to %s for %s (%s)", fault.ErrDenied, what, who, detail)}
}

func (c *connection) explain(q query.Query, err error) *failure {
	server := "Consul at " + c.config.Address[strings.LastIndexByte(c.config.Address, '@')+1:]
	if answer, ok := errors.AsType[api.StatusError](err); ok {
		detail := c.detail(answer)
		switch {
		case answer.Code == http.StatusUnauthorized, answer.Code == http.StatusForbidden:
			return c.denied(q, detail)
		case answer.Code == http.StatusTooManyRequests, answer.Code >= http.StatusInternalServerError:
			return &failure{unreachable, server + " is unreachable: it answers " + detail}
		}
		return &failure{unusable, fmt.Sprintf("%s could not read %s: %s", server, describe(q), detail)}
	}
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &failure{unusable, fmt.Sprintf("%s has more than %d MiB for %s", server, large.Limit>>20, describe(q))}
	}
	if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return &failure{unreachable, server + " is unreachable: " + fault.Cause(err)}
	}
	// The decoder's own message may quote a value.
	return &failure{unusable, server + " does not answer as Consul would; check " + api.HTTPAddrEnvName}
}

// detail makes one short line of an answer that may come from anything in between.
func (c *connection) detail(answer api.StatusError) string {
	body := answer.Body
	if c.config.Token != "" {
		body = strings.ReplaceAll(body, c.config.Token, "[hidden]")
	}
	body = strings.Join(strings.FieldsFunc(body, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if body == "" || strings.HasPrefix(body, "<") {
		body = http.StatusText(answer.Code)
	} else if len(body) > maxDetail {
		body = strings.ToValidUTF8(body[:maxDetail], "") + "..."
	}
	return fmt.Sprint(answer.Code, " ", body)
}
