package vault

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

func TestTokenWithNoReplacementIsRenewedWhileThatGainsAnything(t *testing.T) {
	for name, c := range map[string]struct {
		grant func(age time.Duration) time.Duration
		stuck bool
	}{
		"period shortened": {grant: func(time.Duration) time.Duration { return 50 * time.Minute }},
		"period halved":    {grant: func(time.Duration) time.Duration { return 30 * time.Minute }},
		"period cut":       {grant: func(time.Duration) time.Duration { return time.Minute }},
		"maximum life": {func(age time.Duration) time.Duration {
			return min(time.Hour, 100*time.Minute-age).Truncate(time.Second)
		}, true},
	} {
		l, stuck, calls := lease{Token: "t", Renewable: true}, false, 0
		l.begin(epoch, time.Hour)
		for ; calls < 100 && !l.prolongAt(l.From).IsZero(); calls++ {
			before, now := l, l.prolongAt(l.From)
			must.False(t, l.ended(now), must.Sprint(name))
			l.granted(now, c.grant(now.Sub(epoch)))
			stuck = stuck || l.stuckSince(before)
		}
		must.Eq(t, c.stuck, stuck, must.Sprint(name))
		must.Eq(t, c.stuck, calls < 20, must.Sprint(name))
	}
}

func TestRenewalMayBeSlowButLeavesTimeForAReplacement(t *testing.T) {
	l := lease{LeaseID: "a/1", Renewable: true}
	l.begin(epoch, 24*time.Second)
	for _, operation := range []string{"renew", "revoke"} {
		_, r := l.about(caller{}, operation, 0)
		must.True(t, r.slow)
	}
	must.Eq(t, 8*time.Second, l.renewalLimit(l.renewAt(onTime)))
	must.Eq(t, 2*time.Second, l.renewalLimit(epoch.Add(20*time.Second)))
}

func TestTokenThatAReadMakesHasTheLifeThatItStates(t *testing.T) {
	for data, want := range map[string]time.Duration{
		`{"token": "t", "client_id": "c", "ttl": 43200}`:        12 * time.Hour,
		`{"token": "t", "token_ttl": 3599}`:                     3599 * time.Second,
		`{"access_token": "t", "expires_in": 60}`:               time.Minute,
		`{"ttl": 60, "token_ttl": 60}`:                          0, // a role's settings
		`{"token": "t", "ttl": 60, "last_vault_rotation": "x"}`: 0,
	} {
		must.Eq(t, want, tokenLife(Reply{Data: []byte(data), Sent: epoch}).TTL, must.Sprint(data))
	}
}

func TestDiscardIsInUseForAsLongAsAProcessMayHaveIt(t *testing.T) {
	const task = "j/g.0/t"
	holds := []resource.Mark{{Subject: "s", Role: resource.Uses, ID: "1"}}
	running := func(since time.Duration, holds []resource.Mark) *resource.TaskState {
		return &resource.TaskState{ProcessID: "p", Spec: "x", StartedAt: epoch.Add(since), HoldsKnown: true, Holds: holds}
	}
	stopping := running(day, nil)
	stopping.Stopping = true
	replaced := discard{Subject: "s", Lease: lease{ID: "1"}, Readers: []loop.Address{task}}
	unread, final := replaced, replaced
	unread.Unread, final.Final = epoch, true
	for name, c := range map[string]struct {
		discard discard
		state   *resource.TaskState
		want    use
	}{
		"not yet restored":       {final, nil, held},
		"holdings unknown":       {replaced, &resource.TaskState{}, held},
		"in its environment":     {replaced, running(-day, holds), held},
		"delivered":              {replaced, running(-day, nil), draining},
		"ended":                  {replaced, &resource.TaskState{Ended: true, HoldsKnown: true}, unused},
		"still stopping":         {unread, stopping, held},
		"its template left":      {unread, running(-day, nil), maybeHeld},
		"restarted since":        {unread, running(day, nil), draining},
		"on disk for a next run": {final, &resource.TaskState{HoldsKnown: true, Holds: holds}, unused},
		"started on it":          {final, running(day, holds), held},
	} {
		must.Eq(t, c.want, c.discard.useBy(task, c.state), must.Sprint(name))
	}
	must.Eq(t, unused, unread.useBy("other/g.0/t", running(-day, nil)))
	must.Eq(t, unused, unread.useBy("other/g.0/t", &resource.TaskState{}))
	must.Eq(t, unused, unread.useBy("other/g.0/t", nil))
}

func TestNoArgumentIsRepeatedInAnySpelling(t *testing.T) {
	values := valuesIn(json.RawMessage(`{"a": "P\"w <é>&\\ 1\nline two", "pin": "917", "n": 12345678901234567890, "b": ["c2VjcmV0IQ=="], "ttl": "5lightyears"}`))
	for message, want := range map[string]string{
		fmt.Sprintf("bad %q.", "P\"w <é>&\\ 1\nline two"):    `bad "[hidden]".`,
		fmt.Sprintf("bad %+q.", "P\"w <é>&\\ 1\nline two"):   `bad "[hidden]".`,
		`in {"key":` + string(encode("P\"w <é>&\\ 1")) + `}`: `in {"key":"[hidden]"}`,
		"GET /?a=P%22w+%3C%C3%A9%3E%26%5C+1 failed":          "GET /?a=[hidden] failed",
		"near line two":                        "near [hidden]",
		"pin 917 is not 19170":                 "pin [hidden] is not 19170",
		"12345678901234567890 is too large":    "[hidden] is too large",
		"cannot encrypt secret!":               "cannot encrypt [hidden]",
		`unknown unit "lightyears" in a "day"`: `unknown unit "[hidden]" in a "day"`,
	} {
		must.Eq(t, want, conceal(message, values))
	}
}

func FuzzConceal(f *testing.F) {
	f.Add("a \"b\" 'c'", "pa\"ss,word")
	f.Fuzz(func(t *testing.T, message, value string) {
		got := conceal(message+value+message, []string{value})
		if len(value) >= shortestInWord {
			for piece := range strings.SplitSeq(got, "[hidden]") {
				must.StrNotContains(t, piece, value)
			}
		}
	})
}
