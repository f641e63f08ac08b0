package keyring

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

func minute(n int) time.Time { return time.Date(2030, 1, 1, 0, n, 0, 0, time.UTC) }

func keyFrom(id string, from int) *Key {
	return &Key{ID: id, Anchor: id, CreatedAt: minute(from), NotBefore: minute(from), NotAfter: minute(from + 120)}
}

func factsAt(now int, lacking ...string) facts {
	return facts{now: minute(now), renewShare: 2.0 / 3, lacking: func(string) []string { return lacking }}
}

func TestHostThatReturnsInTheGraceTimeIsWaitedFor(t *testing.T) {
	r := Ring{Active: keyFrom("old", 0), Next: keyFrom("next", 80), TrustedAt: minute(81), Shared: true}
	waiting := decide(r, factsAt(90, "node b"))
	must.Eq(t, rest, waiting.action)
	must.Eq(t, []string{"node b"}, waiting.waiting)
	must.Eq(t, promote, decide(r, factsAt(90)).action)
	must.Eq(t, promote, decide(r, factsAt(110, "node b")).action)
}

func TestSharedIssuerKeyStaysWhileAHostThatIsCutOffMaySignWithIt(t *testing.T) {
	old := keyFrom("old", 0)
	old.RetiredAt = minute(85)
	r := Ring{Active: keyFrom("next", 80), Old: []Key{*old}, Retain: 10 * time.Minute}
	must.Eq(t, drop, decide(r, factsAt(95)).action)
	r.Shared = true
	must.Eq(t, rest, decide(r, factsAt(129)).action)
	must.Eq(t, drop, decide(r, factsAt(130)).action)
}

func TestHostWithASlowClockTakesNoKeyFromTheOthers(t *testing.T) {
	for _, now := range []int{-10, 70} { // before the key in use, and before the next
		m := &Manager{Env: &resource.Env{Now: func() time.Time { return minute(now) }}}
		_, next, err := m.plan(Ring{Active: keyFrom("old", 0), Next: keyFrom("next", 80), Shared: true}, KeySource{}, holdings{})
		must.ErrorContains(t, err, "set the clock")
		must.Nil(t, next)
	}
}

func TestHostsThatDeclareARingDifferentlyDoNotUndoEachOther(t *testing.T) {
	m := &Manager{Spec: "generated", RenewShare: 2.0 / 3, Env: &resource.Env{Now: func() time.Time { return minute(10) }}}
	source := KeySource{
		New:   func(time.Time) (Key, error) { return *keyFrom("mine", 10), nil },
		Wants: func(Ring) event.Cause { return event.Edited.Because("the key is of the other kind") },
	}
	for want, next := range map[action]*Key{prepare: nil, discard: keyFrom("theirs", 5)} {
		r := Ring{Active: keyFrom("old", 0), Next: next, Shared: true}
		for spec, want := range map[string]action{"from files": rest, "generated": want} {
			c := holdings{holders: func() resource.Holders { return resource.Holders{} }, peers: map[string]Report{"b": {Spec: spec}}}
			s, _, err := m.plan(r, source, c)
			must.NoError(t, err)
			must.Eq(t, want, s.action)
		}
	}
}
