package acme

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestRefusalSaysWhoMustWaitAndHowLong(t *testing.T) {
	const limited = `{"type": "urn:ietf:params:acme:error:rateLimited"}`
	for _, c := range []struct {
		status                int
		body, retryAfter      string
		wait                  time.Duration
		everyone, unreachable bool
	}{
		{429, limited, "120", 2 * time.Minute, false, false},
		{429, limited, "Tue, 01 Jan 2030 03:00:00 GMT", 3 * time.Hour, false, false},
		{429, limited, "99999999999", maxRetryAfter, false, false},
		{429, "<html>", "soon", limitedFor, false, false},
		{403, limited, "", limitedFor, false, false},
		{503, "", "60", time.Minute, true, true},
		{502, "<html>", "", 0, false, true},
		{400, `{"type": "urn:ietf:params:acme:error:rejectedIdentifier"}`, "", 0, false, false},
	} {
		s := &session{now: func() time.Time { return epoch }, retryAfter: parseRetryAfter(c.retryAfter, epoch)}
		err := s.refusal("ca", c.status, []byte(c.body))
		must.Error(t, err)
		h, held := errors.AsType[signer.NotBefore](err)
		if !held {
			h = signer.NotBefore{Time: epoch}
		}
		must.Eq(t, c.wait, h.Time.Sub(epoch), must.Sprint(c))
		must.Eq(t, c.everyone, h.Everyone, must.Sprint(c))
		must.Eq(t, c.unreachable, errors.Is(err, fault.ErrUnreachable), must.Sprint(c))
	}
}

func TestWindowNeitherWastesALeafNorRisksItsEnd(t *testing.T) {
	at := func(days int) time.Time { return epoch.Add(time.Duration(days) * day) }
	leaf := &x509.Certificate{NotBefore: at(0), NotAfter: at(120)}
	for given, want := range map[[2]int][2]int{{80, 82}: {80, 82}, {0, 120}: {40, 90}, {5, 6}: {5, 6}, {100, 119}: {100, 108}, {130, 140}: {108, 108}} {
		start, end := narrow(at(given[0]), at(given[1]), leaf)
		must.Eq(t, [2]time.Time{at(want[0]), at(want[1])}, [2]time.Time{start, end})
	}
}

func FuzzRefusal(f *testing.F) {
	f.Add([]byte(`{"type": "x", "detail": "a\n\u001b[2J", "subproblems": [{"detail": "b"}]}`), "10")
	f.Fuzz(func(t *testing.T, body []byte, retryAfter string) {
		s := &session{now: func() time.Time { return epoch }, retryAfter: parseRetryAfter(retryAfter, epoch)}
		must.LessEq(t, maxRetryAfter, s.retryAfter.Sub(epoch))
		if err := s.refusal("ca", 400, body); err != nil {
			must.False(t, strings.ContainsFunc(err.Error(), unicode.IsControl))
			must.Less(t, 5*maxProblem, len(err.Error()))
		}
	})
}
