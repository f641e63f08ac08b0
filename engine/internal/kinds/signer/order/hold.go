package order

import (
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

const (
	// After a refusal the waits are 10 s, 1 min, 6 min, 36 min, 3.6 h and then 6 h. That is
	// five attempts in the first hour, and then four a day.
	firstBackoff  = 10 * time.Second
	backoffFactor = 6
	maxBackoff    = 6 * time.Hour

	// An outage costs the CA nothing, so its waits only double.
	firstOutageBackoff = 2 * time.Second
	maxOutageBackoff   = time.Hour

	// maxRetryAfter is a day more than the longest window of a public CA's limits.
	maxRetryAfter = 8 * 24 * time.Hour

	// clockSlack is how far a host's clock may be behind that of one which stored a hold.
	clockSlack = time.Hour

	maxSettings = 8
)

// hold is a stored back-off.
type hold struct {
	Since  time.Time    `json:"since"`
	Until  time.Time    `json:"until"`
	Error  string       `json:"error"`
	Reason event.Reason `json:"reason"`
	Host   string       `json:"host,omitempty"`

	// Firm says that the CA named the time.
	Firm bool `json:"firm,omitempty"`

	Refusals int `json:"refusals,omitempty"`
	Outages  int `json:"outages,omitempty"`

	// Settings is those of the signer under which attempts have failed. Any others get one at once.
	Settings []string `json:"settings,omitempty"`
}

// holds reports whether the wait goes on. It does not once the clock has been set back, as
// its end may then be far off.
func (h hold) holds(now time.Time, settings string) bool {
	return now.Before(h.Until) && now.After(h.Since.Add(-clockSlack)) && (h.Firm || slices.Contains(h.Settings, settings))
}

// lifted returns the hold once someone has asked by hand for an attempt.
func (h hold) lifted() hold {
	if !h.Firm {
		h.Until = h.Since
	}
	return h
}

func (h hold) err() error {
	if h.Error == "" {
		return nil
	}
	return h.Reason.Wrap(errors.New(h.Error))
}

// failure is an attempt that went wrong.
type failure struct {
	err            error
	now            time.Time
	host, settings string

	// until is set if the CA named a time, and expires if a leaf is in use.
	until, expires time.Time

	luck float64 // from 0 to 1
}

// after returns the hold that follows a failure.
func (h hold) after(f failure) hold {
	h.Since, h.Error, h.Reason, h.Host, h.Firm = f.now, f.err.Error(), event.ReasonOf(f.err), f.host, !f.until.IsZero()
	if !slices.Contains(h.Settings, f.settings) {
		h.Settings = append(slices.Clone(h.Settings[max(0, len(h.Settings)-maxSettings+1):]), f.settings)
	}
	var wait time.Duration
	switch {
	case h.Firm:
		h.Until = f.now.Add(min(max(f.until.Sub(f.now), time.Second), maxRetryAfter))
		return h
	case errors.Is(f.err, fault.ErrUnreachable):
		wait = grow(firstOutageBackoff, 2, h.Outages, maxOutageBackoff)
		if h.Outages++; f.now.Before(f.expires) {
			wait = max(firstOutageBackoff, resource.Patience(wait, f.now, f.expires))
		}
	default:
		wait = grow(firstBackoff, backoffFactor, h.Refusals, maxBackoff)
		h.Refusals++
	}
	h.Until = f.now.Add(resource.Scale(wait, 1+f.luck/10))
	return h
}

func grow(wait time.Duration, factor, times int, limit time.Duration) time.Duration {
	for ; times > 0 && wait < limit; times-- {
		wait *= time.Duration(factor)
	}
	return min(wait, limit)
}
