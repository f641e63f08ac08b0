package etcd

import (
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task/roll"
)

// subject is a store under test. Restart ends its engine and starts another.
type subject struct {
	shared.Store
	alarms  *alarms
	restart func() shared.Store
}

func TestEmbeddedKeepsTheContract(t *testing.T) {
	t.Parallel()
	runContract(t, func(t *testing.T, local *store.Store, a *alarms) func() shared.Store {
		return func() shared.Store {
			s, err := shared.OpenEmbedded(local, a.wake)
			must.NoError(t, err)
			return s
		}
	})
}

func TestEtcdKeepsTheContract(t *testing.T) {
	t.Parallel()
	cluster := servers.StartEtcd(t, 3)
	runContract(t, func(t *testing.T, local *store.Store, a *alarms) func() shared.Store {
		config := Config{URL: cluster.URL(rand.Text())}
		var s *Store
		return func() shared.Store {
			if s != nil {
				s.Close(true)
			}
			s = join(t, config, Host{Node: "a", Local: local, Wake: a.wake})
			return s
		}
	})
}

func runContract(t *testing.T, prepare func(*testing.T, *store.Store, *alarms) func() shared.Store) {
	for name, check := range contract {
		t.Run(name, func(t *testing.T) {
			s := subject{alarms: &alarms{}}
			s.restart = prepare(t, newLocal(t), s.alarms)
			s.Store = s.restart()
			check(t, s)
		})
	}
}

var contract = map[string]func(*testing.T, subject){
	"a write is in view when it returns": func(t *testing.T, s subject) {
		must.Eq(t, shared.Entry{Key: "variables/a"}, s.Get("variables/a"))
		put(t, s, "variables/a", `1`)
		first := s.Get("variables/a")
		must.Eq(t, `1`, string(first.Value))
		put(t, s, "variables/a", `1`)
		must.NotEq(t, first.Revision, s.Get("variables/a").Revision)
		must.NoError(t, s.Swap(t.Context(), shared.Write{Key: "variables/a", Revision: s.Get("variables/a").Revision}))
		must.Eq(t, shared.Entry{Key: "variables/a"}, s.Get("variables/a"))
		must.NoError(t, s.Swap(t.Context(), shared.Write{Key: "variables/a"}))
	},

	"a write from an old reading changes nothing": func(t *testing.T, s subject) {
		put(t, s, "signers/a", `1`)
		old := s.Get("signers/a").Revision
		put(t, s, "signers/a", `2`)
		for _, w := range []shared.Write{
			{Key: "signers/a", Value: []byte(`3`), Revision: old},
			{Key: "signers/a", Value: []byte(`3`)},
			{Key: "signers/a", Revision: old},
			{Key: "signers/absent", Value: []byte(`3`), Revision: old},
		} {
			must.ErrorIs(t, s.Swap(t.Context(), w), shared.ErrConflict)
		}
		must.Len(t, 1, s.List(shared.Signers))
		must.Eq(t, `2`, string(s.Get("signers/a").Value))
	},

	"racing writers lose no update": func(t *testing.T, s subject) {
		var group sync.WaitGroup
		for range 5 {
			group.Go(func() {
				for won := 0; won < 4; {
					e := s.Get("variables/n")
					n, _ := strconv.Atoi(string(e.Value))
					err := s.Swap(t.Context(), shared.Write{Key: e.Key, Value: []byte(strconv.Itoa(n + 1)), Revision: e.Revision})
					if errors.Is(err, shared.ErrConflict) {
						test.NotEq(t, e.Revision, s.Get(e.Key).Revision)
						continue
					}
					test.NoError(t, err)
					won++
				}
			})
		}
		group.Wait()
		must.Eq(t, `20`, string(s.Get("variables/n").Value))
	},

	"a list is by prefix and in order": func(t *testing.T, s subject) {
		for _, key := range []string{"variables/b/2", "variables/a", "variables/b/1", "signers/b"} {
			put(t, s, key, `0`)
		}
		var keys []string
		for _, e := range s.List("variables/b") {
			keys = append(keys, e.Key)
		}
		must.Eq(t, []string{"variables/b/1", "variables/b/2"}, keys)
		must.Len(t, 4, s.List(""))
	},

	"a change wakes its watchers alone": func(t *testing.T, s subject) {
		s.Watch("near", "variables/a")
		s.Watch("far", "variables/b")
		s.Watch("left", "variables/a")
		s.Watch("left")
		put(t, s, "variables/a/1", `0`)
		must.True(t, s.alarms.rang("near"))
		must.False(t, s.alarms.rang("far") || s.alarms.rang("left"))
	},

	"an announcement is in view at once": func(t *testing.T, s subject) {
		s.Watch("reader", shared.Services)
		s.Announce("services/a/web", []byte(`1`))
		e := s.Get("services/a/web")
		must.Eq(t, `1`, string(e.Value))
		must.True(t, s.alarms.rang("reader"))
		s.Announce("services/a/web", []byte(`1`))
		must.Eq(t, e.Revision, s.Get(e.Key).Revision)
		s.Announce("services/a/web", nil)
		must.SliceEmpty(t, s.List(shared.Services))
	},

	"only durable keys outlast the host": func(t *testing.T, s subject) {
		s.Announce("services/a/web", []byte(`1`))
		must.NoError(t, s.Swap(t.Context(), shared.Write{Key: "turns/j/g/0", Value: []byte(`1`), Ephemeral: true}))
		put(t, s, "variables/a", `{"k":"v"}`)
		next := s.restart()
		must.Len(t, 1, next.List(""))
		must.Eq(t, `{"k":"v"}`, string(next.Get("variables/a").Value))
		put(t, next, "variables/a", `2`)
	},

	"a value may be as large as the limit and no larger": func(t *testing.T, s subject) {
		largest := `"` + strings.Repeat("x", shared.MaxValue-2) + `"`
		put(t, s, "variables/a", largest)
		must.ErrorContains(t, s.Swap(t.Context(), shared.Write{Key: "variables/b", Value: []byte(largest + " ")}), "the limit is 1048576")
	},

	"turns are bounded across hosts, and one without a holder is freed": func(t *testing.T, s subject) {
		claim := func(i int) roll.Claim {
			return roll.Claim{Group: "j/g.x", Instance: i, Task: loop.Address(strconv.Itoa(i)), Limit: 2}
		}
		a, b := roll.New(s, "a"), roll.New(s, "b")
		must.True(t, a.Take(t.Context(), claim(0)))
		must.True(t, b.Take(t.Context(), claim(0)))
		must.NoError(t, a.Sweep(t.Context()))
		must.False(t, b.Take(t.Context(), claim(1)))
		must.NoError(t, a.Release(t.Context(), claim(0)))
		must.True(t, b.Take(t.Context(), claim(1)))
		must.False(t, a.Take(t.Context(), claim(0)))

		// b restarts, and only one of its tasks had stored that it held a turn.
		b = roll.New(s, "b")
		b.Resume(claim(1))
		must.NoError(t, b.Sweep(t.Context()))
		must.True(t, a.Take(t.Context(), claim(0)))
		must.False(t, a.Take(t.Context(), claim(1)))
	},
}
