package graph

import (
	"context"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func TestSweeperKeepsWhatIsLeftAloneAndLosesNoLease(t *testing.T) {
	type fields = map[string]any
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	ends := now.Add(time.Hour)
	leased := func(readers ...string) fields {
		return fields{"lease": fields{"id": "1", "lease_id": "db/1", "ends": ends}, "readers": readers}
	}
	sources := map[string]fields{
		"consul.key.k":           {},
		"on/g.0/t/secret.kv":     {},
		"on/g.0/t/secret.db":     leased(),
		"on/g.0/t/secret.pki@1":  {"lease": fields{"id": "2", "ends": ends}},
		"on/g.0/t/secret.pki@2":  {"lease": fields{"id": "3", "ends": now}},
		"off/g.0/t/secret.kv":    {},
		"off/g.0/t/secret.db":    leased(),
		"secret.db/of-off":       leased("on/g.0/t", "off/g.0/t"),
		"secret.db/of-a-removed": leased("on/g.1/t"),
	}
	for leftAlone, c := range map[bool]struct{ kept, discarded []string }{
		true: {
			[]string{"consul.key.k", "off/g.0/t/secret.db", "off/g.0/t/secret.kv", "on/g.0/t/secret.pki@1", "secret.db/of-off"},
			[]string{"on/g.0/t/secret.db#1", "secret.db/of-a-removed#1"},
		},
		false: {
			[]string{"on/g.0/t/secret.pki@1"},
			[]string{"off/g.0/t/secret.db#1", "on/g.0/t/secret.db#1", "secret.db/of-a-removed#1", "secret.db/of-off#1"},
		},
	} {
		s, err := store.Open(&store.Memory{}, store.NewKey())
		must.NoError(t, err)
		for address, record := range sources {
			must.NoError(t, s.Put(resource.SourcePrefix+address, record))
		}
		if leftAlone {
			must.NoError(t, s.Put(resource.OutputPrefix+"off/g.0/t/template.a", fields{}))
		}
		clock := now
		env := &resource.Env{Now: func() time.Time { return clock }, Store: s}
		l := loop.New(env.Now, func(_, _ loop.View) {})
		spec := newSweeper(env, l, vault.New(env, vault.Config{}, vault.Graph{Wake: l.Poke}))
		l.Apply([]loop.Spec{spec, {Address: "on/g.0/t", Kind: resource.TaskKind, Node: idle{}}})
		stored := func(prefix string) []string {
			addresses, err := spec.Node.(*sweeper).env.Store.Addresses(prefix)
			must.NoError(t, err)
			return loop.Strings(addresses)
		}

		clock = l.Drain(t.Context())
		must.SliceContainsAll(t, c.discarded, stored(resource.DiscardPrefix))
		must.Len(t, len(sources)-len(c.discarded), stored(resource.SourcePrefix))
		must.True(t, l.Drain(t.Context()).IsZero())
		must.SliceContainsAll(t, c.kept, stored(resource.SourcePrefix))
	}
}

type idle struct{}

func (idle) Reconcile(context.Context, *loop.Pass) loop.Result { return loop.Result{} }
