package variable

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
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
	s, err := shared.OpenEmbedded(local, func(...loop.Address) {})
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
	d := Source(&resource.Env{Now: time.Now, Shared: s})(taskIn("default"), query.Query{Kind: query.Variable, Path: "p"})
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

func taskIn(namespace string) *resource.Task {
	return &resource.Task{Job: &jobspec.Job{Namespace: namespace}}
}

func TestAJobReadsItsOwnNamespaceAndThenTheDefaultOne(t *testing.T) {
	s := newStore(t)
	for _, v := range [][2]string{{"default", "both"}, {"default", "common"}, {"prod", "both"}, {"prod", "own"}, {"prod/x", "own"}, {"staging", "theirs"}} {
		_, err := Put(t.Context(), s, time.Now(), Name(v[0], v[1]), map[string]string{"in": v[0]})
		must.NoError(t, err)
	}
	ask := func(namespace string, q query.Query) (query.Answer, error) {
		result := Source(&resource.Env{Now: time.Now, Shared: s})(taskIn(namespace), q).New().Reconcile(t.Context(), nil)
		if result.Err != nil {
			return query.Answer{}, result.Err
		}
		return result.Output.(*resource.Value).Answer, nil
	}
	for _, c := range []struct{ job, path, asked, want string }{
		{"prod", "both", "", "prod"}, {"prod", "common", "", "default"}, {"prod", "both", "default", "default"},
		{"prod", "common", "prod", ""}, {"prod", "theirs", "", ""}, {"prod", "x/own", "", ""}, {"default", "own", "", ""},
	} {
		a, err := ask(c.job, query.Query{Kind: query.Variable, Path: c.path, Namespace: c.asked})
		must.NoError(t, err)
		must.Eq(t, c.want == "", a.Absent, must.Sprint(c))
		if !a.Absent {
			must.Eq(t, c.want, a.Variable.Items["in"])
		}
	}
	_, err := ask("prod", query.Query{Kind: query.Variable, Path: "theirs", Namespace: "staging"})
	must.ErrorIs(t, err, fault.ErrDenied)

	for namespace, want := range map[string]string{"prod": "both@prod common@ own@prod ", "default": "both@ common@ "} {
		a, err := ask(namespace, query.Query{Kind: query.VariableList})
		must.NoError(t, err)
		listed := ""
		for _, v := range a.Variables {
			listed += v.Path + "@" + v.Namespace + " "
		}
		must.Eq(t, want, listed)
	}
}
