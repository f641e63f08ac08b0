package acme

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
)

// failures is an account's failed validations. Each order backs off by itself, but a CA
// counts by name and by account, over all certificates and hosts.
type failures struct {
	Names map[string]streak `json:"names,omitempty"`

	// PaidAt is when the failed orders so far will have had a failurePeriod each.
	PaidAt time.Time `json:"paid_at,omitzero"`
}

// streak is the failures of one name since it last succeeded.
type streak struct {
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
	Why   string    `json:"why"`
}

// gap keeps within Let's Encrypt's 5 failures an hour. That CA also pauses a name for good
// after 1,152 in a row, less one a day, which this never reaches.
func (s streak) gap() time.Duration {
	switch {
	case s.Count < 5:
		return 0
	case s.Count < 30:
		return 15 * time.Minute
	case s.Count < 500:
		return 3 * time.Hour
	}
	return 24 * time.Hour
}

const (
	// An account's orders may fail in a burst, and then once a period. That leaves half of
	// Let's Encrypt's 300 orders in 3 hours to those that succeed.
	failureBurst  = 50
	failurePeriod = 2 * time.Minute

	// forgetAfter drops the names that no one asks for any more.
	forgetAfter = 30 * 24 * time.Hour
)

func (c *CA) failuresKey() string { return c.accountKey() + "-failures" }

func (c *CA) failures() failures {
	f, _, _ := load[failures](c.env.Shared, c.failuresKey())
	return f
}

// allow returns a [signer.NotBefore] if it is too soon for one of the names to fail again. A failure
// in the future means that the clock was set back, and holds nothing.
func (f failures) allow(names []string, now time.Time) error {
	for _, name := range names {
		s, failing := f.Names[name]
		if !failing || now.Before(s.Last) {
			continue
		}
		for _, until := range []time.Time{s.Last.Add(s.gap()), f.PaidAt.Add(-failureBurst * failurePeriod)} {
			if until.After(now) {
				return signer.NotBefore{Time: until, Why: errors.New(s.Why)}
			}
		}
	}
	return nil
}

// noteValidations records the names of one order that failed, with why, and those that passed.
func (c *CA) noteValidations(ctx context.Context, outcomes map[string]error) error {
	now := c.env.Now()
	_, err := update(ctx, c.env.Shared, c.failuresKey(), func(f *failures) bool {
		before, failed := len(f.Names), false
		if f.Names == nil {
			f.Names = map[string]streak{}
		}
		for name, outcome := range outcomes {
			if outcome == nil {
				delete(f.Names, name)
			} else {
				f.Names[name], failed = streak{f.Names[name].Count + 1, now, outcome.Error()}, true
			}
		}
		if failed {
			f.PaidAt = now.Add(min(max(0, f.PaidAt.Sub(now)), 24*time.Hour) + failurePeriod)
			maps.DeleteFunc(f.Names, func(_ string, s streak) bool { return now.Sub(s.Last) > forgetAfter })
		}
		return failed || len(f.Names) != before
	})
	return err
}
