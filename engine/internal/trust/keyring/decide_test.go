package keyring

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestDecideFollowsTheOrderOfARotation(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2030, 1, 1, 0, minute, 0, 0, time.UTC) }
	key := func(id string, from int) *Key {
		return &Key{ID: id, Anchor: id, CreatedAt: at(from), NotBefore: at(from), NotAfter: at(from + 120)}
	}
	// The overlap runs from 80 to 120: its grace is 4 minutes, and its patience 30.
	old, next := key("old", 0), key("next", 80)
	revoked := *old
	revoked.Revoked = true

	for name, c := range map[string]struct {
		ring    Ring
		now     int
		laggard bool
		want    action
		wake    int
	}{
		"no key":                        {Ring{}, 0, false, replace, 0},
		"not yet due":                   {Ring{Active: old}, 79, false, rest, 80},
		"due":                           {Ring{Active: old}, 80, false, prepare, 0},
		"someone lacks the next key":    {Ring{Active: old, Next: next}, 109, true, rest, 110},
		"everyone has it":               {Ring{Active: old, Next: next}, 81, false, confirm, 0},
		"in the grace time":             {Ring{Active: old, Next: next, TrustedAt: at(81)}, 84, false, rest, 85},
		"after the grace time":          {Ring{Active: old, Next: next, TrustedAt: at(81)}, 85, false, promote, 0},
		"someone lags again":            {Ring{Active: old, Next: next, TrustedAt: at(81)}, 85, true, rest, 110},
		"three quarters through":        {Ring{Active: old, Next: next}, 110, true, promote, 0},
		"old root not yet expired":      {Ring{Active: next, Old: []Key{*old}}, 119, false, rest, 120},
		"old root expired":              {Ring{Active: next, Old: []Key{*old}}, 120, true, drop, 0},
		"revoked root still in use":     {Ring{Active: next, Old: []Key{revoked}}, 90, true, rest, 120},
		"revoked root let go":           {Ring{Active: next, Old: []Key{revoked}}, 90, false, drop, 0},
		"slept past the key in use":     {Ring{Active: old, Next: next}, 130, true, promote, 0},
		"slept past the next key too":   {Ring{Active: old, Next: next}, 500, true, discard, 0},
		"slept with no next key":        {Ring{Active: old}, 500, true, replace, 0},
		"clock set back before its key": {Ring{Active: old}, -10, true, replace, 0},
	} {
		who := func(string) []string {
			if c.laggard {
				return []string{"laggard"}
			}
			return nil
		}
		got := decide(c.ring, facts{now: at(c.now), renewShare: 2.0 / 3, lacking: who, using: who})
		must.Eq(t, c.want, got.action, must.Sprint(name))
		if c.want == rest {
			must.Eq(t, at(c.wake), got.wakeAt.Round(time.Second), must.Sprint(name))
		}
	}
}
