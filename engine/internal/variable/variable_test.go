package variable

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/shared"
	"github.com/reconcile/reconcile/engine/internal/store"
)

// contended is a store that may be out of reach, or have another writer come first.
type contended struct {
	shared.Store
	health error
	first  func()
}

func newStore(t *testing.T) *contended {
	t.Helper()
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	s, err := shared.OpenEmbedded(local, func(...string) {})
	must.NoError(t, err)
	return &contended{Store: s}
}

func (c *contended) Health() error { return c.health }

func (c *contended) Swap(ctx context.Context, w shared.Write) error {
	if first := c.first; first != nil {
		c.first = nil
		first()
	}
	return c.Store.Swap(ctx, w)
}

func TestPutThatLosesARaceBuildsOnTheWinner(t *testing.T) {
	s, early, late := newStore(t), time.Unix(100, 0).UTC(), time.Unix(200, 0).UTC()
	s.first = func() {
		_, err := Put(t.Context(), s, early, "p", map[string]string{"k": "theirs"})
		must.NoError(t, err)
	}
	changed, err := Put(t.Context(), s, late, "p", map[string]string{"k": "ours"})
	must.NoError(t, err)
	must.True(t, changed)
	v, err := Get(s, "p")
	must.NoError(t, err)
	must.Eq(t, &query.Var{Path: "p", Items: map[string]string{"k": "ours"}, Created: early, Modified: late}, v)
}

func TestPutReplacesADamagedVariableButNotANewerOne(t *testing.T) {
	s := newStore(t)
	for path, value := range map[string]string{"damaged": `{"format":1,"items":"canary"}`, "newer": `{"format":2,"items":["canary"]}`} {
		must.NoError(t, s.Swap(t.Context(), shared.Write{Key: shared.Variables + path, Value: []byte(value)}))
		_, err := Get(s, path)
		must.ErrorContains(t, err, "variable "+path)
		must.StrNotContains(t, err.Error(), "canary")
	}
	must.SliceLen(t, 2, List(s, ""))
	_, err := Put(t.Context(), s, time.Now(), "damaged", map[string]string{"k": "v"})
	must.NoError(t, err)
	_, err = Put(t.Context(), s, time.Now(), "newer", map[string]string{"k": "v"})
	must.ErrorIs(t, err, store.ErrNewer)
}

func TestStoreOutOfReachIsNeverTakenForAnAbsentVariable(t *testing.T) {
	s := newStore(t)
	d := Source(&resource.Env{Now: time.Now, Shared: s})(nil, query.Query{Kind: query.Variable, Path: "p"})
	l := loop.New(time.Now, func(_, _ loop.View) {})
	l.Apply([]loop.Spec{{Address: d.Address, Node: d.New()}})
	look := func(health error) loop.View {
		s.health = health
		l.Poke(d.Address)
		l.Drain(t.Context())
		return l.Views()[0]
	}
	outage := errors.New("cut off")
	must.Nil(t, look(shared.ErrSyncing).Output)
	must.Nil(t, look(outage).Output)
	must.True(t, look(nil).Output.(*resource.Value).Answer.Absent)
}
